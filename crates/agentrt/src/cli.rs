//! The command line, up to the verb.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use agentrt_policy::Isolation;
use agentrt_runtime::{Settings, host};
use clap::{Args, Command, CommandFactory, FromArgMatches, Parser};
use rustix::process::geteuid;

use crate::verbs::{Verb, oci};

const SYSTEM_DATA: &str = "/var/lib";

/// Engines read these lines: `agentrt version X`, then `commit: Y`.
const VERSION: &str = concat!(
    "version ",
    env!("CARGO_PKG_VERSION"),
    "\ncommit: ",
    env!("AGENTRT_COMMIT"),
    "\nspec: 1.2.1"
);

/// An OCI container runtime for AI agents
#[derive(Parser)]
#[command(name = "agentrt", version = VERSION, disable_version_flag = true, args_override_self = true)]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub verb: Verb,
    /// Print the version
    #[arg(short, long, action = clap::ArgAction::Version)]
    version: (),
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The profile to start from
    #[arg(long, global = true, value_name = "NAME|PATH")]
    pub profile: Option<String>,
    /// Allow a host, besides the profile's: example.com, *.example.com, db:5432 or @github
    #[arg(long, global = true, value_name = "RULE")]
    pub allow: Vec<String>,
    /// Leave the TLS of an allowed host closed, for a client that pins its certificate or has one of its own
    #[arg(long, global = true, value_name = "RULE")]
    pub end_to_end: Vec<String>,
    /// The deadline, such as 90s or 1h30m
    #[arg(long, global = true, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// Whose kernel the workload gets: the host's (native), or one of its own (gvisor, vm)
    #[arg(long, global = true, value_name = "KIND", value_parser = Isolation::from_str)]
    isolation: Option<Isolation>,
    /// Where profiles and presets are [default: /etc/agentrt, or ~/.config/agentrt]
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Where sessions are kept [default: /var/lib/agentrt, or ~/.local/share/agentrt]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub engine: EngineFlags,
}

/// runc's global flags, which come before the verb.
#[derive(Args)]
#[command(next_help_heading = "Options for engines")]
pub struct EngineFlags {
    /// Where the containers' states are [default: /run/agentrt, or $XDG_RUNTIME_DIR/agentrt]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Append a fatal error to this file, as a line of JSON, and what --debug prints
    #[arg(long, value_name = "FILE")]
    log: Vec<PathBuf>,
    /// Let systemd make the cgroup
    #[arg(long)]
    systemd_cgroup: bool,
    /// Print each step of the runtime and its helpers, to --log or the standard error
    #[arg(long, global = true)]
    pub debug: bool,
    /// The format of what --debug prints
    #[arg(long, value_name = "FORMAT", value_parser = ["text", "json"], default_value = "text")]
    pub log_format: String,
    /// Accepted as runc does, and without effect
    #[arg(long, hide = true)]
    rootless: Option<String>,
}

impl EngineFlags {
    /// The engine puts its `--log` last, and reads a fatal error from there.
    pub fn log_for_errors(&self) -> Option<&Path> {
        self.log.last().map(PathBuf::as_path)
    }

    /// An operator's `--log` comes before the engine's, which goes with the container.
    pub fn log_for_steps(&self) -> Option<&Path> {
        self.log.first().map(PathBuf::as_path)
    }
}

impl Cli {
    pub fn from_arguments() -> Result<Self, clap::Error> {
        let mut cli = Self::of_an_engine(&env::args_os().collect::<Vec<_>>())
            .map_or_else(Self::try_parse, Ok)?;
        // `create` and `exec` change their directory.
        for log in &mut cli.globals.engine.log {
            *log = absolute(std::mem::take(log));
        }
        // Of a global flag on both sides of the verb, clap keeps only the later. These add up.
        let Globals {
            allow, end_to_end, ..
        } = &mut cli.globals;
        for (flag, rules) in [("allow", allow), ("end_to_end", end_to_end)] {
            if rules.is_empty() {
                continue;
            }
            let before_verb = Self::command().mut_arg(flag, |it| it.global(false));
            let matches = before_verb.ignore_errors(true).try_get_matches()?;
            let earlier = matches.get_many::<String>(flag).into_iter().flatten();
            let missing: Vec<_> = earlier
                .filter(|rule| !rules.contains(rule))
                .cloned()
                .collect();
            rules.splice(..0, missing);
        }
        Ok(cli)
    }

    /// Parses with only the verb that seems meant, as even naming all the others would take a tenth of a
    /// `start`. Help, mistakes and a wrong guess are left to the whole parser.
    fn of_an_engine(words: &[OsString]) -> Option<Self> {
        let verb = words
            .iter()
            .skip(1)
            .find_map(|word| oci::frequent_verb(word.to_str()?))?;
        let command = Globals::augment_args(Command::new("agentrt"))
            .args_override_self(true)
            .subcommand(verb);
        let mut matches = command.try_get_matches_from(words).ok()?;
        Some(Self {
            globals: Globals::from_arg_matches_mut(&mut matches).ok()?,
            verb: Verb::Oci(oci::Verb::from_arg_matches_mut(&mut matches).ok()?),
            version: (),
        })
    }
}

impl Globals {
    pub fn config_dir(&self) -> PathBuf {
        absolute(self.config_dir.clone().unwrap_or_else(default_config_dir))
    }

    pub fn data_dir(&self) -> PathBuf {
        absolute(self.data_dir.clone().unwrap_or_else(default_data_dir))
    }

    /// For an ordinary user who named no data directory: when a session last began in root's. That
    /// directory is closed to others, but its own time is not.
    pub fn system_store_changed(&self) -> Option<jiff::Timestamp> {
        if self.data_dir.is_some() || host::is_system_root() {
            return None;
        }
        let store = PathBuf::from(SYSTEM_DATA).join("agentrt").metadata().ok()?;
        store.modified().ok()?.try_into().ok()
    }

    pub fn root(&self) -> PathBuf {
        let default = || {
            let session = format!("/run/user/{}", host::outer_uid());
            let candidates = [
                env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
                Some(session.into()),
            ];
            // `su` and `setpriv` keep the variable of the user before.
            let is_ours = |dir: &PathBuf| {
                dir.metadata()
                    .is_ok_and(|it| it.uid() == geteuid().as_raw())
            };
            match candidates.into_iter().flatten().find(is_ours) {
                _ if host::is_system_root() => "/run/agentrt".into(),
                Some(runtime_dir) => runtime_dir.join("agentrt"),
                None => self.data_dir().join("run"),
            }
        };
        absolute(self.engine.root.clone().unwrap_or_else(default))
    }

    /// The flags that set these directories, where they are not the defaults.
    pub fn unusual_directories(&self) -> Vec<(&'static str, PathBuf)> {
        let mut flags = Vec::new();
        if self.config_dir() != default_config_dir() {
            flags.push(("--config-dir", self.config_dir()));
        }
        if self.data_dir() != default_data_dir() {
            flags.push(("--data-dir", self.data_dir()));
        }
        flags
    }

    pub fn settings(&self) -> Settings {
        Settings {
            root: self.root(),
            config_dir: self.config_dir(),
            data_dir: self.data_dir(),
            profile: self.profile.clone(),
            allow: self.allow.clone(),
            end_to_end: self.end_to_end.clone(),
            timeout: self.timeout.clone(),
            isolation: self.isolation.or_else(isolation_in_own_name),
            has_flags: self.profile.is_some()
                || !self.allow.is_empty()
                || !self.end_to_end.is_empty()
                || self.timeout.is_some()
                || self.isolation.is_some()
                || self.config_dir.is_some()
                || self.data_dir.is_some(),
            systemd_cgroup: self.engine.systemd_cgroup,
        }
    }
}

/// containerd passes a runtime no flags, so a link named `agentrt-gvisor` stands for `--isolation gvisor`.
fn isolation_in_own_name() -> Option<Isolation> {
    let program = PathBuf::from(env::args_os().next()?);
    let name = program.file_name()?.to_str()?;
    name.strip_prefix("agentrt-")?.parse().ok()
}

fn default_config_dir() -> PathBuf {
    default_dir("/etc", "XDG_CONFIG_HOME", ".config")
}

fn default_data_dir() -> PathBuf {
    default_dir(SYSTEM_DATA, "XDG_DATA_HOME", ".local/share")
}

fn default_dir(system: &str, xdg: &str, in_home: &str) -> PathBuf {
    let named = || {
        env::var_os(xdg)
            .map(PathBuf::from)
            .filter(|dir| dir.is_absolute())
    };
    let own = || named().or_else(|| Some(env::home_dir()?.join(in_home)));
    let base = if host::is_system_root() { None } else { own() };
    base.unwrap_or_else(|| system.into()).join("agentrt")
}

/// The helpers run in another directory.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quickly(line: &str) -> Option<Cli> {
        Cli::of_an_engine(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn the_quick_parser_takes_an_engines_call_and_nothing_else() {
        for line in [
            "agentrt --root /r --root /s --timeout 1s create --bundle /b id",
            "agentrt --root /s start --timeout 1s state",
            "agentrt --root /s --timeout 1s exec id log --help",
            "agentrt --root /s --timeout 1s kill --all id 9",
        ] {
            let quick = quickly(line).unwrap();
            let whole = Cli::parse_from(line.split(' '));
            let settings = |cli: &Cli| format!("{:?}", cli.globals.settings());
            assert_eq!(settings(&quick), settings(&whole));
            let (Verb::Oci(quick), Verb::Oci(whole)) = (quick.verb, whole.verb) else {
                panic!("{line}")
            };
            assert_eq!(
                std::mem::discriminant(&quick),
                std::mem::discriminant(&whole)
            );
        }
        for line in [
            "agentrt log start",
            "agentrt --profile start delete id",
            "agentrt sandbox -- kill 1",
            "agentrt create --help",
        ] {
            assert!(quickly(line).is_none(), "{line}");
        }
    }
}
