//! The `agentrt` binary: arguments and output. The work is done in the other crates.

mod cli;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    cli.verb.run(&cli.globals).unwrap_or_else(|error| {
        eprintln!("agentrt: {error:#}");
        ExitCode::FAILURE
    })
}
