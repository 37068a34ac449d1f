//! `delete`. With `force` it relies on no one file: whatever is damaged or was never written,
//! the rest says what there is to remove.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use agentrt_linux::{Context, fd, neutral, tree, unless_gone};
use agentrt_protocol::Channel;
use agentrt_protocol::control::{self, Request};
use agentrt_protocol::warden::REGISTRY_PREFIX;
use oci_spec::runtime::ContainerState;
use tracing::debug;

use crate::container::{Container, Status};
use crate::error::{Error, Result};
use crate::hooks;
use crate::state::{CLAIM, StateDir};

/// How long the container's processes get to die, and the warden to finish the log.
const PATIENCE: Duration = Duration::from_secs(15);

/// Returns the failures that do not keep the container: those of the `poststop` hooks, and of restoring its files' owners.
pub fn delete(root: &Path, id: &str, force: bool) -> Result<Vec<agentrt_linux::Error>> {
    let dir = StateDir::at(root, id)?;
    let lock = match dir.lock() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            None
        }
        Err(error) => {
            return Err(Error::cannot(
                format_args!("lock {}", dir.path.display()),
                neutral(&error),
            ));
        }
        Ok(lock) => Some(lock),
    };
    let Some(_lock) = lock.filter(|_| dir.is_ours()) else {
        return if force {
            Ok(Vec::new())
        } else {
            Err(Error::Missing(id.into()))
        };
    };
    let container = match dir.state() {
        Ok(state) => Some(Container::new(dir.clone(), state)),
        Err(_) if force => None,
        Err(error) => return Err(error),
    };
    if let Some(container) = &container {
        if let status @ (Status::Running | Status::Paused) = container.status()
            && !force
        {
            return Err(Error::Usage(format!(
                "container {id} is {status}; stop it first, or pass --force"
            )));
        }
        if let Some(processes) = container.processes() {
            processes.kill();
            fd::wait_readable(processes.init(), Some(Instant::now() + PATIENCE));
        }
    }
    stop_warden(&dir);

    let state = container.as_ref().map(|container| &container.state);
    let known_cgroup = state.and_then(|state| state.cgroup.as_ref());
    let claim = dir.claim().ok();
    if let Some(placement) = claim.as_ref().and_then(|claim| claim.cgroup.as_ref()) {
        placement.remove(known_cgroup)?;
    } else if let Some(cgroup) = known_cgroup {
        cgroup.remove()?;
    }
    let mut failures = Vec::new();
    if let Some(layer) = claim.as_ref().and_then(|claim| claim.layer.as_ref()) {
        failures.extend(agentrt_stage::restore_owners(layer).err());
    }
    // A damaged claim must not have us remove any other directory.
    if let Some(claim) = claim
        && claim.scratch.ends_with("scratch")
        && claim.scratch.exists()
    {
        tree::remove(&claim.scratch).at("remove", &claim.scratch)?;
    }
    if let Some(state) = state {
        unregister(root, &state.gate);
    }
    unregister(root, &dir.socket());
    remove_directory(&dir)?;
    debug!("removed the cgroup, the layers and the state");

    if let Some(container) = &container {
        let subject = container.hook_subject(ContainerState::Stopped);
        // The container is gone whatever a hook says, and each must get its turn.
        for hook in container.state.poststop.chunks(1) {
            failures.extend(hooks::run("poststop", hook, &subject).err());
        }
    }
    Ok(failures)
}

/// Returns when the log is complete and the session is free, so that `apply` can follow at once.
fn stop_warden(dir: &StateDir) {
    // One that has finished already is the usual case, and one that hangs must not keep the container.
    if let Err(error) = control::ask::<()>(&dir.socket(), &Request::Stop, Some(PATIENCE)) {
        debug!(%error, "no warden was there to stop");
    }
}

/// Removes the registry's names for a `socket` whose warden was killed, with no watchdog to do so.
fn unregister(root: &Path, socket: &Path) {
    let is_dead = Channel::connect(socket).is_err();
    let is_registered = |it: &fs::Metadata| it.nlink() > 1 || socket.parent() == Some(root);
    let Some(socket) = fs::metadata(socket)
        .ok()
        .filter(|it| is_dead && is_registered(it))
    else {
        return;
    };
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let is_entry = entry
            .file_name()
            .to_string_lossy()
            .starts_with(REGISTRY_PREFIX);
        if is_entry && entry.metadata().is_ok_and(|it| it.ino() == socket.ino()) {
            // Another `delete` may have been first, and a name that nobody answers at does no harm.
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The claim goes last: it marks the directory as ours, should we be killed on the way.
fn remove_directory(dir: &StateDir) -> Result<()> {
    let remove = || {
        for entry in fs::read_dir(&dir.path)?
            .flatten()
            .filter(|entry| entry.file_name() != CLAIM)
        {
            let is_directory = entry.file_type()?.is_dir();
            unless_gone(if is_directory {
                fs::remove_dir_all(entry.path())
            } else {
                fs::remove_file(entry.path())
            })?;
        }
        fs::remove_dir_all(&dir.path)
    };
    Ok(unless_gone(remove()).at("remove", &dir.path)?)
}
