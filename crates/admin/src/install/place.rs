//! Which file holds an engine's configuration, and whose daemon reads it.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

use super::{Engine, NAME, Target, imports, rancher};

const CONTAINERD: &str = "/etc/containerd/config.toml";

pub struct Place {
    pub path: PathBuf,
    /// What the names of its backups start with, if they may not lie beside it.
    pub backups: Option<PathBuf>,
    /// Where Docker keeps its pid file and its socket, if it is to be reloaded.
    pub daemon: Option<PathBuf>,
    /// systemd's name for the engine.
    unit: String,
    is_users: bool,
}

impl Place {
    /// Where `install` writes.
    pub fn find(target: &Target) -> Result<Self> {
        let is_root = geteuid().is_root();
        let mut place = Self {
            path: PathBuf::new(),
            backups: None,
            daemon: None,
            unit: match target.engine {
                Engine::Docker => "docker".into(),
                _ => "containerd".into(),
            },
            is_users: false,
        };
        place.path = match (&target.file, target.engine) {
            (Some(file), _) => std::path::absolute(file)?,
            (None, Engine::Podman) => {
                let base = if is_root {
                    "/etc".into()
                } else {
                    users_configuration()?
                };
                base.join("containers/containers.conf.d/50-agentrt.conf")
            }
            (None, Engine::Docker) if !is_root && has_rootless_docker() => {
                place.is_users = true;
                place.daemon = Some(users_runtime_directory());
                users_configuration()?.join("docker/daemon.json")
            }
            (None, Engine::Docker) => {
                place.daemon = Some("/var/run".into());
                "/etc/docker/daemon.json".into()
            }
            (None, Engine::Containerd) => match rancher::configuration() {
                Some(generated) => rancher::drop_in(&generated)?,
                None => CONTAINERD.into(),
            },
        };
        ensure!(
            is_root
                || target.dry_run
                || target.file.is_some()
                || place.is_users
                || target.engine == Engine::Podman,
            "{} is root's; run this as root, or name another file with --file",
            place.path.display()
        );
        if target.engine == Engine::Containerd {
            rancher::refuse_its_own(&place.path)?;
            place.unit = rancher::unit(&place.path).unwrap_or(place.unit);
            if imports::would_import(&place.path.with_added_extension("agentrt-backup-1")) {
                let outside = place.path.parent().zip(place.path.file_name());
                place.backups =
                    outside.map(|(directory, name)| directory.with_added_extension(name));
            }
        }
        Ok(place)
    }

    /// Where `uninstall` looks. A node with k3s can have agentrt in the file of the system's containerd instead.
    pub fn find_installed(target: &Target) -> Result<Self> {
        if target.engine != Engine::Containerd || target.file.is_some() {
            return Self::find(target);
        }
        let is_in_the_systems = fs::read_to_string(CONTAINERD).is_ok_and(|it| it.contains(NAME));
        Self::find(&Target {
            file: rancher::installed().or(is_in_the_systems.then(|| CONTAINERD.into())),
            ..*target
        })
    }

    /// The command that does `verb` to the engine.
    pub fn systemctl(&self, verb: &str) -> String {
        let scope = if self.is_users { "--user " } else { "" };
        format!("systemctl {scope}{verb} {}", self.unit)
    }
}

fn users_configuration() -> Result<PathBuf> {
    let named = env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty());
    let own = named
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".config")));
    own.context("set HOME")
}

fn users_runtime_directory() -> PathBuf {
    let usual = || format!("/run/user/{}", geteuid().as_raw()).into();
    env::var_os("XDG_RUNTIME_DIR").map_or_else(usual, PathBuf::from)
}

/// Whether the caller's own daemon runs, or has been set up.
fn has_rootless_docker() -> bool {
    let is_set_up = |base: &Path| {
        ["docker/daemon.json", "systemd/user/docker.service"]
            .iter()
            .any(|it| base.join(it).exists())
    };
    users_runtime_directory().join("docker.pid").exists()
        || users_configuration().is_ok_and(|it| is_set_up(&it))
}
