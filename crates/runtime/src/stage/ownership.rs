//! Hands a directory of the rootfs to the sandbox user.
//!
//! An idmapped mount swaps the user with the directory's owner. It costs nothing and changes no
//! file, and what `docker cp` adds later is the user's too. Where the kernel refuses one, or the
//! directory has several owners, its files are chowned, which on an overlay copies them.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use agentrt_protocol::launch::Staged;
use agentrt_sys::fd::proc_path;
use rustix::fs::{AtFlags, Gid, Uid, chownat, fstat};

use super::kernel::{self, INERT};

pub(super) struct Owners {
    user: (u32, u32),
    rootless: bool,
    /// The namespaces that describe a swap, by the owner that the user is swapped with.
    swaps: BTreeMap<(u32, u32), OwnedFd>,
}

impl Owners {
    pub fn new(user: (u32, u32), rootless: bool) -> Self {
        Self {
            user,
            rootless,
            swaps: BTreeMap::new(),
        }
    }

    /// A detached, writable bind of `directory`, which the container calls `name`.
    pub fn hand_over(
        &mut self,
        directory: BorrowedFd<'_>,
        name: &Path,
        report: &mut Staged,
    ) -> io::Result<OwnedFd> {
        let status = fstat(directory)?;
        // Fedora's /root is 0550, which root never notices.
        if status.st_mode & 0o700 != 0o700 {
            set_mode(&directory, status.st_mode | 0o700)?;
        }
        let mount = kernel::bind(directory, INERT)?;
        let owner = (status.st_uid, status.st_gid);
        let mut entries = fs::read_dir(proc_path(&directory))?.flatten();
        let has_one_owner =
            entries.all(|entry| entry.metadata().is_ok_and(|it| it.uid() == owner.0));
        if has_one_owner
            && (owner.0 == self.user.0 || !self.rootless && self.swap(&mount, owner).is_ok())
        {
            return Ok(mount);
        }
        let changed = self.chown_all(mount.as_fd())?;
        if !self.rootless {
            report.notes.push(format!(
                "{} was handed to the sandbox user by chown, of {changed} files",
                name.display()
            ));
        }
        Ok(mount)
    }

    fn swap(&mut self, mount: &OwnedFd, owner: (u32, u32)) -> io::Result<()> {
        if !self.swaps.contains_key(&owner) {
            let (uids, gids) = (
                swapping(owner.0, self.user.0),
                swapping(owner.1, self.user.1),
            );
            self.swaps
                .insert(owner, agentrt_sys::namespace::user_namespace(&uids, &gids)?);
        }
        agentrt_sys::mount::idmap(mount.as_fd(), self.swaps[&owner].as_fd())
    }

    fn chown_all(&self, top: BorrowedFd<'_>) -> io::Result<usize> {
        let (uid, gid) = (
            Some(Uid::from_raw(self.user.0)),
            Some(Gid::from_raw(self.user.1)),
        );
        chownat(top, c"", uid, gid, AtFlags::EMPTY_PATH)?;
        let mut changed = 1;
        agentrt_sys::tree::walk(top, |directory, name, status| {
            if status.st_uid != self.user.0 {
                chownat(directory, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
                changed += 1;
            }
            Ok(())
        })?;
        Ok(changed)
    }
}

pub(super) fn set_mode(directory: &impl std::os::fd::AsRawFd, mode: u32) -> io::Result<()> {
    fs::set_permissions(
        proc_path(directory),
        fs::Permissions::from_mode(mode & 0o7777),
    )
}

/// An id map in which `one` and `other` trade places. Every other id stays, as a file whose owner
/// has no mapping cannot even be deleted.
fn swapping(one: u32, other: u32) -> String {
    let (low, high) = (one.min(other), one.max(other));
    let extents = [
        (0, 0, low),
        (low, high, 1),
        (low + 1, low + 1, (high - low).saturating_sub(1)),
        (high, low, u32::from(high != low)),
        (high + 1, high + 1, u32::MAX - high - 1),
    ];
    agentrt_harden::Mapping(extents.into_iter().filter(|extent| extent.2 > 0).collect()).to_string()
}

#[cfg(test)]
mod tests {
    use super::swapping;

    #[test]
    fn a_swap_maps_every_id_once() {
        assert_eq!(swapping(0, 5), "0 5 1\n1 1 4\n5 0 1\n6 6 4294967289\n");
        assert_eq!(swapping(7, 7), "0 0 7\n7 7 1\n8 8 4294967287\n");
    }
}
