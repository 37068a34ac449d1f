//! Verbs that change a running container's allowlist.

mod allow;
mod control;
mod revoke;
mod watch;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;
use crate::output::to_stdout;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Let a running container reach one more host
    Allow(allow::Allow),
    /// Take a host away from a running container, and cut its connections there
    Revoke(revoke::Revoke),
    /// Show a container's network attempts as they come, and allow refused ones with a key
    Watch(watch::Watch),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        to_stdout(|out| match self {
            Self::Allow(verb) => verb.run(globals, out),
            Self::Revoke(verb) => verb.run(globals, out),
            Self::Watch(verb) => verb.run(globals, out),
        })
    }
}
