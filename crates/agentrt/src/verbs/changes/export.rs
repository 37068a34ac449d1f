//! `agentrt export`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_linux::file::Draft;
use agentrt_report::changes::{left_out, warnings};
use agentrt_session::text::shown;
use agentrt_workspace::find::{Seeking, names};
use agentrt_workspace::{Changes, Error, Parser, Patch, Request};
use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use super::target::{Target, search};
use crate::cli::Globals;
use crate::output::progress::showing;
use crate::output::{Printer, warn};

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
    /// [default: by the output's name (.tar, .tar.gz), else patch]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Put files that git ignores in a patch too
    #[arg(long)]
    ignored: bool,
    /// Where the host directory is now, if it has moved
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// For `git apply`, with binary files
    Patch,
    /// Every changed file, and `.wh.NAME` for each deleted one
    Tar,
    /// The same, through gzip
    Tgz,
}

impl Export {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let format = self.format()?;
        let seeking = match format {
            Format::Patch if !self.ignored => Seeking::Changes,
            _ => Seeking::AnyChanges,
        };
        let found = (self.target).find(globals, seeking, &self.paths, self.to.as_deref())?;
        let mut changed = found.workspaces()?;
        if changed.len() > 1 {
            changed.retain(|(layer, _)| layer.holds_anything(Parser::Confined));
        }
        if changed.len() > 1 {
            let known = names(changed.iter().map(|(layer, _)| layer));
            bail!("several workspaces changed: pick one of {known} with --workspace");
        }
        let mut remarks = None;
        // No bytes at all are an empty patch, and an empty archive too.
        self.to_output(|out| {
            let Some((layer, paths)) = changed.first() else {
                return Ok(());
            };
            if out.is_terminal() && !matches!(format, Format::Patch) {
                bail!("a tar archive is not for a terminal: give --output FILE, or a pipe");
            }
            remarks = showing("writing", |progress| {
                layer.review(Parser::Confined, |changes| {
                    if self.output.is_none() {
                        progress.output_begins();
                    }
                    match changes.is_empty() {
                        true => Ok(None),
                        false => self.write(changes, paths, format, out).map(Some),
                    }
                })
            })?;
            Ok(())
        })?;
        match remarks {
            Some(remarks) => remarks.iter().for_each(warn),
            None => {
                warn(format_args!("session {} holds no changes", found.id()));
                found.suggest_another(&search(globals));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn format(&self) -> Result<Format> {
        let extension = self.output.as_deref().and_then(Path::extension);
        Ok(match (self.format, extension.and_then(|it| it.to_str())) {
            (None | Some(Format::Tar), Some("gz" | "tgz")) => Format::Tgz,
            (Some(format), _) => format,
            (None, Some("tar")) => Format::Tar,
            (None, Some(other @ ("zip" | "xz" | "zst" | "bz2"))) => {
                bail!("export cannot write .{other}: name a .patch, .tar or .tar.gz file")
            }
            (None, _) => Format::Patch,
        })
    }

    /// A file is replaced only by a whole export, as half of one could pass for it.
    fn to_output(&self, write: impl FnOnce(File) -> Result<()>) -> Result<()> {
        let Some(name) = &self.output else {
            return write(io::stdout().as_fd().try_clone_to_owned()?.into());
        };
        let failed = || format!("cannot write {}", shown(name));
        if name.symlink_metadata().is_ok_and(|it| !it.is_file()) {
            return write(File::create(name).with_context(failed)?);
        }
        let draft = Draft::new(name, 0o666).with_context(failed)?;
        write(draft.file().try_clone()?)?;
        draft.commit().with_context(failed)
    }

    /// Returns what the reader must know.
    fn write(
        &self,
        changes: &Changes,
        paths: &[PathBuf],
        format: Format,
        out: File,
    ) -> Result<Vec<String>, Error> {
        let mut remarks = Vec::new();
        match format {
            Format::Tar => changes.archive(paths, BufWriter::new(out))?,
            Format::Tgz => changes.compressed_archive(paths, BufWriter::new(out))?,
            Format::Patch => {
                let mut out = Printer::new(out);
                let options = Patch {
                    paths,
                    to_apply: true,
                    ignored: self.ignored,
                    stat: false,
                };
                let summed_up = changes.patch(options, &mut |kind, text| out.line(kind, text))?;
                out.finish()?;
                remarks.extend(summed_up.iter().map(|it| format!("not in the patch: {it}")));
            }
        }
        let request = Request {
            paths,
            ignored: self.ignored || !matches!(format, Format::Patch),
            ..Request::default()
        };
        // An export is the way out of a session that cannot be applied, so it must not fail for that.
        match changes.foretell_files(request) {
            Ok(report) => remarks.extend(warnings(&report)),
            Err(error) => remarks.push(error.to_string()),
        }
        remarks.extend(left_out(changes));
        Ok(remarks)
    }
}
