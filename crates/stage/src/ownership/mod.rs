//! Gives the image's files to the sandbox user.
//!
//! An idmapped mount swaps the user with one owner. It costs nothing and changes no file, and what
//! `docker cp` adds later is the user's too. Other owners' files are chowned, which on an overlay copies
//! them. So are all, where the kernel refuses such a mount. Each keeps its owner in a mark, and gets it
//! back whenever the workload stops.

mod closed;
mod foreign;
mod marks;
mod restore;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use agentrt_inside::{OWNER_ATTRIBUTE, owner_label};
use agentrt_linux::fd::proc_path;
use agentrt_linux::idmap::{Owner, Swaps};
use agentrt_linux::mount::{self, INERT};
use agentrt_linux::{Root, tree};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, XattrFlags, fstat, openat, setxattr, statat,
};

use crate::{Report, Site};
use marks::{Mark, Marks};
pub use restore::{hand_over_again, restore_owners};

/// A file is small up to this size, as settings and a package manager's records are.
const SMALL_BYTES: i64 = 256 << 10;
/// In a directory that is only installed into, small files are chowned down to this depth.
const SHALLOW: usize = 2;

pub(crate) struct Owners {
    user: Owner,
    root: Owner,
    rootless: bool,
    inherits_any_group: bool,
    /// Whether a chowned file keeps its owner for a pretended root to see.
    keeps_labels: bool,
    swaps: Swaps,
    /// The top of the layer, if that is an engine's. No other can be committed.
    layer: Option<Root>,
    /// `None` until they are needed, which spares most containers the search for them at the end.
    marks: Option<Marks>,
}

/// How much is chowned where no idmapped mount can be had.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Everything,
    /// The directories, and the files that are private, or small and near the top. The others can still be
    /// read, removed and replaced.
    EnoughToInstall,
}

impl Owners {
    pub fn new(site: &Site<'_>, image: &Root) -> io::Result<Self> {
        let mut owners = Self {
            user: site.owner,
            root: site.root,
            rootless: site.rootless,
            inherits_any_group: site.inherits_any_group,
            keeps_labels: site.plan.is_image_writable(),
            swaps: Swaps::default(),
            layer: None,
            marks: None,
        };
        if let Some(layer) = site.engine_layer {
            owners.layer = Some(image.as_fd().try_clone_to_owned()?.into());
            owners.marks = Marks::of(image, site.rootless)?;
            // An idmapped mount changes no file, but stores new ones under another owner than these should have.
            if layer.has_labels || layer.author != layer.root {
                owners.marks()?;
            }
        }
        Ok(owners)
    }

    fn marks(&mut self) -> io::Result<Option<&Marks>> {
        if let (None, Some(layer)) = (&self.marks, &self.layer) {
            self.marks = Some(Marks::begin(layer, self.rootless)?);
        }
        Ok(self.marks.as_ref())
    }

    /// A detached, writable bind of `directory`, which the container calls `name`.
    pub fn give_directory(
        &mut self,
        directory: BorrowedFd<'_>,
        name: &Path,
        extent: Extent,
        report: &mut Report,
    ) -> io::Result<OwnedFd> {
        let top = fstat(directory)?;
        // Fedora's /root is 0550, which root never notices.
        if top.st_mode & 0o700 != 0o700 {
            set_mode(directory, top.st_mode | 0o700)?;
        }
        let mount = mount::bind(directory, INERT)?;
        // The whole image is too large to walk. `give_foreign_files` looks in the likely places.
        let (commonest, is_mixed) = match name == Path::new("/") {
            true => (owner_of(&top), false),
            false => commonest_owner(directory, owner_of(&top))?,
        };
        // A place for work goes to the user outright. A large prefix is spared the copying, but for its odd files.
        let is_chowned = is_mixed && extent == Extent::Everything || !self.swap(&mount, commonest);
        let changed = if is_chowned {
            self.chown_tree(directory, self.user, extent)?
        } else if is_mixed {
            self.chown_tree(directory, commonest, extent)?
        } else {
            0
        };
        if changed > 0 && !self.rootless {
            report.notes.push(format!(
                "{} was handed to the sandbox user by chown, of {changed} files",
                name.display()
            ));
        }
        Ok(mount)
    }

    /// For a `directory` that is the user's through one around it. If that was chowned, it may have been only
    /// far enough to install.
    pub fn give_the_rest(&mut self, directory: BorrowedFd<'_>, extent: Extent) -> io::Result<()> {
        let top = fstat(directory)?;
        // Without root, the user is the image's root, whose own directories need nothing.
        let was_chowned = top.st_uid == self.user.0
            && (!self.rootless || self.true_owner(directory, &top) != owner_of(&top));
        if was_chowned && extent == Extent::Everything {
            self.chown_tree(directory, self.user, extent)?;
        }
        Ok(())
    }

    /// Whether the detached `mount` now shows the files of `stored` as the user's.
    fn swap(&mut self, mount: impl AsFd, stored: Owner) -> bool {
        stored.0 == self.user.0
            || !self.rootless && self.swaps.apply(mount, stored, self.user).is_ok()
    }

    /// Returns how many files it changed.
    fn chown_tree(&mut self, top: BorrowedFd<'_>, to: Owner, extent: Extent) -> io::Result<usize> {
        let mut changed = 0;
        let mut give = |directory: BorrowedFd<'_>, name: &CStr, status: &Stat, depth| {
            let is_needed = extent == Extent::Everything
                || is_directory(status)
                || status.st_mode & 0o004 == 0
                || depth <= SHALLOW && status.st_size <= SMALL_BYTES;
            if status.st_uid != to.0 && is_needed || self.is_barred_by_group(status, to) {
                self.chown(directory, name, status, to)?;
                changed += 1;
            }
            Ok(())
        };
        give(top, c".", &fstat(top)?, 0)?;
        tree::walk_with_depth(top, give)?;
        Ok(changed)
    }

    /// `status` is that of the entry `name` of `directory`.
    fn chown(
        &mut self,
        directory: BorrowedFd<'_>,
        name: &CStr,
        status: &Stat,
        to: Owner,
    ) -> io::Result<()> {
        let file = open_entry(directory, name)?;
        let owner = self.true_owner(file.as_fd(), status);
        self.label(file.as_fd(), owner);
        // Root's own file keeps a group such as ssl-cert, by which programs judge it.
        let keeps_group = self.keeps_labels
            && status.st_uid == self.root.0
            && status.st_gid != self.root.1
            && !self.is_barred_by_group(status, to);
        let holder = (to.0, if keeps_group { status.st_gid } else { to.1 });
        if let Some(marks) = self.marks()? {
            marks.write(file.as_fd(), Mark { owner, holder })?;
        }
        marks::set_owner(file.as_fd(), status, holder)
    }

    /// Whether it is a directory in which the workload, whose files are stored as `ours`, could make none.
    fn is_barred_by_group(&self, status: &Stat, ours: Owner) -> bool {
        !self.inherits_any_group && passes_its_group_on(status) && status.st_gid != ours.1
    }

    /// An earlier start may have chowned the file.
    fn true_owner(&self, file: BorrowedFd<'_>, status: &Stat) -> Owner {
        let mark = self.marks.as_ref().and_then(|it| it.read(file));
        let mark = mark.filter(|it| it.holder.0 == status.st_uid);
        mark.map_or(owner_of(status), |it| it.owner)
    }

    /// Keeps the true owner of `file` where a pretended root sees it.
    fn label(&self, file: BorrowedFd<'_>, (uid, gid): Owner) {
        if self.keeps_labels && uid != self.root.0 {
            let label = owner_label(uid, gid);
            // Not every file or file system takes one. The file then belongs to whoever asks.
            let _ = setxattr(proc_path(file), OWNER_ATTRIBUTE, &label, XattrFlags::CREATE);
        }
    }
}

/// A symlink is opened itself.
fn open_entry(directory: BorrowedFd<'_>, name: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, Mode::empty())?)
}

fn owner_of(status: &Stat) -> Owner {
    (status.st_uid, status.st_gid)
}

fn is_directory(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::Directory
}

fn passes_its_group_on(status: &Stat) -> bool {
    is_directory(status) && status.st_mode & 0o2000 != 0
}

fn is_regular(status: &Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::RegularFile
}

/// Of `directory`, which belongs to `top`, and its entries. Also returns whether they have several.
fn commonest_owner(directory: BorrowedFd<'_>, top: Owner) -> io::Result<(Owner, bool)> {
    let mut counts = BTreeMap::from([(top.0, (1, top))]);
    for entry in fs::read_dir(proc_path(directory))? {
        let status = entry?.metadata()?;
        let (count, _) = counts
            .entry(status.uid())
            .or_insert((0, (status.uid(), status.gid())));
        *count += 1;
    }
    let commonest = counts
        .values()
        .max_by_key(|(count, owner)| (*count, *owner == top));
    Ok((commonest.map_or(top, |(_, owner)| *owner), counts.len() > 1))
}

pub(crate) fn set_mode(file: impl AsFd, mode: u32) -> io::Result<()> {
    fs::set_permissions(proc_path(&file), fs::Permissions::from_mode(mode & 0o7777))
}

/// The entries of the directory `path` of `image`, which is returned too. Anything else has none.
fn entries(image: &Root, path: &Path) -> Option<(OwnedFd, Vec<(CString, Stat)>)> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = openat(image.handle(path).ok()?, c".", flags, Mode::empty()).ok()?;
    let names = tree::list::<FileType>(&directory).ok()?.into_iter();
    let examined = names
        .filter(|(_, kind)| *kind != FileType::Symlink)
        .filter_map(|(name, _)| {
            let status = statat(&directory, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
            Some((name, status))
        });
    let examined = examined.collect();
    Some((directory, examined))
}

fn child(directory: &Path, name: &CStr) -> PathBuf {
    directory.join(OsStr::from_bytes(name.to_bytes()))
}
