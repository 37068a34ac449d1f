//! Making namespaces.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
pub use rustix::thread::UnshareFlags;

use crate::check;

/// Moves the calling thread into new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could invalidate another thread's descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// The flag that would make a namespace of this one's kind. It fails for any other file.
pub fn kind_of(namespace: BorrowedFd<'_>) -> io::Result<UnshareFlags> {
    // SAFETY: the request takes no argument.
    let flag = check(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_NSTYPE) })?;
    Ok(UnshareFlags::from_bits_retain(flag.unsigned_abs()))
}

/// Makes a user namespace with no process in it. The maps are in the form of `/proc/PID/uid_map`:
/// lines of `INSIDE OUTSIDE COUNT`.
pub fn user_namespace(uid_map: &str, gid_map: &str) -> io::Result<OwnedFd> {
    extern "C" fn sleep(parent: *mut libc::c_void) -> libc::c_int {
        // SAFETY: raw calls without pointers. None of them returns an error, so none writes the
        // `errno` that this process shares with its parent.
        unsafe {
            libc::syscall(libc::SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            if libc::syscall(libc::SYS_getppid) == parent as libc::c_long {
                libc::syscall(libc::SYS_ppoll, 0, 0, 0, 0, 0);
            }
        }
        0
    }

    // A namespace needs a member while its maps are written. Sharing our memory spares the copy
    // of the page tables, which is most of the cost of a fork.
    let mut stack = vec![0u128; 1024];
    let flags = libc::CLONE_NEWUSER | libc::CLONE_VM | libc::CLONE_FILES | libc::SIGCHLD;
    let parent = std::process::id() as usize as *mut libc::c_void;
    let top = stack.as_mut_ptr_range().end.cast();
    // SAFETY: the child touches only `stack`, which is freed after the child has been reaped.
    let pid = check(unsafe { libc::clone(sleep, top, flags, parent) })?;
    let namespace = (|| {
        fs::write(format!("/proc/{pid}/uid_map"), uid_map)?;
        fs::write(format!("/proc/{pid}/gid_map"), gid_map)?;
        File::open(format!("/proc/{pid}/ns/user"))
    })();
    if let Some(child) = Pid::from_raw(pid) {
        // These fail only if the child has gone already.
        let _ = kill_process(child, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    }
    drop(stack);
    Ok(namespace?.into())
}
