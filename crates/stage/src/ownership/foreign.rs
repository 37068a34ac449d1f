//! In an image that is all writable, the files of other users than root, such as apt's and a database's.
//!
//! A pretended root can do only what the sandbox user can, so those must be the user's too. Walking the whole
//! image would take seconds, so only the places where such files are kept are searched.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use agentrt_harden::is_system_directory;
use agentrt_linux::idmap::Owner;
use agentrt_linux::mount::{self, INERT};
use agentrt_linux::{Root, tree};
use rustix::fs::{Stat, fstat};

use super::{Extent, Owners, child, entries, is_directory, open_entry, owner_of, set_mode};

/// Where to look, and how many levels deep. No search enters another's place.
const PLACES: [(&str, usize); 8] = [
    ("/etc", 3),
    ("/run", 3),
    ("/var", 4),
    ("/home", 2),
    ("/srv", 3),
    ("/usr/local", 2),
    ("/usr", 1),
    ("/", 3),
];
/// It has thousands of files, all root's.
const PASSED_OVER: &str = "/var/lib/dpkg";
const MOST_ENTRIES: usize = 20_000;
/// A directory with more than this in it gets a mount of its own, so that it is not copied.
const FEW_ENTRIES: usize = 100;
const FEW_BYTES: i64 = 1 << 20;
const MOST_MOUNTS: usize = 64;
/// In such a mount, directories get labels down to this depth, which is where databases look.
const LABEL_DEPTH: usize = 3;

struct Search<'a> {
    owners: &'a mut Owners,
    /// The files as they are stored, and as the workload will see them.
    image: &'a Root,
    shown: &'a Root,
    entries_left: usize,
    mounts_left: usize,
}

impl Owners {
    /// `shown` is the mount of `image` that [`Self::give_directory`] made.
    pub fn give_foreign_files(&mut self, image: &Root, shown: &Root) -> io::Result<()> {
        let ours = owner_of(&fstat(image)?);
        let mut search = Search {
            owners: self,
            image,
            shown,
            entries_left: MOST_ENTRIES,
            mounts_left: MOST_MOUNTS,
        };
        PLACES
            .into_iter()
            .try_for_each(|(place, depth)| search.look_in(place.as_ref(), depth, ours, false))
    }
}

impl Search<'_> {
    /// At `path`, the files that are stored as `ours` are shown as the user's.
    fn look_in(
        &mut self,
        path: &Path,
        depth: usize,
        ours: Owner,
        is_own_mount: bool,
    ) -> io::Result<()> {
        if depth == 0 || self.entries_left == 0 {
            return Ok(());
        }
        let Some((directory, entries)) = entries(self.image, path) else {
            return Ok(());
        };
        self.entries_left = self.entries_left.saturating_sub(entries.len());
        for (name, status) in entries {
            let path = child(path, &name);
            if status.st_uid != ours.0 {
                self.give(directory.as_fd(), &name, &status, &path, ours)?;
                continue;
            }
            if self.owners.is_barred_by_group(&status, ours) {
                self.owners.chown(directory.as_fd(), &name, &status, ours)?;
            }
            // Fedora has directories of mode 0555, and files of mode 0000.
            let needed = if is_directory(&status) { 0o700 } else { 0o400 };
            if status.st_mode & needed != needed {
                set_mode(self.image.handle(&path)?, status.st_mode | needed)?;
            }
            let is_elsewhere = is_system_directory(&path)
                || PLACES.iter().any(|(place, _)| path == Path::new(place))
                || path == Path::new(PASSED_OVER);
            if is_directory(&status) && !is_elsewhere {
                if is_own_mount {
                    self.label(open_entry(directory.as_fd(), &name)?.as_fd(), &status);
                }
                self.look_in(&path, depth - 1, ours, is_own_mount)?;
            }
        }
        Ok(())
    }

    /// Makes the entry `name` of `directory`, which is at `path`, the user's with all that is in it.
    fn give(
        &mut self,
        directory: BorrowedFd<'_>,
        name: &CStr,
        status: &Stat,
        path: &Path,
        ours: Owner,
    ) -> io::Result<()> {
        if !is_directory(status) {
            return self.owners.chown(directory, name, status, ours);
        }
        let top = self.image.handle(path)?;
        // A home is not chowned however small it is, so that it is its user's even in a commit without a pause.
        if is_small(top.as_fd()) && !path.starts_with("/home") {
            return self
                .owners
                .chown_tree(top.as_fd(), ours, Extent::Everything)
                .map(drop);
        }
        let mount = mount::bind(&top, INERT)?;
        if self.mounts_left == 0 || !self.owners.swap(&mount, owner_of(status)) {
            return self
                .owners
                .chown_tree(top.as_fd(), ours, Extent::EnoughToInstall)
                .map(drop);
        }
        self.mounts_left -= 1;
        mount::attach(mount, self.shown.handle(path)?)?;
        self.label(top.as_fd(), status);
        self.look_in(path, LABEL_DEPTH, owner_of(status), true)
    }

    fn label(&self, directory: BorrowedFd<'_>, status: &Stat) {
        let owner = self.owners.true_owner(directory, status);
        self.owners.label(directory, owner);
    }
}

fn is_small(top: BorrowedFd<'_>) -> bool {
    let mut entries = 0;
    let mut bytes = 0_i64;
    let walked = tree::walk(top, |_, _, status| {
        entries += 1;
        bytes = bytes.saturating_add(status.st_size);
        match entries <= FEW_ENTRIES && bytes <= FEW_BYTES {
            true => Ok(()),
            false => Err(io::ErrorKind::FileTooLarge.into()),
        }
    });
    walked.is_ok()
}
