//! `agentrt tree`

use std::io::Write;
use std::process::ExitCode;

use agentrt_session::Store;
use anyhow::{Context, Result};
use clap::Args;

use super::output::{Output, Tone};
use super::process_tree::{NO_ROOM, ProcessTree};

#[derive(Args)]
pub struct Tree {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
}

impl Tree {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let session = store.find(&self.id)?;
        let mut tree = ProcessTree::new().context(NO_ROOM)?;
        out.scan(&session, |record| tree.add(&record).context(NO_ROOM))?;
        tree.walk(|branch| {
            let (rails, text) = (
                out.paint(Tone::Faint, branch.rails),
                out.paint(branch.tone, branch.text),
            );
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
