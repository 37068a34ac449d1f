//! `agentrt tree`

use std::io::Write;
use std::process::ExitCode;

use agentrt_report::Tone;
use agentrt_report::process_tree::{NO_ROOM, ProcessTree};
use agentrt_session::Store;
use anyhow::{Context, Result};
use clap::Args;

use super::records::scan;
use crate::output::Output;

#[derive(Args)]
pub struct Tree {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
}

impl Tree {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let session = store.find(&self.id)?;
        let mut tree = ProcessTree::new().context(NO_ROOM)?;
        scan(&session, out, |record| tree.add(&record).context(NO_ROOM))?;
        tree.walk(|branch| {
            let rails = out.paint(Tone::Faint, branch.rails);
            let text = out.paint(branch.tone, branch.text);
            match branch.detail {
                "" => writeln!(out, "{rails}{text}"),
                detail => writeln!(
                    out,
                    "{rails}{text}  {}",
                    out.paint(Tone::Faint, &format!("({detail})"))
                ),
            }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
