//! The two Landlock calls that the `landlock` crate keeps to itself.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The kernel's Landlock ABI.
pub fn abi() -> io::Result<u32> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the attributes must be null, and nothing is created.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Ok(check(abi)? as u32)
}

/// Puts the calling thread under `ruleset`, which another process may have built.
pub fn restrict_self(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}
