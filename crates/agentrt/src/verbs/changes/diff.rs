//! `agentrt diff`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_report::changes::{left_out, outlook};
use agentrt_session::text::shown;
use agentrt_workspace::find::Seeking;
use agentrt_workspace::{Changes, Error, Parser, Patch, Request};
use clap::Args;

use super::target::{Target, search};
use crate::cli::Globals;
use crate::output::progress::showing;
use crate::output::{Printer, warn};

#[derive(Args)]
pub struct Diff {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
    /// A line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Show files that git ignores, in place of a summary of them
    #[arg(long)]
    ignored: bool,
    /// Where the host directory is now, if it has moved
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

impl Diff {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let seeking = match self.ignored {
            true => Seeking::AnyChanges,
            false => Seeking::Changes,
        };
        let found = (self.target).find(globals, seeking, &self.paths, self.to.as_deref())?;
        let chosen = found.workspaces()?;
        let mut has_changes = false;
        for (layer, paths) in &chosen {
            let inside = shown(layer.destination());
            let host = shown(layer.source());
            let title = format!("workspace {inside}, which is {host} on the host");
            let title = Some(title.as_str()).filter(|_| chosen.len() > 1);
            has_changes |= showing("comparing", |progress| {
                layer.review(Parser::Confined, |changes| {
                    progress.output_begins();
                    self.show(changes, paths, title, found.id())?;
                    Ok(!changes.is_empty())
                })
            })?;
        }
        if !has_changes {
            found.suggest_another(&search(globals));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn show(
        &self,
        changes: &Changes,
        paths: &[PathBuf],
        title: Option<&str>,
        id: &str,
    ) -> Result<(), Error> {
        let mut out = Printer::new(io::stdout().lock());
        if let Some(title) = title.filter(|_| !changes.is_empty()) {
            out.comment(title)?;
        }
        let options = Patch {
            paths,
            to_apply: false,
            ignored: self.ignored,
            stat: self.stat,
        };
        for line in changes.patch(options, &mut |kind, text| out.line(kind, text))? {
            out.comment(&line)?;
        }
        let request = Request {
            session: id,
            paths,
            ignored: self.ignored,
            ..Request::default()
        };
        let report = match changes.foretell(request) {
            Ok(report) => report,
            Err(error @ Error::SourceGone(_)) => {
                out.finish()?;
                warn(error);
                return Ok(());
            }
            // The files have been shown, whatever is wrong with the repository.
            Err(error) => return out.finish().and(Err(error)),
        };
        for line in outlook(&report, id) {
            out.comment(&line)?;
        }
        out.finish()?;
        left_out(changes).for_each(warn);
        Ok(())
    }
}
