//! Verbs that show whether the walls can stand on this host, and whether they do.

mod doctor;
mod verify;

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;
use crate::output::to_stdout;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Check the kernel, the cgroups and the engines, and say how to mend what is wrong
    Doctor(doctor::Doctor),
    /// Start a container with permissive flags, and try each promise from inside
    Verify(verify::Verify),
}

impl Verb {
    pub fn run(self, globals: &Globals) -> anyhow::Result<ExitCode> {
        match self {
            Self::Doctor(verb) => to_stdout(|out| verb.run(globals, out)),
            Self::Verify(verb) => to_stdout(|out| verb.run(globals, out)),
        }
    }
}
