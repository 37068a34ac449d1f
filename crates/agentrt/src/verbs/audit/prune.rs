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
    /// Sessions and homes that were not used for this long, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, group = "which")]
    older_than: Option<Duration>,
    /// Only this kept home
    #[arg(long, value_name = "NAME", group = "which")]
    home: Vec<String>,
    /// Every session and home that is not in use
    #[arg(long, group = "which")]
    all: bool,
    /// Also those that hold changes, which are then lost
    #[arg(long)]
    discard_changes: bool,
}

impl Prune {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        if !self.home.is_empty() {
            for name in &self.home {
                store.remove_home(name)?;
            }
            writeln!(out, "removed {}", counted(self.home.len(), "home"))?;
            return Ok(ExitCode::SUCCESS);
        }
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
        if self.ids.is_empty() {
            let age = if self.all {
                Some(Duration::ZERO)
            } else {
                self.older_than
            };
            for (name, why_kept) in prune::remove_homes(store, age)? {
                match why_kept {
                    Some(why) => writeln!(out, "kept the home {name}: {why}")?,
                    None => writeln!(out, "removed the home {name}")?,
                }
            }
        }
        let as_asked = self.ids.is_empty() || pruned.spared.is_empty();
        Ok(if as_asked {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
