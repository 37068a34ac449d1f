//! Making and ending processes.

/// Ends the process at once, without destructors or `atexit` handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: the call takes no pointer and does not return.
    unsafe { libc::_exit(status) }
}
