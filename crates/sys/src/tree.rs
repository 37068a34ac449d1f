//! Walks a hostile directory tree by descriptor.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, openat2, statat};
use rustix::io::Errno;

/// Each level holds a descriptor. A path of `PATH_MAX` bytes cannot go deeper.
const MAX_DEPTH: usize = 2048;

/// Calls `visit` with the directory, the name and the status of everything beneath `top`, which
/// may be open as `O_PATH`. It follows no symlink, enters no mount, and passes over what vanishes.
/// A tree that is too deep gives `ELOOP`.
pub fn walk(
    top: BorrowedFd<'_>,
    mut visit: impl FnMut(BorrowedFd<'_>, &CStr, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    let mut levels = vec![open(top, c".")?];
    while let Some(level) = levels.last_mut() {
        let entry = match level.read() {
            None | Some(Err(Errno::NOENT)) => {
                levels.pop();
                continue;
            }
            Some(entry) => entry?,
        };
        let (directory, name) = (level.fd()?, entry.file_name());
        if name == c"." || name == c".." {
            continue;
        }
        let status = match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            status => status?,
        };
        visit(directory.as_fd(), name, &status)?;
        if FileType::from_raw_mode(status.st_mode) == FileType::Directory {
            match open(directory, name) {
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => {}
                Ok(_) if levels.len() >= MAX_DEPTH => return Err(Errno::LOOP.into()),
                opened => levels.push(opened?),
            }
        }
    }
    Ok(())
}

fn open(parent: BorrowedFd<'_>, name: &CStr) -> Result<Dir, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    Dir::new(openat2(parent, name, flags, Mode::empty(), resolve)?)
}
