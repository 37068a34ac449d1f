//! `agentrt export`

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_workspace::{Changes, Patch};
use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use super::output::{Printer, left_out, warn, warnings};
use super::target::{Target, names, shown};
use crate::cli::Globals;
use crate::verbs::progress::{showing, showing_beside_output};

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
        let session = self.target.session(globals)?;
        let mut changed = Vec::new();
        for (layer, paths) in self.target.choose(&session, &self.paths)? {
            let changes = showing("comparing", |_| Changes::of(&layer))?;
            if !changes.is_empty() {
                changed.push((layer, paths, changes));
            }
        }
        if changed.len() > 1 {
            let known = names(changed.iter().map(|(layer, ..)| layer));
            bail!("several workspaces changed: pick one of {known} with --workspace");
        }
        let format = self.format()?;
        let Some((_, paths, changes)) = changed.first() else {
            // No bytes at all are an empty patch, and an empty archive too.
            self.to_output(|_| Ok(()))?;
            warn(format_args!(
                "session {} holds no changes",
                session.short_id()
            ));
            self.target.suggest_another(globals);
            return Ok(ExitCode::SUCCESS);
        };
        let mut summed_up = Vec::new();
        let write = |_: &_| {
            self.to_output(|out| {
                self.write(changes, paths, format, out)
                    .map(|lines| summed_up = lines)
            })
        };
        match self.output {
            Some(_) => showing("writing", write)?,
            None => showing_beside_output("writing", write)?,
        }
        for line in summed_up {
            warn(format_args!("not in the patch: {line}"));
        }
        warnings(changes)?.iter().for_each(warn);
        left_out(changes).for_each(warn);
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
        let mut new = tempfile::Builder::new();
        let new = new.permissions(Permissions::from_mode(0o666));
        let dir = name.parent().unwrap_or(name);
        let new = new.tempfile_in(dir).with_context(failed)?;
        write(new.as_file().try_clone()?)?;
        new.persist(name).with_context(failed).map(drop)
    }

    /// Returns lines that sum up what a patch leaves out.
    fn write(
        &self,
        changes: &Changes,
        paths: &[PathBuf],
        format: Format,
        out: File,
    ) -> Result<Vec<String>> {
        match format {
            Format::Tar | Format::Tgz if out.is_terminal() => {
                bail!("a tar archive is not for a terminal: give --output FILE, or a pipe")
            }
            Format::Tar => changes.archive(paths, BufWriter::new(out))?,
            Format::Tgz => changes.compressed_archive(paths, BufWriter::new(out))?,
            Format::Patch => {
                let mut out = Printer::new(out);
                let options = Patch {
                    paths,
                    binary: true,
                    ignored: self.ignored,
                    stat: false,
                };
                let summed_up = changes.patch(options, &mut |kind, text| out.line(kind, text))?;
                out.finish()?;
                return Ok(summed_up);
            }
        }
        Ok(Vec::new())
    }
}
