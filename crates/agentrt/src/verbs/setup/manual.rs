//! `agentrt manual`: the files that a package makes from the command line's definition.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::cli::Cli;

#[derive(Args)]
pub struct Manual {
    /// The directory that will become /usr/share
    share: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<ExitCode> {
        let write = || -> std::io::Result<()> {
            let directory = |name| {
                let path = self.share.join(name);
                fs::create_dir_all(&path).map(|()| path)
            };
            clap_mangen::generate_to(Cli::command(), directory("man/man1")?)?;
            for (shell, name, file) in [
                (Shell::Bash, "bash-completion/completions", "agentrt"),
                (Shell::Fish, "fish/vendor_completions.d", "agentrt.fish"),
                (Shell::Zsh, "zsh/vendor-completions", "_agentrt"),
            ] {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "agentrt", &mut script);
                fs::write(directory(name)?.join(file), script)?;
            }
            Ok(())
        };
        write().with_context(|| format!("cannot write below {}", self.share.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
