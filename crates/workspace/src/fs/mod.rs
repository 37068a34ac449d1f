//! File-system access that is safe on a hostile tree.

pub mod access;
pub mod content;
mod durable;
pub mod path;
pub mod remove;
mod stamp;
mod tree;

pub use durable::write_durably;
pub use stamp::{Kind, Stamp, timestamps};
pub use tree::{Tree, list, proc_path};
