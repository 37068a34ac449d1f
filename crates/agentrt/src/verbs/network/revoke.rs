//! `agentrt revoke`

use std::process::ExitCode;

use agentrt_protocol::control::Request;
use anyhow::Result;
use clap::Args;

use super::control::Control;
use crate::cli::Globals;
use crate::output::Output;

#[derive(Args)]
pub struct Revoke {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
    /// example.com, *.example.com, db:5432 or @preset
    rule: String,
}

impl Revoke {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let rules = agentrt_policy::expand_hosts(&globals.config_dir(), &self.rule)?;
        Control::find(globals, &self.id)?.change(&rules, Request::Revoke, "revoked", out)
    }
}
