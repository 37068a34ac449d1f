//! Every `unsafe` block of agentrt, each behind a safe function.
//!
//! This crate wraps system calls that `rustix` and `nix` leave unsafe or lack. It decides nothing.

pub mod fanotify;
pub mod fd;
pub mod handle;
pub mod landlock;
pub mod machine;
pub mod mount;
pub mod namespace;
pub mod pidfd;
pub mod process;
pub mod seccomp;

use std::io;

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn check<T: Into<i64> + Copy>(result: T) -> io::Result<T> {
    if result.into() == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
