//! What an operator does to a host: `install`, `doctor`, `verify` and `prune`, and checking profiles.
//!
//! No container's life depends on this crate. It returns what it found or did, and the caller prints that.

pub mod doctor;
pub mod install;
pub mod profiles;
pub mod prune;
pub mod verify;
