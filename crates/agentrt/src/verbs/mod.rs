//! The verbs, in groups. Each verb has a file of its own.

mod audit;
mod changes;
mod network;
mod oci;
mod setup;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;

#[derive(Subcommand)]
pub enum Verb {
    #[command(flatten)]
    Audit(audit::Verb),
    #[command(flatten)]
    Changes(changes::Verb),
    #[command(flatten)]
    Network(network::Verb),
    #[command(flatten)]
    Setup(setup::Verb),
    #[command(flatten)]
    Oci(oci::Verb),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        match self {
            Self::Audit(verb) => verb.run(globals),
            Self::Changes(verb) => verb.run(globals),
            Self::Network(verb) => verb.run(globals),
            Self::Setup(verb) => verb.run(globals),
            Self::Oci(verb) => verb.run(globals),
        }
    }
}
