//! File-system access that is safe on a hostile tree.

pub mod access;
pub mod content;
pub mod path;
pub mod remove;
mod stamp;
mod tree;

pub use stamp::{Kind, Stamp};
pub use tree::{Tree, list, proc_path};
