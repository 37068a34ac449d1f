//! What a workload is shown of a host directory, and the changes that it leaves in a copy-on-write
//! one: `diff`, `export`, `apply`, `undo` and `discard`.
//!
//! Three versions of each path count: the *base* at the container's start, the *workload's*, and the
//! *host's* now. `layer` stores the first two, `changes` compares all three, `plan` decides what goes,
//! and `apply` writes that in a way that can be taken back.
//!
//! Both the host directory and the workload's layer are hostile. This crate mounts nothing, runs no program, follows
//! no symlink beneath either, and writes to a host directory only in `apply` and `undo`. It reads no
//! profile.

mod apply;
mod changes;
mod error;
pub mod find;
pub mod fs;
mod git;
mod hide;
mod layer;
pub mod lower;
mod parser;
mod plan;

pub use apply::{UNDO_PERIOD, Undone, apply, can_undo, discard, last_applied, undo};
pub use changes::{Changes, Line, Patch, Remark, Summary, holds_changes, summary};
pub use error::Error;
pub use fs::access::gain_access;
pub use git::{Index as GitIndex, Location, Worktree};
pub use layer::{Layer, UPPER, upper_and_work};
pub use parser::Parser;
pub use plan::{Report, Request};
