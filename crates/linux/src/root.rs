//! Paths beneath a directory that stands for `/`, whose symlinks must never lead out of it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use pathrs::RootRef;
use pathrs::error::ErrorKind;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, mkdirat, openat, openat2, readlinkat};
use rustix::io::Errno;

use crate::fd::{file_type, proc_path};

const MAX_SYMLINKS: usize = 40;
const MAX_ENTRIES: usize = 10_000;
const MAX_FILE: u64 = 4 << 20;

pub struct Root(OwnedFd);

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Root {
    fn from(directory: OwnedFd) -> Self {
        Self(directory)
    }
}

impl Root {
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path.as_ref(), flags, Mode::empty())?))
    }

    /// What the process `pid` sees as `/`, with its mounts.
    pub fn of_process(pid: i32) -> io::Result<Self> {
        Self::open(format!("/proc/{pid}/root"))
    }

    /// Opens `path` as `O_PATH`, following its symlinks within this root.
    pub fn follow(&self, path: &Path) -> Result<OwnedFd, Errno> {
        if self.lacks(path) {
            return Err(Errno::NOENT);
        }
        let root = RootRef::from_fd(self.as_fd());
        root.resolve(path).map(OwnedFd::from).map_err(errno_of)
    }

    /// Whether `path` surely leads to nothing. Most lookups in an image do, and pathrs would spend eight
    /// more system calls on the message of each such error.
    pub fn lacks(&self, path: &Path) -> bool {
        self.open_in_root(path, OFlags::empty(), ResolveFlags::NO_MAGICLINKS)
            .err()
            == Some(Errno::NOENT)
    }

    /// Opens `path`, which has been [resolved](Self::resolve), as `O_PATH`. A symlink on the way is
    /// an error, and one at the end is opened itself. Such a path needs none of pathrs's care.
    pub fn handle(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.open_in_root(path, OFlags::NOFOLLOW, ResolveFlags::NO_SYMLINKS)
    }

    /// As [`Self::handle`], if the whole way lies on this root's own mount.
    pub fn handle_on_this_mount(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        self.open_in_root(path, OFlags::NOFOLLOW, resolve)
    }

    /// As [`Self::follow`], if the whole way lies on this root's own mount. pathrs has no such flag.
    pub fn follow_on_this_mount(&self, path: &Path) -> Result<OwnedFd, Errno> {
        self.open_in_root(path, OFlags::empty(), ResolveFlags::NO_XDEV)
    }

    fn open_in_root(
        &self,
        path: &Path,
        flags: OFlags,
        resolve: ResolveFlags,
    ) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        openat2(
            self,
            path,
            flags,
            Mode::empty(),
            resolve | ResolveFlags::IN_ROOT,
        )
    }

    /// `path` with every symlink followed. Its end need not exist. That is why pathrs cannot do this:
    /// it gives a descriptor and no path, and mounts are planned before their places are made.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, Errno> {
        let mut resolved = PathBuf::from("/");
        let mut left = names(path);
        let mut links = 0;
        while let Some(name) = left.pop() {
            if name == ".." {
                resolved.pop();
                continue;
            }
            resolved.push(name);
            let entry = match self.handle(&resolved) {
                Err(Errno::NOENT) => continue,
                entry => entry?,
            };
            if file_type(&entry)? == FileType::Symlink {
                links += 1;
                if links > MAX_SYMLINKS {
                    return Err(Errno::LOOP);
                }
                let target = PathBuf::from(OsString::from_vec(
                    readlinkat(&entry, c"", Vec::new())?.into_bytes(),
                ));
                resolved.pop();
                if target.is_absolute() {
                    resolved = "/".into();
                }
                left.extend(names(&target));
            }
        }
        Ok(resolved)
    }

    /// Opens the resolved `path`, first making it and its parents where they are missing. `made`
    /// sees each new file and directory, as its parent and its name.
    pub fn make(
        &self,
        path: &Path,
        is_directory: bool,
        made: &mut impl FnMut(BorrowedFd<'_>, &OsStr) -> Result<(), Errno>,
    ) -> Result<OwnedFd, Errno> {
        let (Err(Errno::NOENT), Some(parent), Some(name)) =
            (self.handle(path), path.parent(), path.file_name())
        else {
            return self.handle(path);
        };
        let parent = self.make(parent, true, made)?;
        if is_directory {
            mkdirat(&parent, name, Mode::from_raw_mode(0o755))?;
        } else {
            openat(
                &parent,
                name,
                OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                Mode::from_raw_mode(0o644),
            )?;
        }
        made(parent.as_fd(), name)?;
        self.handle(path)
    }

    /// The paths of a directory's entries, in order. Anything else has none.
    pub fn entries(&self, directory: &Path) -> Vec<PathBuf> {
        let Ok(handle) = self.follow(directory) else {
            return Vec::new();
        };
        let listed = std::fs::read_dir(proc_path(&handle)).into_iter().flatten();
        let mut paths: Vec<_> = listed
            .flatten()
            .take(MAX_ENTRIES)
            .map(|entry| directory.join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    /// The bytes of a small regular file.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        // Opening a device or a FIFO can do things, so look first.
        let handle = self.follow(path).ok()?;
        let status = rustix::fs::fstat(&handle).ok()?;
        if FileType::from_raw_mode(status.st_mode) != FileType::RegularFile {
            return None;
        }
        let mut bytes = Vec::with_capacity((status.st_size as u64).min(MAX_FILE) as usize);
        let file = File::open(proc_path(&handle)).ok()?;
        file.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }
}

fn errno_of(error: pathrs::error::Error) -> Errno {
    match error.kind() {
        ErrorKind::OsError(Some(errno)) => Errno::from_raw_os_error(errno),
        _ => Errno::INVAL,
    }
}

/// The last first.
fn names(path: &Path) -> Vec<OsString> {
    let steps = path
        .components()
        .filter(|it| matches!(it, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|step| step.as_os_str().into()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_leads_out() {
        let outer = tempfile::tempdir().unwrap();
        let top = outer.path().join("top");
        fs::create_dir(&top).unwrap();
        fs::write(outer.path().join("file"), "outside").unwrap();
        fs::write(top.join("file"), "inside").unwrap();
        symlink("../file", top.join("up")).unwrap();
        symlink("/later/../../new", top.join("dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        assert_eq!(fs::read(top.join("up")).unwrap(), b"outside");

        let root = Root::open(&top).unwrap();
        assert_eq!(root.read("/up".as_ref()).unwrap(), b"inside");
        assert_eq!(root.resolve("/dangling/x".as_ref()), Ok("/new/x".into()));
        assert_eq!(root.resolve("/loop".as_ref()), Err(Errno::LOOP));
        assert_eq!(root.handle("/up/x".as_ref()).err(), Some(Errno::LOOP));
    }
}
