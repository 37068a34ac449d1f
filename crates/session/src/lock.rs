//! Open-file-description locks. Like `flock`, they follow a descriptor into other processes.
//! Unlike it, they can be tested without being taken, so a listing never gets in a start's way.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// Held until this, and every copy of its descriptor, is closed.
#[derive(Debug)]
pub struct Lock(File);

/// What a lock is about. Each is one byte of the lock file.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Container,
    Log,
}

fn request(kind: libc::c_int, subject: Subject) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: subject as libc::off_t,
        l_len: 1,
        l_pid: 0,
    }
}

impl Lock {
    /// `None` if another's lock is in the way.
    pub(crate) fn take(file: File, subject: Subject, exclusive: bool) -> io::Result<Option<Self>> {
        let kind = if exclusive {
            libc::F_WRLCK
        } else {
            libc::F_RDLCK
        };
        match fcntl(
            file.as_raw_fd(),
            FcntlArg::F_OFD_SETLK(&request(kind, subject)),
        ) {
            Ok(_) => Ok(Some(Self(file))),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(crate) fn is_shared(file: &File, subject: Subject) -> bool {
        held_as(file, subject) == Some(libc::F_RDLCK)
    }

    pub(crate) fn is_exclusive(file: &File, subject: Subject) -> bool {
        held_as(file, subject) == Some(libc::F_WRLCK)
    }
}

fn held_as(file: &File, subject: Subject) -> Option<libc::c_int> {
    let mut found = request(libc::F_WRLCK, subject);
    fcntl(file.as_raw_fd(), FcntlArg::F_OFD_GETLK(&mut found)).ok()?;
    Some(found.l_type.into())
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
