//! `agentrt export`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use agentrt_workspace::{Changes, Patch};
use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};

use super::output::{Printer, warn, warnings};
use super::target::{Target, names, shown};
use crate::cli::Globals;

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
    /// [default: tar if the output's name ends in .tar, else patch]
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
}

impl Export {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let session = self.target.session(globals)?;
        let mut changed = Vec::new();
        for (layer, paths) in self.target.choose(&session, &self.paths)? {
            let changes = Changes::of(&layer)?;
            if !changes.is_empty() {
                changed.push((layer, paths, changes));
            }
        }
        if changed.len() > 1 {
            let known = names(changed.iter().map(|(layer, ..)| layer));
            bail!("several workspaces changed: pick one of {known} with --workspace");
        }
        let Some((_, paths, changes)) = changed.first() else {
            // No bytes at all are an empty patch, and an empty archive too.
            self.output.as_deref().map(create).transpose()?;
            warn(format_args!(
                "session {} holds no changes",
                session.short_id()
            ));
            return Ok(ExitCode::SUCCESS);
        };
        match &self.output {
            None => self.write(changes, paths, io::stdout().lock())?,
            Some(name) => {
                let file = create(name)?;
                // Half a patch or archive could pass for a whole one.
                self.write(changes, paths, file.try_clone()?)
                    .inspect_err(|_| drop(file.set_len(0)))?;
            }
        }
        warnings(changes)?.iter().for_each(warn);
        Ok(ExitCode::SUCCESS)
    }

    fn write(
        &self,
        changes: &Changes,
        paths: &[PathBuf],
        out: impl Write + IsTerminal,
    ) -> Result<()> {
        let is_tar = self.output.as_deref().and_then(Path::extension) == Some("tar".as_ref());
        match self
            .format
            .unwrap_or(if is_tar { Format::Tar } else { Format::Patch })
        {
            Format::Tar if out.is_terminal() => {
                bail!("a tar archive is not for a terminal: give --output FILE, or a pipe")
            }
            Format::Tar => changes.archive(paths, BufWriter::new(out))?,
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
                for line in summed_up {
                    warn(format_args!("not in the patch: {line}"));
                }
            }
        }
        Ok(())
    }
}

fn create(name: &Path) -> Result<File> {
    File::create(name).with_context(|| format!("cannot write {}", shown(name)))
}
