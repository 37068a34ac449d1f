//! Verbs that read what sessions recorded.

mod learn;
mod log;
mod prune;
mod records;
mod report;
mod sessions;
mod tree;

use std::process::ExitCode;

use agentrt_session::Store;
use clap::Subcommand;

use crate::cli::Globals;
use crate::output::to_stdout;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// List sessions, the latest first, and kept homes
    Sessions(sessions::Sessions),
    /// Show what a session did, and what it was refused
    Log(log::Log),
    /// Show every command of a session, under the one that started it
    Tree(tree::Tree),
    /// Write a session's report, as one HTML page
    Report(report::Report),
    /// Print a profile that allows what these sessions asked for
    Learn(learn::Learn),
    /// Remove old sessions and kept homes
    Prune(prune::Prune),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        let store = Store::new(&globals.data_dir());
        to_stdout(|out| match self {
            Self::Sessions(verb) => verb.run(&store, out),
            Self::Log(verb) => verb.run(&store, out),
            Self::Tree(verb) => verb.run(&store, out),
            Self::Report(verb) => verb.run(&store, out),
            Self::Learn(verb) => verb.run(&store, &globals.config_dir(), out),
            Self::Prune(verb) => verb.run(&store, out),
        })
    }
}
