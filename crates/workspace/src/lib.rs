//! The mounts through which a workload sees host directories, and the changes that it leaves in a
//! copy-on-write one: `diff`, `export`, `apply`, `undo` and `discard`.
//!
//! Three versions of each path count: the *base* at the container's start, the *workload's*, and the
//! *host's* now. `layer` stores the first two, `changes` compares all three, `plan` decides what goes,
//! and `apply` writes that in a way that can be taken back.
//!
//! Both the host directory and the workload's layer are hostile. This crate runs no program, follows
//! no symlink beneath either, and writes to a host directory only in `apply` and `undo`. It reads no
//! profile.

mod apply;
mod changes;
mod error;
mod fs;
mod git;
mod hide;
mod layer;
mod mount;
mod parser;
mod plan;

pub use apply::{UNDO_PERIOD, Undone, apply, can_undo, discard, last_applied, undo};
pub use changes::{Changes, Line, Patch, Remark, Summary, holds_changes, summary};
pub use error::Error;
pub use fs::access::gain_access;
pub use fs::remove::remove_tree;
pub use git::Index as GitIndex;
pub use layer::Layer;
pub use mount::{
    Lookout, Reason, Staged, Staging, copy_on_write, private_layer, read_only, read_only_file,
    write_through,
};
pub use parser::Parser;
pub use plan::{Report, Request};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
