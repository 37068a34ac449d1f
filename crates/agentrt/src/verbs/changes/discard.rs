//! `agentrt discard`

use std::process::ExitCode;

use clap::Args;

use super::output::say;
use super::target::{Target, shown};
use crate::cli::Globals;
use crate::verbs::progress::showing;

#[derive(Args)]
pub struct Discard {
    #[command(flatten)]
    target: Target,
}

impl Discard {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let (session, _lock) = self.target.stopped_session(globals)?;
        let chosen = match self.target.choose(&session, &[]) {
            // What can no longer be read must still be possible to delete.
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(agentrt_workspace::Error::Damaged(_))
                ) && self.target.is_whole_session() =>
            {
                agentrt_workspace::remove_tree(&session.workspace_dir())?;
                say("Discarded the session's damaged workspace.");
                return Ok(ExitCode::SUCCESS);
            }
            chosen => chosen?,
        };
        for (layer, _) in &chosen {
            showing("discarding", |_| layer.remove())?;
            say(format_args!(
                "Discarded the changes to {}.",
                shown(layer.source())
            ));
        }
        if chosen.is_empty() {
            say(format_args!(
                "Session {} holds no changes.",
                session.short_id()
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}
