//! The layers that take the writes to a container's anonymous volumes.
//!
//! An engine restarts a container by deleting and creating it, so those layers cannot go at `delete`.
//! They stay in the session until the engine has removed the volume.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agentrt_linux::{Context, Error};

const VOLUMES: &str = "volumes";
/// A link to the volume, beside its layer.
const SOURCE: &str = "source";

/// The directory for the layer over the volume at `source`.
pub(crate) fn store(session_dir: &Path, source: &Path) -> Result<PathBuf, Error> {
    let name = source
        .iter()
        .rfind(|name| *name != "_data")
        .unwrap_or_default();
    let store = session_dir.join(VOLUMES).join(name);
    match fs::create_dir_all(&store).and_then(|()| symlink(source, store.join(SOURCE))) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).at("create", &store),
        _ => Ok(store),
    }
}

fn stores(session_dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(session_dir.join(VOLUMES))
        .into_iter()
        .flatten();
    entries.flatten().map(|entry| entry.path())
}

fn is_orphan(store: &Path) -> bool {
    matches!(store.join(SOURCE).try_exists(), Ok(false))
}

/// Whether the session holds what was written to a volume that still exists.
pub fn are_in_use(session_dir: &Path) -> bool {
    let is_written = |store: &Path| {
        store
            .join("upper")
            .read_dir()
            .is_ok_and(|mut it| it.next().is_some())
    };
    stores(session_dir).any(|store| !is_orphan(&store) && is_written(&store))
}

/// Removes the layers whose volumes are gone. The session must not be running.
pub fn sweep(session_dir: &Path) -> Result<(), Error> {
    let mut orphans = stores(session_dir).filter(|store| is_orphan(store));
    orphans.try_for_each(|store| agentrt_linux::tree::remove(&store).at("remove", &store))
}
