//! The kernel gives each user 128 fanotify groups and 128 inotify instances, and root needs its own.

use std::io;

use rustix::process::Uid;
use rustix::thread::{capabilities, set_capabilities, set_thread_res_uid};

/// Runs `create` so that what it makes is counted to a uid of its own, beyond those that are handed
/// out. It fails in a user namespace, which has no such uid.
pub fn on_its_own_account<T: Send>(create: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let payer = Uid::from_raw(0xf000_0000 + std::process::id());
    let as_payer = move || {
        let held = capabilities(None)?;
        set_thread_res_uid(None, payer, None)?;
        set_capabilities(None, held)?;
        create()
    };
    crate::thread::apart(as_payer)?
}
