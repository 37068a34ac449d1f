//! Verbs for a workspace's held changes.

mod apply;
mod diff;
mod discard;
mod export;
mod target;
mod undo;

use std::process::ExitCode;

use clap::Subcommand;

pub use target::search;

use crate::cli::Globals;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Show what a container changed in its workspace
    Diff(diff::Diff),
    /// Carry a container's changes to the host directory
    Apply(apply::Apply),
    /// Take back the latest apply, and hold its changes again
    Undo(undo::Undo),
    /// Write a container's changes as a patch or a tar archive
    Export(export::Export),
    /// Delete a container's changes, and keep its log
    Discard(discard::Discard),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let outcome = match self {
            Self::Diff(verb) => verb.run(globals),
            Self::Apply(verb) => verb.run(globals),
            Self::Undo(verb) => verb.run(globals),
            Self::Export(verb) => verb.run(globals),
            Self::Discard(verb) => verb.run(globals),
        };
        outcome.or_else(|error| match error.downcast_ref() {
            Some(error) if agentrt_workspace::Error::is_closed_pipe(error) => Ok(ExitCode::SUCCESS),
            _ => Err(error),
        })
    }
}
