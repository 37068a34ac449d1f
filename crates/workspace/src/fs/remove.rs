//! Deleting a tree that a workload made.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, chmod, openat, unlinkat};

use super::{Kind, list, path, proc_path};
use crate::error::{Error, Result};

/// Removes `root`, which nothing else is changing, if it is there. Unlike
/// `fs::remove_dir_all` this copes with any depth, and with the caller's own directories of mode 000.
pub fn remove_tree(root: &Path) -> Result<()> {
    let result = (|| {
        if !fs::symlink_metadata(root)?.is_dir() {
            return fs::remove_file(root);
        }
        empty(enter(CWD, &CString::new(path::bytes(root))?)?)?;
        fs::remove_dir(root)
    })();
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(Error::at("remove", root)),
    }
}

fn enter(parent: impl AsFd, name: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dir = openat(parent, name, flags | OFlags::PATH, Mode::empty())?;
    // If this fails and it mattered, the next call says so.
    let _ = chmod(proc_path(&dir), Mode::RWXU);
    Ok(openat(dir, c".", flags, Mode::empty())?)
}

/// Holds one descriptor whatever the depth, and climbs back through `..`.
fn empty(mut dir: OwnedFd) -> io::Result<()> {
    let mut above = Vec::new();
    let mut pending = remove_files(&dir)?;
    loop {
        if let Some(name) = pending.pop() {
            dir = enter(&dir, &name)?;
            above.push((name, pending));
            pending = remove_files(&dir)?;
        } else if let Some((name, siblings)) = above.pop() {
            dir = openat(&dir, c"..", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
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
    for (name, kind) in list(dir)? {
        if kind == Kind::Directory {
            subdirectories.push(name);
        } else {
            unlinkat(dir, &name, AtFlags::empty())?;
        }
    }
    Ok(subdirectories)
}
