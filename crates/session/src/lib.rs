//! What outlives a container: its session directory, the audit log in it, and kept homes.
//!
//! This crate touches nothing outside the data directory, and never looks into a session's
//! workspace. Any text in a record may be the workload's: show it only through [`text`].

pub mod advice;
mod chain;
mod error;
mod home;
mod lock;
mod log;
mod read;
mod record;
mod refusals;
mod retention;
mod session;
mod store;
pub mod text;

pub use chain::{Check, Fault};
pub use error::{Error, Result};
pub use home::{Home, Purpose};
pub use lock::Lock;
pub use log::Log;
pub use read::{Ending, Entry, Records};
pub use record::{Record, json_line};
pub use refusals::Refusals;
pub use retention::{Pruned, Retention, Spared};
pub use session::{Meta, Session, short_id};
pub use store::Store;

/// The format of the session directories and records that this release reads and writes.
pub const FORMAT_VERSION: u32 = 1;
