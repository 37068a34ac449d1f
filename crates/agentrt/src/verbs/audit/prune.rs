//! `agentrt prune`

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use agentrt_admin::prune;
use agentrt_policy::parse_duration;
use agentrt_session::Store;
use agentrt_session::text::counted;
use anyhow::Result;
use clap::Args;

use crate::output::Output;
use crate::output::progress::showing;

#[derive(Args)]
pub struct Prune {
    /// These sessions [default: those past the retention: 30 days, 5000 sessions, 10 GiB of logs]
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<String>,
    /// Sessions that recorded nothing for this long, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, group = "which")]
    older_than: Option<Duration>,
    /// Every session that is not running
    #[arg(long, group = "which")]
    all: bool,
    /// Also those that hold changes, which are then lost
    #[arg(long)]
    discard_changes: bool,
}

impl Prune {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let sessions = if self.all {
            store.list()?
        } else if self.ids.is_empty() {
            prune::expired(store, self.older_than)?
        } else {
            self.ids
                .iter()
                .map(|id| store.find(id))
                .collect::<Result<_, _>>()?
        };
        let pruned = showing("removing", |_| {
            prune::remove(store, sessions, self.discard_changes)
        })?;
        for (session, spared) in &pruned.spared {
            let why = prune::why_spared(session, spared);
            writeln!(out, "kept {}: {why}", session.short_id())?;
        }
        writeln!(out, "removed {}", counted(pruned.removed.len(), "session"))?;
        let as_asked = self.ids.is_empty() || pruned.spared.is_empty();
        Ok(if as_asked {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
