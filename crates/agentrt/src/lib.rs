//! The `agentrt` binary: arguments and output. The work is done in the other crates.

mod cli;
mod failure;
mod helper;
mod verbs;

use std::process::ExitCode;

#[doc(hidden)]
pub fn main() -> ExitCode {
    if let Some(status) = helper::run() {
        return status;
    }
    let cli = match cli::Cli::from_arguments() {
        Ok(cli) => cli,
        Err(error) => failure::of_usage(error),
    };
    let status = cli.verb.failure_status();
    cli.verb.run(&cli.globals).unwrap_or_else(|error| {
        failure::report(&format!("{error:#}"), cli.globals.engine.log.as_deref());
        ExitCode::from(status)
    })
}

/// Runs one command line in this process, for a fuzz target.
#[cfg(feature = "fuzz")]
pub fn fuzz(words: &[&str]) -> anyhow::Result<ExitCode> {
    let cli: cli::Cli = clap::Parser::try_parse_from(words)?;
    cli.verb.run(&cli.globals)
}
