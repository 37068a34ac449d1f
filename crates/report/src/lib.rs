//! What a session recorded, as people read it: lines of the log, the tree of commands, the HTML page,
//! a draft of a profile, and what is said of held changes.
//!
//! Any text in a record may be the workload's. All that this crate returns is safe where it is meant
//! to go. It prints nothing.

pub mod changes;
mod describe;
mod filter;
pub mod learn;
pub mod page;
pub mod process_tree;
pub mod sessions;

pub use describe::{Line, missing_rule, times};
pub use filter::Filter;

/// How a piece of text is to be set off, in a terminal's colours or a page's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Good,
    Warning,
    Bad,
}
