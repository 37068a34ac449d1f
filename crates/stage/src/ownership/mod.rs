//! Hands a directory of the rootfs to the sandbox user.
//!
//! An idmapped mount swaps the user with the directory's owner. It costs nothing and changes no
//! file, and what `docker cp` adds later is the user's too. Where the kernel refuses one, or the
//! directory has several owners, its files are chowned, which on an overlay copies them.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use agentrt_linux::fd::proc_path;
use agentrt_linux::idmap::Swaps;
use agentrt_linux::mount::{self, INERT};
use rustix::fs::{AtFlags, Gid, Uid, chownat, fstat};

use crate::Report;

pub(crate) struct Owners {
    user: (u32, u32),
    rootless: bool,
    swaps: Swaps,
}

impl Owners {
    pub fn new(user: (u32, u32), rootless: bool) -> Self {
        Self {
            user,
            rootless,
            swaps: Swaps::default(),
        }
    }

    /// A detached, writable bind of `directory`, which the container calls `name`.
    pub fn hand_over(
        &mut self,
        directory: BorrowedFd<'_>,
        name: &Path,
        report: &mut Report,
    ) -> io::Result<OwnedFd> {
        let status = fstat(directory)?;
        // Fedora's /root is 0550, which root never notices.
        if status.st_mode & 0o700 != 0o700 {
            set_mode(directory, status.st_mode | 0o700)?;
        }
        let mount = mount::bind(directory, INERT)?;
        let owner = (status.st_uid, status.st_gid);
        let mut entries = fs::read_dir(proc_path(directory))?.flatten();
        let has_one_owner =
            entries.all(|entry| entry.metadata().is_ok_and(|it| it.uid() == owner.0));
        if has_one_owner
            && (owner.0 == self.user.0
                || !self.rootless && self.swaps.apply(&mount, owner, self.user).is_ok())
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

    fn chown_all(&self, top: BorrowedFd<'_>) -> io::Result<usize> {
        let uid = Some(Uid::from_raw(self.user.0));
        let gid = Some(Gid::from_raw(self.user.1));
        chownat(top, c"", uid, gid, AtFlags::EMPTY_PATH)?;
        let mut changed = 1;
        agentrt_linux::tree::walk(top, |directory, name, status| {
            if status.st_uid != self.user.0 {
                chownat(directory, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
                changed += 1;
            }
            Ok(())
        })?;
        Ok(changed)
    }
}

pub(crate) fn set_mode(directory: impl AsFd, mode: u32) -> io::Result<()> {
    fs::set_permissions(
        proc_path(directory),
        fs::Permissions::from_mode(mode & 0o7777),
    )
}
