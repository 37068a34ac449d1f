//! The little that must be known of git's files. git itself is never run: a repository's
//! configuration can name programs.

mod index;
mod repositories;

pub use index::Index;
pub use repositories::{Repositories, linked_git_dir};

use crate::fs::path;

/// Whether `at` is a repository's index.
pub fn is_index(at: &[u8]) -> bool {
    let (dir, name) = path::split(at);
    name == b"index"
        && matches!(split_git_dir(dir), Some((_, inner))
            if inner.is_empty() || inner.starts_with(b"modules/") || inner.starts_with(b"worktrees/"))
}

/// For a path at or beneath a `.git`: that directory, and the rest.
pub fn split_git_dir(at: &[u8]) -> Option<(&[u8], &[u8])> {
    let dir = path::lineage(at)
        .filter(|dir| path::name(dir) == b".git")
        .last()?;
    Some((dir, path::below(at, dir)?))
}
