//! The little that must be known of git's files. git itself is never run: a repository's
//! configuration can name programs.

mod index;
mod repositories;

pub use index::Index;
pub use repositories::{Repositories, linked_git_dir};

use std::fs::File;

use crate::fs::content::read_bounded;
use crate::fs::path;

/// The plain `key = value` lines of a configuration file, whatever their section, keys in lower case.
pub fn settings(config: &File) -> Vec<(Vec<u8>, Vec<u8>)> {
    let text = read_bounded(config, 1 << 20)
        .ok()
        .flatten()
        .unwrap_or_default();
    let setting = |line: &[u8]| {
        let (key, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        let mut value = value[1..].trim_ascii().to_vec();
        value.retain(|&byte| byte != b'"');
        Some((key.trim_ascii().to_ascii_lowercase(), value))
    };
    text.split(|&byte| byte == b'\n')
        .filter_map(setting)
        .collect()
}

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
