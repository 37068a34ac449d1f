//! `agentrt agent NAME`

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, ExitCode};

use agentrt_developer::packages::{self, Detected};
use agentrt_developer::{Launch, Start};
use agentrt_policy::Library;
use anyhow::Result;
use clap::Args;

use super::sandbox::{Flags, carry_out};
use crate::cli::Globals;
use crate::output::{to_stderr, warn};

#[derive(Args)]
pub struct Agent {
    /// claude, codex, gemini, opencode, or one of your own
    name: String,
    #[command(flatten)]
    flags: Flags,
    /// Start over, with a new home and without the changes that the last run holds
    #[arg(long, conflicts_with = "continue")]
    fresh: bool,
    /// For the agent
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

impl Agent {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        agentrt_runtime::sandbox::become_root()?;
        let settings = globals.settings();
        let agent = Library::new(&settings.config_dir).agent(&self.name)?;
        let start = if self.fresh {
            Start::Fresh
        } else {
            Start::WhereItLeftOff
        };
        let mut launch = Launch::new(
            self.flags.wishes(self.arguments, start),
            Some(&agent),
            &settings,
        )?;

        let preset = packages::preset_path(&settings.config_dir);
        if !preset.exists() {
            offer_packages(&settings.config_dir)?;
        }
        if preset.exists() {
            launch.allow_packages()?;
        }
        carry_out(launch, globals)
    }
}

fn offer_packages(config_dir: &Path) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        warn(
            "no package registry is allowed; `agentrt profile detect` finds those that this host uses",
        );
        return Ok(());
    }
    to_stderr(
        "agentrt: let agents read the package registries that this host's own tools use? [Y/n] ",
    );
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        to_stderr("\n");
    } else if matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes") {
        // In a process of its own, since a lookup that hangs would leave a thread, and this one must fork.
        let mut detect = Command::new("/proc/self/exe");
        detect
            .args(["profile", "detect", "--config-dir"])
            .arg(config_dir);
        // It says why if it fails, and the agent can start all the same.
        detect.stdout(io::stderr()).status()?;
    } else {
        Detected::default().write(config_dir)?;
        warn("none is allowed; `agentrt profile detect` changes that");
    }
    Ok(())
}
