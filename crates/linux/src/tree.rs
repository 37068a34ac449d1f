//! Walking and removing a directory tree that a hostile program has shaped.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, RawDir, ResolveFlags, Stat, chmod, openat, openat2,
    statat, unlinkat,
};
use rustix::io::Errno;

use crate::fd::proc_path;
use crate::unless_gone;

/// Each level holds a descriptor. A path of `PATH_MAX` bytes cannot go deeper.
const MAX_DEPTH: usize = 2048;

/// Calls `visit` with the directory, the name and the status of everything beneath `top`, which
/// may be open as `O_PATH`. It follows no symlink, enters no mount, and passes over what vanishes.
/// A tree that is too deep gives `ELOOP`.
pub fn walk(
    top: BorrowedFd<'_>,
    mut visit: impl FnMut(BorrowedFd<'_>, &CStr, &Stat) -> io::Result<()>,
) -> io::Result<()> {
    walk_with_depth(top, |directory, name, status, _| {
        visit(directory, name, status)
    })
}

/// As [`walk`], and `visit` also gets the depth, which is 1 for the entries of `top`.
pub fn walk_with_depth(
    top: BorrowedFd<'_>,
    visit: impl FnMut(BorrowedFd<'_>, &CStr, &Stat, usize) -> io::Result<()>,
) -> io::Result<()> {
    walk_down_to(top, usize::MAX, visit)
}

/// As [`walk_with_depth`], and leaves out what lies below the depth `deepest`.
pub fn walk_down_to(
    top: BorrowedFd<'_>,
    deepest: usize,
    mut visit: impl FnMut(BorrowedFd<'_>, &CStr, &Stat, usize) -> io::Result<()>,
) -> io::Result<()> {
    let mut levels = vec![open(top, c".")?];
    while let depth = levels.len()
        && let Some(level) = levels.last_mut()
    {
        let entry = match level.read() {
            None | Some(Err(Errno::NOENT)) => {
                levels.pop();
                continue;
            }
            Some(entry) => entry?,
        };
        let directory = level.fd()?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let status = match statat(directory, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            status => status?,
        };
        visit(directory.as_fd(), name, &status, depth)?;
        if FileType::from_raw_mode(status.st_mode) == FileType::Directory && depth < deepest {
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

/// The entries of a freshly opened directory, without `.` and `..`.
pub fn list<Kind: From<FileType>>(dir: impl AsFd) -> rustix::io::Result<Vec<(CString, Kind)>> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut reader = RawDir::new(&dir, &mut buffer);
    let mut entries = Vec::new();
    while let Some(entry) = reader.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => match statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => FileType::from_raw_mode(stat?.st_mode),
            },
            kind => kind,
        };
        entries.push((name.into(), kind.into()));
    }
    Ok(entries)
}

/// Removes what is at `path`, if anything, while nothing else changes it. Unlike `fs::remove_dir_all`,
/// this copes with any depth and with the caller's own directories of mode 000, and enters no mount
/// beneath `path`.
pub fn remove(path: &Path) -> io::Result<()> {
    let remove = || {
        if !fs::symlink_metadata(path)?.is_dir() {
            return fs::remove_file(path);
        }
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        empty(enter(rustix::fs::open(path, flags, Mode::empty())?)?)?;
        fs::remove_dir(path)
    };
    unless_gone(remove())
}

/// Reopens for listing the directory that is open as `O_PATH`.
fn enter(dir: OwnedFd) -> io::Result<OwnedFd> {
    // If this fails and it mattered, the next call says so.
    let _ = chmod(proc_path(&dir), Mode::RWXU);
    Ok(openat(
        dir,
        c".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

/// Holds one descriptor whatever the depth, and climbs back through `..`.
fn empty(mut dir: OwnedFd) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let mut above = Vec::new();
    let mut pending = remove_files(&dir)?;
    loop {
        if let Some(name) = pending.pop() {
            dir = enter(openat2(&dir, &name, flags, Mode::empty(), resolve)?)?;
            above.push((name, pending));
            pending = remove_files(&dir)?;
        } else if let Some((name, siblings)) = above.pop() {
            dir = openat(&dir, c"..", flags, Mode::empty())?;
            unlinkat(&dir, &name, AtFlags::REMOVEDIR)?;
            pending = siblings;
        } else {
            return Ok(());
        }
    }
}

/// Returns the subdirectories.
fn remove_files(dir: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut subdirectories = Vec::new();
    for (name, kind) in list::<FileType>(dir)? {
        if kind == FileType::Directory {
            subdirectories.push(name);
            continue;
        }
        match unlinkat(dir, &name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(subdirectories)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_goes_and_what_its_links_lead_to_stays() {
        let outer = tempfile::tempdir().unwrap();
        let top = outer.path().join("top");
        let kept = outer.path().join("kept");
        fs::create_dir(&top).unwrap();
        fs::write(&kept, "").unwrap();
        let mut dir = crate::fd::open_path(&top).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&dir, "d", Mode::RWXU).unwrap();
            dir = openat(&dir, "d", OFlags::PATH, Mode::empty()).unwrap();
        }
        rustix::fs::symlinkat(outer.path(), &dir, "link").unwrap();

        remove(&top).unwrap();
        assert!(!top.exists() && kept.exists());
        remove(&top).unwrap();
    }
}
