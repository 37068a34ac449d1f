//! The `agentrt` binary: arguments and output. The work is done in the other crates.

mod cli;
mod helper;
mod output;
mod verbs;

use std::path::Path;
use std::process::ExitCode;

use output::{diagnostics, failure};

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
    let log = cli.globals.engine.log_for_errors().map(Path::to_owned);
    run(cli).unwrap_or_else(|error| {
        failure::report(&format!("{error:#}"), log.as_deref());
        ExitCode::from(status)
    })
}

fn run(cli: cli::Cli) -> anyhow::Result<ExitCode> {
    let flags = &cli.globals.engine;
    if flags.debug {
        diagnostics::enable(flags.log_for_steps(), &flags.log_format)?;
    }
    cli.verb.run(&cli.globals)
}

/// Runs one command line in this process, for a fuzz target.
#[cfg(feature = "fuzz")]
pub fn fuzz(words: &[&str]) -> anyhow::Result<ExitCode> {
    run(clap::Parser::try_parse_from(words)?)
}
