//! `agentrt prune`

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use agentrt_policy::parse_duration;
use agentrt_runtime::volumes;
use agentrt_session::text::counted;
use agentrt_session::{Retention, Spared, Store};
use agentrt_workspace::{Parser, can_undo, holds_changes};
use anyhow::Result;
use clap::Args;

use super::output::Output;
use crate::verbs::progress::showing;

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
            let age = self.older_than.unwrap_or(Retention::STANDARD.age);
            let mut expired = store.expired(Retention {
                age,
                ..Retention::STANDARD
            })?;
            expired.retain(|it| self.older_than.is_some() || !can_undo(&it.workspace_dir()));
            expired
        } else {
            self.ids
                .iter()
                .map(|id| store.find(id))
                .collect::<Result<_, _>>()?
        };
        let pruned = showing("removing", |_| {
            store.remove(sessions, |session| {
                !self.discard_changes
                    && (volumes::are_in_use(session.dir())
                        || holds_changes(&session.workspace_dir(), Parser::Confined))
            })
        })?;
        for (session, why) in &pruned.spared {
            let why = match why {
                Spared::InUse => "it is in use",
                Spared::HoldsChanges if volumes::are_in_use(session.dir()) => {
                    "it holds what was written to a volume; remove that, or add --discard-changes"
                }
                Spared::HoldsChanges => {
                    "it holds changes; apply or discard them, or add --discard-changes"
                }
            };
            writeln!(out, "kept {}: {why}", session.short_id())?;
        }
        writeln!(
            out,
            "removed {}",
            counted(pruned.removed.len() as u64, "session")
        )?;
        let as_asked = self.ids.is_empty() || pruned.spared.is_empty();
        Ok(if as_asked {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
