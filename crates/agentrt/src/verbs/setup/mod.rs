//! Verbs that set a host up.

mod install;
mod manual;
mod profile;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;
use crate::output::to_stdout;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// List, show and check profiles
    #[command(subcommand)]
    Profile(profile::Verb),
    /// Register agentrt with a container engine
    Install(install::Install),
    /// Take agentrt out of an engine's configuration
    Uninstall(install::Target),
    /// Write man pages and shell completions, for a package
    #[command(hide = true)]
    Manual(manual::Manual),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        match self {
            Self::Profile(verb) => to_stdout(|out| verb.run(globals, out)),
            Self::Install(verb) => to_stdout(|out| verb.run(globals, out)),
            Self::Uninstall(target) => to_stdout(|out| target.uninstall(out)),
            Self::Manual(verb) => verb.run(),
        }
    }
}
