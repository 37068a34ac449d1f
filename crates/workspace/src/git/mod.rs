//! git's formats, read and written with gitoxide's crates, at a bounded cost.
//!
//! git itself is never run, nor is any program that a repository names. Files are opened here and
//! handed to gitoxide as bytes, because its own readers follow symlinks and wait on FIFOs.

pub mod attributes;
pub mod config;
pub mod history;
pub mod ignore;
mod index;
mod index_bounds;
pub mod layout;
pub mod objects;
pub mod refs;
mod repositories;
pub mod uncommitted;
pub mod worktree;

pub use index::{Index, stat_of};
pub use layout::{is_index, split_git_dir};
pub use repositories::{Location, Repositories, linked_git_dir, open_regular};
pub use worktree::Worktree;

use gix_hash::ObjectId;

use crate::fs::{Kind, Stamp};

/// The mode that git records for a file, and `None` for what git cannot hold.
pub fn mode_of(stamp: &Stamp) -> Option<u32> {
    match stamp.kind {
        Kind::File if stamp.mode & 0o100 != 0 => Some(0o100755),
        Kind::File => Some(0o100644),
        Kind::Symlink => Some(0o120000),
        _ => None,
    }
}

/// git's name for `content`. `None` if it was made to collide with another under SHA-1.
pub fn blob_id(hash: gix_hash::Kind, content: &[u8]) -> Option<ObjectId> {
    gix_object::compute_hash(hash, gix_object::Kind::Blob, content).ok()
}

/// Opens a file by its path in some directory.
type Opener<'a> = Box<dyn Fn(&[u8]) -> Option<std::fs::File> + 'a>;
