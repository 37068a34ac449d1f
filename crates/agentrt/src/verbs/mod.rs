//! The verbs, in groups. A verb that takes more than a line has a file of its own.

mod agent;
mod audit;
mod changes;
mod network;
pub mod oci;
mod prove;
mod sandbox;
mod setup;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;
use crate::output::to_stdout;

// With `defer`, only the verb that is meant has its arguments built. The group `oci` goes without, as the
// descriptions of liboci-cli's arguments would then replace ours.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Run a coding agent on this project, with your tools and settings and without your secrets
    Agent(agent::Agent),
    /// Run a command behind the same walls, with no engine and no image
    Sandbox(sandbox::Sandbox),
    #[command(flatten)]
    Audit(audit::Verb),
    #[command(flatten)]
    Changes(changes::Verb),
    #[command(flatten)]
    Network(network::Verb),
    #[command(flatten)]
    Setup(setup::Verb),
    #[command(flatten)]
    Prove(prove::Verb),
    #[command(flatten)]
    Oci(oci::Verb),
}

impl Verb {
    /// The exit status for a failure of agentrt's own, where the command's could be mistaken for it.
    pub fn failure_status(&self) -> u8 {
        match self {
            Self::Agent(_) | Self::Sandbox(_) => 125,
            Self::Oci(oci::Verb::Exec(_)) => 255,
            _ => 1,
        }
    }

    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        match self {
            Self::Agent(verb) => verb.run(globals),
            Self::Sandbox(verb) => verb.run(globals),
            Self::Audit(verb) => verb.run(globals),
            Self::Changes(verb) => verb.run(globals),
            Self::Network(verb) => verb.run(globals),
            Self::Setup(verb) => verb.run(globals),
            Self::Prove(verb) => verb.run(globals),
            Self::Oci(verb) => to_stdout(|out| verb.run(globals, out)),
        }
    }
}
