//! `agentrt profile list|show|check`

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use agentrt_policy::{Kind, Library, Listing, Profile, Request, resolve};
use agentrt_session::text::plain;
use anyhow::Result;
use clap::Subcommand;

use crate::cli::Globals;
use crate::verbs::audit::output::Output;

#[derive(Subcommand)]
pub enum Verb {
    /// List the profiles and presets, built in and your own
    List,
    /// Print a profile as a container would get it, with --allow and --timeout applied
    Show {
        /// [default: that of --profile, or `default`]
        #[arg(value_name = "NAME|PATH")]
        name: Option<String>,
    },
    /// Load profiles and presets, and say what is wrong with them
    Check {
        /// [default: that of --profile, or all]
        #[arg(value_name = "NAME|PATH|@PRESET")]
        names: Vec<String>,
    },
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
                    [entry.name, source, entry.summary].map(|cell| plain(&cell).into())
                };
                let rows: Vec<_> = everything(library).map(row).collect();
                out.table(["NAME", "SOURCE", "SUMMARY"], &rows)?;
            }
            Self::Show { name } => {
                out.write_all(flagged(globals, name.as_deref())?.to_toml().as_bytes())?
            }
            Self::Check { mut names } => {
                if names.is_empty() {
                    names = match &globals.profile {
                        Some(name) => vec![name.clone()],
                        None => everything(library).map(|entry| entry.name).collect(),
                    };
                }
                return check(library, &names, out);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The profile that the global flags give, or that they make of `name`.
pub fn flagged(globals: &Globals, name: Option<&str>) -> Result<Profile> {
    Ok(resolve(&Request {
        config_dir: &globals.config_dir(),
        profile: name.or(globals.profile.as_deref()),
        fallback: "default",
        allow: &globals.allow,
        end_to_end: &globals.end_to_end,
        timeout: globals.timeout.as_deref(),
        annotations: &BTreeMap::new(),
        annotations_may_widen: false,
    })?)
}

/// The profiles, then the presets with their `@`.
fn everything(library: Library) -> impl Iterator<Item = Listing> {
    let marked = |preset: Listing| Listing {
        name: format!("@{}", preset.name),
        ..preset
    };
    let presets = library.list(Kind::Preset).into_iter().map(marked);
    library.list(Kind::Profile).into_iter().chain(presets)
}

fn check(library: Library, names: &[String], out: &mut Output) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let mut sound = String::new();
    for name in names {
        let loaded = match name.strip_prefix('@') {
            Some(preset) => library.check_preset(preset).map(|()| Vec::new()),
            None => library.profile(name).map(|profile| doubts(&profile)),
        };
        match loaded {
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

/// What loads, yet is probably not meant, or will fail on this host.
fn doubts(profile: &Profile) -> Vec<String> {
    let Profile {
        network,
        secrets,
        hooks,
        ..
    } = profile;
    let programs = [&hooks.on_deny, &hooks.on_exit]
        .into_iter()
        .filter_map(|argv| argv.first().map(Path::new));
    let missing = secrets
        .iter()
        .filter_map(|secret| secret.from_file.as_deref())
        .chain(network.ca_file.as_deref())
        .chain(programs.clone())
        .filter(|path| matches!(path.try_exists(), Ok(false)))
        .map(|path| format!("there is no {} on this host", path.display()));
    let inert = programs
        .filter(|path| path.metadata().is_ok_and(|it| it.mode() & 0o111 == 0))
        .map(|path| format!("the hook {} is not executable", path.display()));
    profile
        .doubts()
        .into_iter()
        .chain(missing)
        .chain(inert)
        .collect()
}
