//! `delete`. With `force` it relies on no one file: whatever is damaged or was never written,
//! the rest says what there is to remove.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use agentrt_protocol::Channel;
use agentrt_protocol::control::Request;
use agentrt_protocol::warden::REGISTRY_PREFIX;
use libcontainer::container::ContainerStatus;

use crate::container::{Container, Status};
use crate::error::{Context, Error, Result, neutral, unless_gone};
use crate::state::StateDir;
use crate::{cgroup, hooks};

/// How long the container's processes get to die, and the warden to finish the log.
const PATIENCE: Duration = Duration::from_secs(15);

pub fn delete(root: &Path, id: &str, force: bool) -> Result<()> {
    let dir = StateDir::at(root, id)?;
    let lock = match dir.lock() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            None
        }
        Err(error) => {
            let (action, cause) = (format!("lock {}", dir.path.display()), neutral(&error));
            return Err(Error::Host { action, cause });
        }
        Ok(lock) => Some(lock),
    };
    let Some(_lock) = lock.filter(|_| dir.is_ours()) else {
        return if force {
            Ok(())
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
        if let Some(members) = container.members() {
            members.kill();
            agentrt_warden::readable(members.init(), Some(Instant::now() + PATIENCE));
        }
    }
    stop_warden(&dir);

    let known = container
        .as_ref()
        .and_then(|container| container.state.cgroup.as_ref());
    let claim = dir.claim().ok();
    match claim.as_ref().and_then(|claim| claim.cgroup.as_ref()) {
        Some(placement) => placement.remove(known)?,
        None => known.map_or(Ok(()), cgroup::remove)?,
    }
    if let Some(scratch) = claim
        .map(|claim| claim.scratch)
        .filter(|it| it.ends_with("scratch") && it.exists())
    {
        agentrt_workspace::remove_tree(&scratch).at("remove", &scratch)?;
    }
    unregister(
        root,
        &container
            .as_ref()
            .map_or_else(|| dir.socket(), |it| it.state.gate.clone()),
    );
    unregister(root, &dir.socket());
    remove_directory(&dir)?;
    let Some(Container { state, .. }) = container else {
        return Ok(());
    };
    let seen = hooks::state(
        id,
        ContainerStatus::Stopped,
        None,
        &state.bundle,
        &state.annotations,
    );
    // The container is gone whatever they say, and each must get its turn.
    state
        .poststop
        .chunks(1)
        .for_each(|hook| _ = hooks::run("poststop", hook, &seen));
    Ok(())
}

/// Returns when the log is complete and the session is free, so that `apply` can follow at once.
fn stop_warden(dir: &StateDir) {
    if let Ok(warden) = Channel::connect(&dir.socket())
        && warden.send(&Request::Stop).is_ok()
    {
        agentrt_warden::readable(&warden, Some(Instant::now() + PATIENCE));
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
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The claim goes last: it marks the directory as ours, should we be killed on the way.
fn remove_directory(dir: &StateDir) -> Result<()> {
    let remove = || {
        for entry in fs::read_dir(&dir.path)?
            .flatten()
            .filter(|entry| entry.file_name() != "claim")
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
    unless_gone(remove()).at("remove", &dir.path)
}
