//! Finding the repository that a host path lies in.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Index;
use crate::fs::content::read_bounded;
use crate::fs::path;

/// Answers whether git tracks a path, reading each index at most once.
#[derive(Default)]
pub struct Repositories {
    /// By directory; `None` where it is not the top of a working tree.
    indexes: HashMap<PathBuf, Option<Index>>,
}

impl Repositories {
    /// Whether the nearest repository above the absolute `file` tracks it, or anything beneath it.
    pub fn track(&mut self, file: &Path) -> bool {
        for top in file.ancestors().skip(1) {
            let known = self.indexes.entry(top.into());
            if let Some(index) = known.or_insert_with(|| index_of(top)) {
                return file
                    .strip_prefix(top)
                    .is_ok_and(|rest| index.tracks(path::bytes(rest)));
            }
        }
        false
    }
}

fn index_of(top: &Path) -> Option<Index> {
    let dot_git = top.join(".git");
    let (dir, entry) = (fs::metadata(top).ok()?, fs::metadata(&dot_git).ok()?);
    // Anyone can plant a repository in /tmp, which would then speak for every directory there.
    if dir.mode() & 0o1000 != 0 && entry.uid() != dir.uid() {
        return None;
    }
    let git_dir = linked_git_dir(top).unwrap_or(dot_git);
    let open = |name: &str| open_regular(&git_dir.join(name));
    let index = open("index").as_ref().and_then(Index::read);
    Some(index.unwrap_or_default().with_shared(open))
}

/// Where the `.git` *file* of a linked worktree or a submodule points.
pub fn linked_git_dir(top: &Path) -> Option<PathBuf> {
    let pointer = read_bounded(&open_regular(&top.join(".git"))?, 4096).ok()??;
    let target = pointer.strip_prefix(b"gitdir:")?.trim_ascii();
    Some(top.join(path::native(target)))
}

fn open_regular(file: &Path) -> Option<File> {
    fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let mut options = File::options();
    options.read(true).custom_flags(flags).open(file).ok()
}
