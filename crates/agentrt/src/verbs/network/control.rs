//! Talking to the warden that keeps a session's network.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use agentrt_policy::Rule;
use agentrt_protocol::Channel;
use agentrt_protocol::control::{self, Request};
use agentrt_session::{Session, Store};
use anyhow::{Context, Result, bail};

use crate::cli::Globals;
use crate::output::Output;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Control(Session);

impl Control {
    /// Containers that share a network share its policy, which the first of them keeps.
    pub fn find(globals: &Globals, id: &str) -> Result<Self> {
        let session = Store::new(&globals.data_dir()).find(id)?;
        Ok(Self(session.network_owner().unwrap_or(session)))
    }

    pub fn id(&self) -> &str {
        self.0.short_id()
    }

    /// Makes one request, and gives the channel on which it was granted.
    pub fn ask(&self, request: &Request) -> Result<Channel> {
        let id = self.id();
        match control::ask::<()>(&self.0.meta().control, request, Some(PATIENCE)) {
            Ok((_, channel)) => Ok(channel),
            Err(control::Error::Refused(why)) => bail!(why),
            Err(control::Error::Gone) => bail!(
                "session {id} is not running; `agentrt learn {id}` prints a profile for its next run"
            ),
            Err(control::Error::Failed(error)) => {
                Err(error).with_context(|| format!("cannot reach session {id}"))
            }
        }
    }

    /// Asks for each of a preset's `rules`, even after one is refused, and says which were `done`.
    pub fn change(
        &self,
        rules: &[Rule],
        request: fn(Rule) -> Request,
        done: &str,
        out: &mut Output,
    ) -> Result<ExitCode> {
        let outcomes: Vec<_> = rules
            .iter()
            .map(|rule| self.ask(&request(rule.clone())))
            .collect();
        let mut failures = Vec::new();
        for (rule, outcome) in rules.iter().zip(outcomes) {
            match outcome {
                Ok(_) => writeln!(out, "{done} {rule}")?,
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        failures.dedup();
        if !failures.is_empty() {
            bail!("{}", failures.join("; "));
        }
        Ok(ExitCode::SUCCESS)
    }
}
