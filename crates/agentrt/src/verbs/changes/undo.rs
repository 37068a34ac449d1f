//! `agentrt undo`

use std::process::ExitCode;

use agentrt_session::text::{counted, shown};
use agentrt_workspace::find::Seeking;
use agentrt_workspace::{Parser, last_applied};
use anyhow::bail;
use clap::Args;

use super::target::Target;
use crate::cli::Globals;
use crate::output::progress::showing;
use crate::output::say;

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    target: Target,
}

impl Undo {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let found = self.target.find(globals, Seeking::LatestApply, &[], None)?;
        let id = found.id();
        let _lock = found.session.exclusive()?;
        let mut workspaces = found.workspaces()?;
        workspaces.retain(|(layer, _)| last_applied(layer).is_some());
        if workspaces.is_empty() {
            bail!("session {id} has no apply to undo");
        }
        let mut is_whole = true;
        for (layer, _) in &workspaces {
            let undone = showing("undoing", |_| {
                agentrt_workspace::undo(layer, Parser::Confined)
            })?;
            let undone = undone.unwrap_or_default();
            say(format_args!(
                "Put back {} and {} in {}.",
                counted(undone.files, "file"),
                counted(undone.refs, "ref"),
                shown(layer.source())
            ));
            for remark in &undone.left {
                say(format_args!("left as it is: {remark}"));
            }
            undone.kept.iter().for_each(say);
            is_whole &= undone.left.is_empty();
        }
        let mut layers = workspaces.iter();
        if layers.any(|(layer, _)| layer.holds_anything(Parser::Confined)) {
            say(format_args!("Session {id} holds its changes again."));
        }
        Ok(ExitCode::from(u8::from(!is_whole)))
    }
}
