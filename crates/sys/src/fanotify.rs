//! A fanotify group that is asked before a file is opened to be run.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::check;

#[derive(Debug)]
pub struct ExecGroup(OwnedFd);

/// A thread in `execve` that waits for [`ExecGroup::answer`]. Only a fatal signal ends its wait.
#[derive(Debug)]
pub struct Opening {
    /// As the reader's pid namespace numbers it.
    pub thread: u32,
    file: OwnedFd,
}

impl AsFd for Opening {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl ExecGroup {
    /// Needs `CAP_SYS_ADMIN` on the machine, not just in a user namespace.
    pub fn create() -> io::Result<Self> {
        let flags = libc::FAN_CLASS_CONTENT
            | libc::FAN_CLOEXEC
            | libc::FAN_REPORT_TID
            | libc::FAN_UNLIMITED_QUEUE;
        let open_flags = (libc::O_RDONLY | libc::O_CLOEXEC | libc::O_LARGEFILE) as u32;
        // SAFETY: the call takes no pointer. What it returns is a new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(check(libc::fanotify_init(
                flags, open_flags,
            ))?)))
        }
    }

    /// Covers the mount that the open `place` is on.
    pub fn cover(&self, place: BorrowedFd<'_>) -> io::Result<()> {
        let path = CString::new(
            crate::fd::proc_path(&place)
                .into_os_string()
                .into_encoded_bytes(),
        )?;
        let (group, flags) = (
            self.0.as_raw_fd(),
            libc::FAN_MARK_ADD | libc::FAN_MARK_MOUNT,
        );
        // SAFETY: the path is a C string that outlives the call.
        check(unsafe {
            libc::fanotify_mark(
                group,
                flags,
                libc::FAN_OPEN_EXEC_PERM,
                libc::AT_FDCWD,
                path.as_ptr(),
            )
        })
        .map(drop)
    }

    /// Stops asking about the open `file`, until it is written to or leaves the kernel's cache.
    pub fn pass_over(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        let flags = libc::FAN_MARK_ADD | libc::FAN_MARK_IGNORED_MASK | libc::FAN_MARK_EVICTABLE;
        let (group, file) = (self.0.as_raw_fd(), file.as_raw_fd());
        // SAFETY: the path is null, which names `file` itself.
        check(unsafe {
            libc::fanotify_mark(
                group,
                flags,
                libc::FAN_OPEN_EXEC_PERM,
                file,
                std::ptr::null(),
            )
        })
        .map(drop)
    }

    /// Waits for the next one.
    pub fn receive(&self) -> io::Result<Opening> {
        // SAFETY: the structure is plain integers.
        let mut event: libc::fanotify_event_metadata = unsafe { std::mem::zeroed() };
        // SAFETY: the length is that of `event`. The kernel writes a whole event or fails, and
        // without a queue limit each has a new descriptor.
        unsafe {
            check(libc::read(
                self.0.as_raw_fd(),
                (&raw mut event).cast(),
                size_of_val(&event),
            ) as i64)?;
            check(event.fd)?;
            Ok(Opening {
                thread: event.pid as u32,
                file: OwnedFd::from_raw_fd(event.fd),
            })
        }
    }

    /// Lets the thread go on. `ENOENT` means that it has been killed.
    pub fn answer(&self, opening: &Opening) -> io::Result<()> {
        let answer = [
            opening.file.as_raw_fd().to_ne_bytes(),
            libc::FAN_ALLOW.to_ne_bytes(),
        ];
        Ok(rustix::io::write(&self.0, answer.as_flattened()).map(drop)?)
    }
}

impl AsFd for ExecGroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for ExecGroup {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}
