//! `agentrt profile list|show|check|detect`

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use agentrt_admin::profiles::{self, everything, flagged};
use agentrt_developer::packages;
use agentrt_policy::{Library, Listing, Rule};
use agentrt_session::text::{plain, shown};
use anyhow::Result;
use clap::Subcommand;

use crate::cli::Globals;
use crate::output::Output;

#[derive(Subcommand)]
pub enum Verb {
    /// List the profiles, presets and agents, built in and your own
    List,
    /// Print a profile as a container would get it, with --allow and --timeout applied
    Show {
        /// [default: that of --profile, or `default`]
        #[arg(value_name = "NAME|PATH")]
        name: Option<String>,
    },
    /// Load profiles, presets and agents, and say what is wrong with them
    Check {
        /// [default: that of --profile, or all]
        #[arg(value_name = "NAME|PATH|@PRESET|agent:NAME")]
        names: Vec<String>,
    },
    /// Write the preset @packages, with the registries that this host's package managers use
    Detect,
}

impl Verb {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let config_dir = globals.config_dir();
        let library = Library::new(&config_dir);
        match self {
            Self::List => {
                let row = |entry: Listing| {
                    let source = entry
                        .file
                        .map_or("built in".into(), |path| path.display().to_string());
                    [entry.name, source, entry.summary]
                };
                let rows: Vec<_> = everything(library).map(row).collect();
                out.table(["NAME", "SOURCE", "SUMMARY"], &rows)?;
            }
            Self::Show { name } => out.write_all(
                flagged(&globals.settings(), name.as_deref())?
                    .to_toml()
                    .as_bytes(),
            )?,
            Self::Check { mut names } => {
                if names.is_empty() {
                    names = match &globals.profile {
                        Some(name) => vec![name.clone()],
                        None => everything(library).map(|entry| entry.name).collect(),
                    };
                }
                return check(library, &names, out);
            }
            Self::Detect => detect(&config_dir, out)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn check(library: Library, names: &[String], out: &mut Output) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let mut sound = String::new();
    for name in names {
        match profiles::check(library, name) {
            Ok(doubts) => {
                doubts
                    .iter()
                    .for_each(|doubt| out.note(&plain(&format!("{name}: warning: {doubt}"))));
                sound += &format!("{}: ok\n", plain(name));
            }
            Err(error) => {
                out.note(&error.to_string());
                status = ExitCode::FAILURE;
            }
        }
    }
    // The status carries the verdict, so a closed pipe must not change it.
    let _ = out.write_all(sound.as_bytes());
    Ok(status)
}

fn detect(config_dir: &Path, out: &mut Output) -> Result<()> {
    let detected = packages::detect();
    let (path, backup) = detected.write(config_dir)?;
    let row = |(host, managers): (&Rule, &BTreeSet<&str>)| {
        [
            host.to_string(),
            Vec::from_iter(managers.iter().copied()).join(", "),
        ]
    };
    out.table(
        ["HOST", "FOR"],
        &Vec::from_iter(detected.hosts.iter().map(row)),
    )?;
    for problem in &detected.problems {
        out.note(&plain(problem));
    }
    if let Some(backup) = backup {
        out.note(&format!("the earlier preset is kept as {}", shown(&backup)));
    }
    writeln!(
        out,
        "@packages allows reading from these, and no publishing: {}",
        shown(&path)
    )?;
    Ok(())
}
