//! Verbs that set a host up.

use std::process::ExitCode;

use clap::Subcommand;

use crate::cli::Globals;

#[derive(Subcommand)]
pub enum Verb {}

impl Verb {
    pub fn run(self, _globals: &Globals) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
