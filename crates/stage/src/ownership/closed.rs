//! In a read-only image, the files that only root or its group may read or run.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use agentrt_harden::{Inheritance, is_system_directory};
use agentrt_linux::Root;
use agentrt_linux::mount::{self, INERT};
use rustix::fs::Stat;

use super::{Owners, child, entries, is_directory};

/// Without an idmapped mount, so many entries are looked at, the shallowest first.
const MOST_ENTRIES: usize = 2000;
/// Of the system's directories, these are where images put their entry points.
const ALSO_SEARCHED: [&str; 2] = ["/usr/local/bin", "/usr/local/sbin"];
const READ_AND_RUN: u32 = 0o5;

impl Owners {
    /// A detached bind of `image`, in which the user has what it inherits.
    pub fn give_read_access(
        &mut self,
        image: &Root,
        inheritance: Inheritance,
    ) -> io::Result<OwnedFd> {
        let mount = mount::bind(image, INERT)?;
        let stored = match inheritance {
            Inheritance::Nothing => return Ok(mount),
            Inheritance::RootsGroup => (self.user.0, self.root.1),
            Inheritance::Root => self.root,
        };
        if self.swaps.apply(&mount, stored, self.user).is_err() {
            self.chown_closed_files(image, inheritance)?;
        }
        Ok(mount)
    }

    fn chown_closed_files(&mut self, image: &Root, inheritance: Inheritance) -> io::Result<()> {
        let mut pending: VecDeque<_> = ALSO_SEARCHED
            .into_iter()
            .chain(["/"])
            .map(PathBuf::from)
            .collect();
        let mut seen = 0;
        while seen < MOST_ENTRIES
            && let Some(path) = pending.pop_front()
        {
            let Some((directory, entries)) = entries(image, &path) else {
                continue;
            };
            seen += entries.len();
            for (name, status) in entries {
                let path = child(&path, &name);
                // Root's home is either made writable, or is another user's business.
                if is_system_directory(&path) || path.ends_with("root") {
                    continue;
                }
                if self.is_closed(&status, inheritance) {
                    self.chown(directory.as_fd(), &name, &status, self.user)?;
                }
                if is_directory(&status) {
                    pending.push_back(path);
                }
            }
        }
        Ok(())
    }

    fn is_closed(&self, status: &Stat, inheritance: Inheritance) -> bool {
        let inherited = if inheritance == Inheritance::Root && status.st_uid == self.root.0 {
            status.st_mode >> 6
        } else if status.st_gid == self.root.1 && status.st_uid != self.user.0 {
            status.st_mode >> 3
        } else {
            0
        };
        inherited & !status.st_mode & READ_AND_RUN != 0
    }
}
