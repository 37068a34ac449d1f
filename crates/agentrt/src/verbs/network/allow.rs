//! `agentrt allow`

use std::process::ExitCode;

use agentrt_protocol::control::Request;
use anyhow::Result;
use clap::Args;

use super::control::Control;
use crate::cli::Globals;
use crate::output::Output;

#[derive(Args)]
pub struct Allow {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
    /// example.com, *.example.com, db:5432 or @preset
    #[arg(required = true, value_name = "RULE", value_delimiter = ',')]
    rules: Vec<String>,
}

impl Allow {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let expand = |rule: &String| agentrt_policy::expand_rule(&globals.config_dir(), rule);
        let rules = self
            .rules
            .iter()
            .map(expand)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        Control::find(globals, &self.id)?.change(&rules, Request::Allow, "allowed", out)
    }
}
