//! `agentrt discard`

use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_session::text::shown;
use agentrt_workspace::find::{self, Seeking};
use agentrt_workspace::{Error, Parser};
use clap::Args;

use super::target::{Target, search};
use crate::cli::Globals;
use crate::output::progress::showing;
use crate::output::say;

#[derive(Args)]
pub struct Discard {
    #[command(flatten)]
    target: Target,
    /// Only these files or directories, relative to the workspace or absolute
    paths: Vec<PathBuf>,
}

impl Discard {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let found = (self.target).find(globals, Seeking::ToDiscard, &self.paths, None)?;
        let _lock = found.session.exclusive()?;
        let chosen = match found.workspaces() {
            // What can no longer be read must still be possible to delete.
            Err(find::Error::Workspace(Error::Damaged(_))) if found.is_whole_session() => {
                agentrt_linux::tree::remove(&found.session.workspace_dir())?;
                say("Discarded the session's damaged workspace.");
                return Ok(ExitCode::SUCCESS);
            }
            chosen => chosen?,
        };
        let mut had_changes = false;
        for (layer, paths) in &chosen {
            let was_touched = !layer.is_untouched()?;
            showing("discarding", |_| {
                agentrt_workspace::discard(layer, paths, Parser::Confined)
            })?;
            let mut what = shown(layer.source());
            if !paths.is_empty() {
                let named: Vec<_> = paths.iter().map(|path| shown(path)).collect();
                what = format!("{} in {what}", named.join(", "));
            }
            if was_touched {
                let id = found.id();
                say(format_args!(
                    "Discarded the changes to {what}, of session {id}."
                ));
            }
            had_changes |= was_touched;
        }
        if !had_changes {
            found.suggest_another(&search(globals));
            say(format_args!("Session {} holds no changes.", found.id()));
        }
        Ok(ExitCode::SUCCESS)
    }
}
