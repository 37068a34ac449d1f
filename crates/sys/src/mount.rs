//! `mount_setattr`, which `rustix` lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::mount::MountAttrFlags;

use crate::check;

/// Sets `flags` on the mount whose root is `mount`, and on every mount beneath it if `recursive`.
pub fn restrict(mount: BorrowedFd<'_>, flags: MountAttrFlags, recursive: bool) -> io::Result<()> {
    setattr(mount, recursive, flags.bits().into(), 0)
}

/// Shows the detached `mount` through the id mapping of the user namespace `mapping`: a file whose
/// stored owner is an *inside* id of that namespace appears to belong to the *outside* id.
pub fn idmap(mount: BorrowedFd<'_>, mapping: BorrowedFd<'_>) -> io::Result<()> {
    let namespace = mapping.as_raw_fd() as u64;
    setattr(mount, false, libc::MOUNT_ATTR_IDMAP, namespace)
}

fn setattr(mount: BorrowedFd<'_>, recursive: bool, set: u64, userns_fd: u64) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set,
        attr_clr: 0,
        propagation: 0,
        userns_fd,
    };
    let depth = if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and the size is that of the structure, which outlives the call.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | depth,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}
