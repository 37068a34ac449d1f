//! A step of Docker's classic builder, which Docker gives to its default runtime like any container.
//!
//! A step must be root and write the image, so it goes to runc, where BuildKit's steps run too. Docker does not
//! mark one. So a container counts as a step only if all of these hold, none of which an image has a say in:
//!
//! 1. agentrt is Docker's default runtime. Otherwise no step would come here.
//! 2. Its settings are the builder's. No flag of `docker run` gives those: it sends empty lists where the builder has none.
//! 3. Something has attached to it before its start, though it asks for no stream. An SDK's `run` does not do that.
//! 4. Docker has a classic build under way that has no step yet.
//!
//! A client that repeats all the builder's calls during a build passes too. It could as well ask for runc by name.
//! If anything cannot be read, the container is guarded like any other.

mod daemon;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentrt_harden::Engine;
use serde_json::Value;

use crate::bundle::Bundle;
use crate::host::caller::Caller;
use crate::host::docker::{self, read_or_default};
use crate::state::StateDir;
use daemon::Daemon;

/// The builder leaves each of these null. One that a later Docker has dropped is passed over.
const NEVER_SET: [&str; 13] = [
    "Binds",
    "BlkioWeightDevice",
    "CapAdd",
    "CapDrop",
    "Devices",
    "DeviceRequests",
    "GroupAdd",
    "Links",
    "Mounts",
    "Annotations",
    "Sysctls",
    "Tmpfs",
    "VolumesFrom",
];

/// runc's `--root` for the steps, beneath ours. No container's id starts with a dot.
pub fn runcs_root(root: &Path) -> PathBuf {
    root.join(".agentrt-build-steps")
}

/// Whether runc has the container `id`.
pub fn exists(root: &Path, id: &str) -> bool {
    StateDir::at(&runcs_root(root), id).is_ok_and(|it| it.path.exists())
}

/// Whether `bundle`, which is about to be created, is one.
pub fn is_one(bundle: &Bundle, root: &Path) -> bool {
    let Some(container) = docker::directory(bundle) else {
        return false;
    };
    let settings: Value = read_or_default(&container.join("hostconfig.json"));
    if !has_the_builders_settings(&settings) || Caller::of(bundle).engine != Engine::Docker {
        return false;
    }
    let stored: Value = read_or_default(&container.join("config.v2.json"));
    if stored["HasBeenStartedBefore"] != false || !has_the_builders_command(&stored["Config"]) {
        return false;
    }
    let Some(daemon) = container.ancestors().nth(2).and_then(Daemon::of) else {
        return false;
    };
    daemon
        .default_runtime()
        .is_some_and(|name| settings["Runtime"] == name)
        && has_a_build_without_a_step(&daemon, root)
        && stored["ID"]
            .as_str()
            .is_some_and(|id| daemon.has_attached_to(id))
}

fn has_the_builders_settings(settings: &Value) -> bool {
    settings["LogConfig"]["Type"] == "none"
        && NEVER_SET.iter().all(|key| settings[key].is_null())
        && settings["PortBindings"]
            .as_object()
            .is_none_or(|it| it.is_empty())
        && ["Privileged", "AutoRemove", "ReadonlyRootfs"]
            .iter()
            .all(|key| settings[key] == false)
        && ["PidMode", "UTSMode", "UsernsMode"]
            .iter()
            .all(|key| settings[key] == "")
}

fn has_the_builders_command(config: &Value) -> bool {
    config["Image"]
        .as_str()
        .is_some_and(|it| it.is_empty() || it.starts_with("sha256:"))
        && config["Healthcheck"]["Test"][0] == "NONE"
        && ["Tty", "OpenStdin", "AttachStdout"]
            .iter()
            .all(|key| config[key] == false)
}

/// Docker unpacks each build's context in its temporary directory, and removes it when the build ends.
fn has_a_build_without_a_step(daemon: &Daemon, root: &Path) -> bool {
    let builds = times_of(&daemon.temporary_directory(), "docker-builder");
    // A step that is older than every build has outlived its daemon.
    let steps = times_of(&runcs_root(root), "");
    let oldest = builds.iter().min();
    builds.len() > steps.iter().filter(|it| Some(*it) >= oldest).count()
}

/// When each entry of `directory` whose name starts with `prefix` last changed.
fn times_of(directory: &Path, prefix: &str) -> Vec<(i64, i64)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let named = entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    named
        .flat_map(|it| it.metadata())
        .map(|it| (it.ctime(), it.ctime_nsec()))
        .collect()
}
