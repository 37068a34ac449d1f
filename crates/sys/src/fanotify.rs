//! The one thing that `nix` leaves unsafe about fanotify.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};

use nix::sys::fanotify::Fanotify;

/// Takes over a group that another process has made. `None` if `fd` is anything else: `nix` believes
/// what it reads from a group, and closes the descriptors that this names.
pub fn adopt(fd: OwnedFd) -> Option<Fanotify> {
    let number = std::os::fd::AsRawFd::as_raw_fd(&fd);
    let kind = std::fs::read_link(format!("/proc/self/fd/{number}")).ok()?;
    // SAFETY: the descriptor is ours to give away, and is a fanotify group.
    (kind.as_os_str() == "anon_inode:[fanotify]")
        .then(|| unsafe { Fanotify::from_raw_fd(fd.into_raw_fd()) })
}
