//! Gives files their true owners while the workload is stopped or paused, which is when an engine commits its layer.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agentrt_inside::{OWNER_ATTRIBUTE, labelled_owner};
use agentrt_linux::idmap::Owner;
use agentrt_linux::{Context, Error, Root, mountinfo, tree};
use agentrt_protocol::warden::EngineLayer;
use rustix::fs::{AtFlags, Stat, StatxFlags, fstat, statx};
use rustix::io::Errno;

use super::marks::{Mark, Marks, attribute, nanoseconds, set_owner};
use super::{is_directory, is_regular, owner_of, passes_its_group_on};

/// Each level takes a descriptor, and an engine may allow us only 1,024.
const DEEPEST: usize = 900;

/// Gives the files of `layer` their owners back, and gives the new ones theirs. Doing so twice changes nothing.
pub fn restore_owners(layer: &EngineLayer) -> Result<(), Error> {
    let restore = || Changes::of(layer)?.map_or(Ok(()), |it| it.give_to_owners());
    restore().at("restore the owners of the files in", &layer.rootfs)
}

/// Undoes [`restore_owners`], before the workload goes on.
pub fn hand_over_again(layer: &EngineLayer) -> Result<(), Error> {
    let hand_over = || Changes::of(layer)?.map_or(Ok(()), |it| it.give_to_holders());
    hand_over().at("give the sandbox user the files in", &layer.rootfs)
}

/// The files of a layer that may have been chowned or written.
struct Changes<'a> {
    layer: &'a EngineLayer,
    root: Root,
    /// If the layer is an overlay, they are all in here. It is only read, as the overlay is still mounted.
    upper: Option<Root>,
    marks: Marks,
}

struct Found<'a> {
    path: &'a Path,
    file: BorrowedFd<'a>,
    status: &'a Stat,
    mark: Option<Mark>,
    /// `None` for the top.
    parent: Option<Succession>,
}

/// What a directory says of its new files.
#[derive(Clone, Copy)]
struct Succession {
    /// Whose they are as the workload makes them.
    holder: Owner,
    heir: Owner,
}

impl<'a> Changes<'a> {
    /// `None` if the layer has no marks, as most have not. After a crash of the engine's it may also be gone.
    fn of(layer: &'a EngineLayer) -> io::Result<Option<Self>> {
        let root = match Root::open(&layer.rootfs) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let Some(marks) = Marks::of(&root, layer.rootless)? else {
            return Ok(None);
        };
        let upper = mountinfo::upper_layer(&layer.rootfs);
        Ok(Some(Self {
            layer,
            root,
            upper: upper.map(Root::open).transpose()?,
            marks,
        }))
    }

    fn give_to_holders(&self) -> io::Result<()> {
        self.each(|found| {
            let present = owner_of(found.status);
            match found.parent {
                // Its directory alone can say that it was given away.
                Some(Succession { holder, heir })
                    if self.takes_no_mark(found) && present.0 == heir.0 =>
                {
                    found.give_to(holder)?;
                }
                _ => found.give_to(found.holder())?,
            }
            Ok(present)
        })
    }

    fn give_to_owners(&self) -> io::Result<()> {
        self.each(|found| {
            let mark = Mark {
                owner: self.true_owner(found),
                holder: found.holder(),
            };
            if mark.owner != owner_of(found.status) && found.mark != Some(mark) {
                self.marks.write(found.file, mark)?;
            }
            found.give_to(mark.owner)?;
            Ok(mark.owner)
        })
    }

    fn true_owner(&self, found: &Found<'_>) -> Owner {
        let present = owner_of(found.status);
        let label = (self.layer.has_labels).then(|| attribute(found.file, OWNER_ATTRIBUTE));
        if let Some(pretended) = label.flatten().as_deref().and_then(labelled_owner) {
            return pretended;
        }
        match (found.mark, found.parent) {
            (Some(mark), _) if mark.holder.0 == present.0 => mark.owner,
            (None, Some(Succession { holder, heir }))
                if holder.0 == present.0 && heir != present && self.is_new(found) =>
            {
                let has_own_group = ![holder.1, self.layer.user.1].contains(&present.1);
                (heir.0, if has_own_group { present.1 } else { heir.1 })
            }
            _ => present,
        }
    }

    /// The owner of the new files in a directory that has this true `owner`.
    fn heir(&self, owner: Owner, status: &Stat) -> Owner {
        let is_for_everybody = status.st_mode & 0o002 != 0;
        let (uid, gid) = match owner.0 {
            uid if is_for_everybody || uid == self.layer.author.0 => self.layer.author,
            uid if uid == self.layer.root.0 => self.layer.root,
            _ => owner,
        };
        match passes_its_group_on(status) {
            true => (uid, owner.1),
            false => (uid, gid),
        }
    }

    /// Without root, only regular files and directories can have attributes.
    fn takes_no_mark(&self, found: &Found<'_>) -> bool {
        self.layer.rootless && !is_regular(found.status) && !is_directory(found.status)
    }

    /// Whether a file without a mark was made since the first start, or must be taken for such a one.
    fn is_new(&self, found: &Found<'_>) -> bool {
        if self.takes_no_mark(found) {
            return true;
        }
        let birth = statx(found.file, c"", AtFlags::EMPTY_PATH, StatxFlags::BTIME).ok();
        let birth = birth.filter(|it| it.stx_mask & StatxFlags::BTIME.bits() != 0);
        let is_older = birth.is_some_and(|it| {
            nanoseconds(it.stx_btime.tv_sec, it.stx_btime.tv_nsec.into()) < self.marks.since
        });
        // An overlay's copy of a file is born anew, but names its origin.
        let origin = format!("{}.overlay.origin", self.marks.namespace);
        let stored = self
            .upper
            .as_ref()
            .and_then(|it| it.handle(found.path).ok());
        !is_older && stored.is_none_or(|it| attribute(it.as_fd(), &origin).is_none())
    }

    /// A directory comes before what is in it. `visit` returns the file's true owner.
    fn each(&self, mut visit: impl FnMut(&Found<'_>) -> io::Result<Owner>) -> io::Result<()> {
        let mut ancestors = Vec::new();
        let mut open_and_visit = |path: &Path, depth| {
            let file = match self.root.handle_on_this_mount(path) {
                // A whiteout; a mount, as of the host's files during `docker cp`; or too long for an engine to archive.
                Err(Errno::NOENT | Errno::XDEV | Errno::NAMETOOLONG) => return Ok(()),
                opened => opened?,
            };
            ancestors.truncate(depth);
            let found = Found {
                path,
                file: file.as_fd(),
                status: &fstat(&file)?,
                mark: self.marks.read(file.as_fd()),
                parent: ancestors.last().copied(),
            };
            let owner = visit(&found)?;
            if is_directory(found.status) {
                ancestors.push(Succession {
                    holder: found.holder(),
                    heir: self.heir(owner, found.status),
                });
            }
            io::Result::Ok(())
        };
        let mut path = PathBuf::from("/");
        let mut last_depth = 0;
        open_and_visit(&path, 0)?;
        let top = self.upper.as_ref().unwrap_or(&self.root);
        tree::walk_down_to(top.as_fd(), DEEPEST, |_, name, _, depth| {
            for _ in depth..=last_depth {
                path.pop();
            }
            path.push(OsStr::from_bytes(name.to_bytes()));
            last_depth = depth;
            open_and_visit(&path, depth)
        })
    }
}

impl Found<'_> {
    /// Whose it is while the workload runs, whether or not it has its owner back.
    fn holder(&self) -> Owner {
        let present = owner_of(self.status);
        let restored = self.mark.filter(|it| it.owner == present);
        restored.map_or(present, |it| it.holder)
    }

    fn give_to(&self, owner: Owner) -> io::Result<()> {
        if owner == owner_of(self.status) {
            return Ok(());
        }
        match set_owner(self.file, self.status, owner) {
            // A pretended owner can be one that a user without root does not have.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            given => given,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
    use std::time::Duration;

    use agentrt_inside::owner_label;
    use agentrt_linux::fd::open_path;
    use agentrt_linux::{mount, thread};
    use rustix::fs::{XattrFlags, setxattr};
    use tempfile::TempDir;

    use super::*;

    const USER: u32 = 65532;

    /// A plain directory of root's, as on btrfs, that is handed to the user. It has a file `old` of that user's.
    fn handed_over() -> (TempDir, EngineLayer) {
        let directory = tempfile::tempdir().unwrap();
        make_as_the_user(&directory.path().join("old"));
        // A file's birth is known only to a tick of the clock.
        std::thread::sleep(Duration::from_millis(30));
        let root = Root::open(directory.path()).unwrap();
        let mark = Mark {
            owner: (0, 0),
            holder: (USER, USER),
        };
        let marks = Marks::begin(&root, false).unwrap();
        marks.write(root.as_fd(), mark).unwrap();
        chown(&directory, Some(USER), Some(USER)).unwrap();
        let layer = EngineLayer {
            rootfs: directory.path().into(),
            rootless: false,
            root: (0, 0),
            user: (USER, USER),
            author: (0, 0),
            has_labels: false,
        };
        (directory, layer)
    }

    fn make_as_the_user(path: &Path) {
        fs::write(path, "").unwrap();
        chown(path, Some(USER), Some(USER)).unwrap();
    }

    fn uid_of(path: impl AsRef<Path>) -> u32 {
        fs::symlink_metadata(path).unwrap().uid()
    }

    #[test]
    fn only_a_new_file_goes_to_its_directorys_owner_and_back() {
        let (_directory, layer) = handed_over();
        make_as_the_user(&layer.rootfs.join("new"));
        let uids = || [".", "new", "old"].map(|name| uid_of(layer.rootfs.join(name)));
        for _ in 0..2 {
            restore_owners(&layer).unwrap();
            assert_eq!(uids(), [0, 0, USER]);
        }
        hand_over_again(&layer).unwrap();
        assert_eq!(uids(), [USER; 3]);
    }

    #[test]
    fn a_label_counts_only_where_root_is_pretended() {
        let (_directory, mut layer) = handed_over();
        let old = layer.rootfs.join("old");
        setxattr(
            &old,
            OWNER_ATTRIBUTE,
            &owner_label(7, 7),
            XattrFlags::empty(),
        )
        .unwrap();
        restore_owners(&layer).unwrap();
        assert_eq!(uid_of(&old), USER);
        layer.has_labels = true;
        restore_owners(&layer).unwrap();
        assert_eq!(uid_of(&old), 7);
    }

    #[test]
    fn no_link_and_no_mount_leads_to_a_file_of_the_hosts() {
        let (_directory, layer) = handed_over();
        let at = |name| layer.rootfs.join(name);
        let host = tempfile::tempdir().unwrap();
        let hosts_file = host.path().join("file");
        make_as_the_user(&hosts_file);
        chown(&host, Some(USER), Some(USER)).unwrap();
        fs::create_dir(at("volume")).unwrap();
        for (link, target) in [("linked", host.path()), ("link", &hosts_file)] {
            symlink(target, at(link)).unwrap();
            lchown(at(link), Some(USER), Some(USER)).unwrap();
        }

        let with_a_volume = || {
            mount::enter_private_namespace().unwrap();
            let volume = mount::bind(open_path(host.path()).unwrap(), mount::INERT).unwrap();
            mount::attach(volume, open_path(at("volume")).unwrap()).unwrap();
            restore_owners(&layer)
        };
        thread::apart(with_a_volume).unwrap().unwrap();
        assert_eq!([uid_of(&host), uid_of(&hosts_file)], [USER; 2]);
        assert_eq!([uid_of(at("linked")), uid_of(at("link"))], [0; 2]);
        let root = Root::open(&layer.rootfs).unwrap();
        let marks = Marks::of(&root, false).unwrap().unwrap();
        assert_eq!(marks.read(open_path(hosts_file).unwrap().as_fd()), None);
    }
}
