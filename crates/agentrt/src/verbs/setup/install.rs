//! `agentrt install` and `agentrt uninstall`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use agentrt_admin::install::{self, Done, Request};
use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::cli::Globals;
use crate::output::Output;

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    Docker,
    Containerd,
    Podman,
}

#[derive(Args)]
pub struct Target {
    engine: Engine,
    /// Show the change, and make none
    #[arg(long)]
    dry_run: bool,
    /// Edit this file in place of the engine's usual one, and reload nothing
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    target: Target,
    /// Make agentrt the engine's default runtime
    #[arg(long)]
    default: bool,
    /// Docker only: also add a runtime agentrt-NAME for each profile
    #[arg(long)]
    per_profile: bool,
    /// Where the engine finds agentrt [default: this program]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

impl Install {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let request = Request {
            binary: self.binary,
            default: self.default,
            per_profile: self.per_profile,
            settings: globals.settings(),
            directories: globals.unusual_directories(),
        };
        print(self.target.chosen().install(&request)?, out)
    }
}

impl Target {
    pub fn uninstall(self, out: &mut Output) -> Result<ExitCode> {
        print(self.chosen().uninstall()?, out)
    }

    fn chosen(self) -> install::Target {
        let engine = match self.engine {
            Engine::Docker => install::Engine::Docker,
            Engine::Containerd => install::Engine::Containerd,
            Engine::Podman => install::Engine::Podman,
        };
        install::Target {
            engine,
            dry_run: self.dry_run,
            file: self.file,
        }
    }
}

fn print(done: Done, out: &mut Output) -> Result<ExitCode> {
    out.write_all(done.report.as_bytes())?;
    for note in &done.notes {
        out.note(note);
    }
    Ok(ExitCode::SUCCESS)
}
