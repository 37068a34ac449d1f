//! The mounts through which a workload sees host directories, and the changes that it leaves in a
//! copy-on-write one: `diff`, `export`, `apply` and `discard`.
//!
//! Both the host directory and the workload's layer are hostile. This crate runs no program, follows
//! no symlink beneath either, and writes to a host directory only in `apply`. It reads no profile.

mod changes;
mod error;
mod fs;
mod git;
mod hide;
mod layer;
mod mount;

pub use changes::{
    Applied, Changes, Line, Patch, Remark, Request, Summary, apply, holds_changes, summary,
};
pub use error::Error;
pub use fs::access::gain_access;
pub use fs::remove::remove_tree;
pub use git::Index as GitIndex;
pub use layer::Layer;
pub use mount::{Staged, Staging, copy_on_write, read_only, throw_away, write_through};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
