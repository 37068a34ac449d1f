//! Finding the repository that a host path lies in, which may be outside the workspace.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::{Index, layout};
use crate::fs::content::read_bounded;
use crate::fs::{Stamp, path};

/// Where a working tree and its repository are on the host.
#[derive(Clone, Debug)]
pub struct Location {
    pub top: PathBuf,
    pub git_dir: PathBuf,
}

impl Location {
    /// The nearest working tree at or above the absolute `dir`.
    pub fn around(dir: &Path) -> Option<Self> {
        dir.ancestors().find_map(Self::at)
    }

    pub fn at(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        let entry = fs::metadata(&dot_git).ok()?;
        let dir = fs::metadata(top).ok()?;
        // Anyone can plant a repository in /tmp, which would then speak for every directory there.
        if dir.mode() & 0o1000 != 0 && entry.uid() != dir.uid() {
            return None;
        }
        Some(Self {
            top: top.into(),
            git_dir: linked_git_dir(top).unwrap_or(dot_git),
        })
    }

    /// The linked worktrees of the repository at `common_dir`.
    pub fn linked_to(common_dir: &Path) -> impl Iterator<Item = Self> + use<> {
        let listed = fs::read_dir(common_dir.join("worktrees"))
            .into_iter()
            .flatten();
        listed.filter_map(|entry| {
            let git_dir = entry.ok()?.path();
            let dot_git = git_dir.join(path::native(
                read_short(&git_dir.join("gitdir"))?.trim_ascii(),
            ));
            let linked = Self::at(&dot_git.parent()?.canonicalize().ok()?)?;
            (linked.git_dir.canonicalize().ok()? == git_dir).then_some(linked)
        })
    }

    /// The directory with the objects and the configuration, which linked worktrees share.
    pub fn common_dir(&self) -> PathBuf {
        let named = read_short(&self.git_dir.join("commondir")).unwrap_or_default();
        self.git_dir.join(path::native(named.trim_ascii()))
    }

    pub fn index(&self) -> Option<Index> {
        Index::read(|name| open_regular(&self.git_dir.join(path::native(name))))
    }

    /// The absolute `file`, as this repository names it.
    pub fn relative<'a>(&self, file: &'a Path) -> &'a [u8] {
        path::bytes(file.strip_prefix(&self.top).unwrap_or(file))
    }
}

/// Finds the repositories of many paths, and reads each index at most once.
#[derive(Default)]
pub struct Repositories {
    /// By directory; `None` where it is not the top of a working tree.
    known: HashMap<PathBuf, Option<(Location, Option<Index>)>>,
}

impl Repositories {
    /// The nearest repository above the absolute `file`, with its index if that can be read.
    pub fn of(&mut self, file: &Path) -> Option<&(Location, Option<Index>)> {
        let top = file
            .ancestors()
            .skip(1)
            .find(|top| self.at(top).is_some())?;
        self.known[top].as_ref()
    }

    /// The index of the working tree at `top`. A change to it is seen by all who ask here later.
    pub fn index_of(&mut self, top: &Path) -> Option<&mut Index> {
        self.at(top)?.1.as_mut()
    }

    fn at(&mut self, top: &Path) -> Option<&mut (Location, Option<Index>)> {
        let known = self.known.entry(top.into()).or_insert_with(|| {
            let location = Location::at(top)?;
            let index = location.index();
            Some((location, index))
        });
        known.as_mut()
    }

    /// Hands over the index of the working tree at `top`, if it was read from the file that has `stamp`.
    pub fn take_index(&mut self, top: &Path, stamp: &Stamp) -> Option<Index> {
        let (_, index) = self.known.remove(top)??;
        index.filter(|index| index.origin.as_ref() == Some(stamp))
    }

    /// Whether the nearest repository above the absolute `file` tracks it, or anything beneath it.
    pub fn track(&mut self, file: &Path) -> bool {
        matches!(self.of(file), Some((location, Some(index))) if index.tracks(location.relative(file)))
    }
}

/// Where the `.git` *file* of a linked worktree or a submodule points.
pub fn linked_git_dir(top: &Path) -> Option<PathBuf> {
    let pointer = read_short(&top.join(".git"))?;
    Some(top.join(path::native(layout::pointer_target(&pointer)?)))
}

pub(super) fn read_short(file: &Path) -> Option<Vec<u8>> {
    read_bounded(&open_regular(file)?, 4096).ok()?
}

/// Opens a file outside any tree, unless it is something that could block or act when opened.
pub fn open_regular(file: &Path) -> Option<File> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let mut options = File::options();
    options.read(true).custom_flags(flags).open(file).ok()
}
