//! The command line, up to the verb.

use std::env;
use std::path::PathBuf;

use clap::{Args, Parser};

use crate::verbs::Verb;

/// An OCI container runtime for AI agents
#[derive(Parser)]
#[command(name = "agentrt", args_override_self = true)]
pub struct Cli {
    #[command(flatten)]
    pub globals: Globals,
    #[command(subcommand)]
    pub verb: Verb,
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
    /// The deadline, such as 90s or 1h30m
    #[arg(long, global = true, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// Where profiles and presets are [default: /etc/agentrt, or ~/.config/agentrt]
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// Where sessions are kept [default: /var/lib/agentrt, or ~/.local/share/agentrt]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Globals {
    pub fn config_dir(&self) -> PathBuf {
        let default = || default_dir("/etc", "XDG_CONFIG_HOME", ".config");
        self.config_dir.clone().unwrap_or_else(default)
    }

    pub fn data_dir(&self) -> PathBuf {
        let default = || default_dir("/var/lib", "XDG_DATA_HOME", ".local/share");
        self.data_dir.clone().unwrap_or_else(default)
    }
}

fn default_dir(system: &str, xdg: &str, in_home: &str) -> PathBuf {
    let own = || {
        env::var_os(xdg)
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(in_home)))
    };
    let base = if rustix::process::geteuid().is_root() {
        None
    } else {
        own()
    };
    base.unwrap_or_else(|| system.into()).join("agentrt")
}
