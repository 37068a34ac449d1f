//! What recent kernels tell of a process through descriptors, at a fraction of the cost of /proc.

use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

/// The first version of `struct pidfd_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    mask: u64,
    cgroup: u64,
    thread: i32,
    process: i32,
    parent: i32,
    credentials: [u32; 8],
    exit_code: i32,
}

fn info(pidfd: BorrowedFd<'_>, mask: u64) -> Option<Info> {
    const PIDFD_GET_INFO: libc::Ioctl = libc::_IOWR::<Info>(0xff, 11);
    let mut info = Info {
        mask,
        ..Info::default()
    };
    // SAFETY: the request's number tells the kernel how long `info` is.
    check(unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, &raw mut info) }).ok()?;
    (info.mask & mask == mask).then_some(info)
}

/// The process that a thread belongs to, and that one's parent. Linux tells it from 6.13 on.
pub fn process_and_parent(pidfd: BorrowedFd<'_>) -> Option<(i32, i32)> {
    const PIDFD_INFO_PID: u64 = 1;
    info(pidfd, PIDFD_INFO_PID).map(|info| (info.process, info.parent))
}

/// The wait status of a process that its parent has reaped. Linux tells it from 6.15 on.
pub fn reaped_status(pidfd: BorrowedFd<'_>) -> Option<i32> {
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    info(pidfd, PIDFD_INFO_EXIT).map(|info| info.exit_code)
}

/// The number that the pid `namespace` has for the process of our `thread`. Linux tells it from 6.11 on.
pub fn number_in(namespace: BorrowedFd<'_>, thread: i32) -> Option<u32> {
    const NS_GET_TGID_IN_PIDNS: libc::Ioctl = libc::_IOR::<libc::c_int>(0xb7, 9);
    let thread = thread as libc::c_ulong;
    // SAFETY: despite its number, the request takes a value and writes no memory.
    let number = unsafe { libc::ioctl(namespace.as_raw_fd(), NS_GET_TGID_IN_PIDNS, thread) };
    number.try_into().ok()
}
