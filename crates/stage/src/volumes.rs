//! An engine's volumes: the layers that take the writes to them, and the owner of one that is really written.
//!
//! An engine restarts a container by deleting and creating it, so those layers cannot go at `delete`.
//! They stay in the session until the engine has removed the container.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agentrt_linux::idmap::Owner;
use agentrt_linux::{Context, Error, Root, tree};
use rustix::fs::{AtFlags, Gid, Uid, chownat, fstat};
use rustix::io::Errno;

use crate::Site;

const VOLUMES: &str = "volumes";
/// A link beside a layer, to what the layer goes with.
const SOURCE: &str = "source";

/// The directory for the layer over the volume at `source`, which goes with that volume.
pub(crate) fn store_for_anonymous(session_dir: &Path, source: &Path) -> Result<PathBuf, Error> {
    let name = source
        .iter()
        .rfind(|name| *name != "_data")
        .unwrap_or_default();
    make_store(session_dir.join(VOLUMES).join(name), source)
}

/// A named volume outlasts the container, and can be mounted at several places in it.
pub(crate) fn store_for_named(
    site: &Site<'_>,
    source: &Path,
    destination: &Path,
) -> Result<PathBuf, Error> {
    let both = [source, destination]
        .map(|path| path.as_os_str().as_bytes())
        .join(&0);
    let name = hex::encode(ring::digest::digest(&ring::digest::SHA256, &both));
    make_store(
        site.session_dir.join(VOLUMES).join(name),
        site.container_dir,
    )
}

fn make_store(store: PathBuf, goes_with: &Path) -> Result<PathBuf, Error> {
    match fs::create_dir_all(&store).and_then(|()| symlink(goes_with, store.join(SOURCE))) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).at("create", &store),
        _ => Ok(store),
    }
}

/// Chowns root's files in the volume at `source`. An idmapped mount would instead store the workload's
/// files as root's, setuid bits and all. Another user's volume gets such a mount, and is left alone.
pub(crate) fn give_to(source: &Path, user: Owner) -> io::Result<()> {
    let top = Root::open("/")?.handle(source)?;
    if user.0 == 0 || ![0, user.0].contains(&fstat(&top)?.st_uid) {
        return Ok(());
    }
    chown_files_of(0, &top, user)
}

/// Opens a kept home, and gives it to `user` if it is new, or if another profile's user had it last.
pub(crate) fn hand_over(home: &Path, user: Owner) -> io::Result<OwnedFd> {
    let top = Root::open("/")?.handle(home)?;
    let earlier = fstat(&top)?.st_uid;
    if earlier != user.0 {
        chown_files_of(earlier, &top, user)?;
    }
    Ok(top)
}

/// The top comes last, so that one which is cut short is done again.
fn chown_files_of(earlier: u32, top: &OwnedFd, user: Owner) -> io::Result<()> {
    let uid = Some(Uid::from_raw(user.0));
    let gid = Some(Gid::from_raw(user.1));
    tree::walk(top.as_fd(), |directory, name, status| {
        if status.st_uid != earlier {
            return Ok(());
        }
        // Another container may be using the volume.
        match chownat(directory, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(()),
            changed => Ok(changed?),
        }
    })?;
    Ok(chownat(top, c"", uid, gid, AtFlags::EMPTY_PATH)?)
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
