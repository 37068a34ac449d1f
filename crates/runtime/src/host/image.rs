//! Paths inside an image, whose symlinks must never lead out of it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat, openat2, readlinkat,
};
use rustix::io::Errno;

const MAX_SYMLINKS: usize = 40;
const MAX_ENTRIES: usize = 10_000;
const MAX_FILE: u64 = 4 << 20;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);

/// A directory that stands for `/`.
pub(crate) struct Root(pub OwnedFd);

impl Root {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?))
    }

    /// Opens `path`, which has been [resolved](Self::resolve), as `O_PATH`. A symlink on the way is
    /// an error, and one at the end is opened itself.
    pub fn handle(&self, path: &Path) -> Result<OwnedFd, Errno> {
        openat2(
            &self.0,
            path,
            HANDLE,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
        )
    }

    /// `path` with every symlink followed. Its end need not exist.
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
            if kind(&entry)? == FileType::Symlink {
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
    /// sees each new directory, as its parent and its name.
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
            made(parent.as_fd(), name)?;
        } else {
            openat(
                &parent,
                name,
                OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                Mode::from_raw_mode(0o644),
            )?;
        }
        self.handle(path)
    }

    /// The paths of a directory's entries, in order. Anything else has none.
    pub fn entries(&self, directory: &Path) -> Vec<PathBuf> {
        let handle = self
            .resolve(directory)
            .and_then(|it| self.handle(it.as_ref()));
        let listed = handle
            .iter()
            .filter_map(|it| std::fs::read_dir(agentrt_sys::fd::proc_path(it)).ok());
        let names = listed.flatten().flatten().take(MAX_ENTRIES);
        let mut paths: Vec<_> = names
            .map(|entry| directory.join(entry.file_name()))
            .collect();
        paths.sort();
        paths
    }

    /// The bytes of a small regular file.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        // Opening a device or a FIFO can do things, so look first.
        let handle = self.handle(&self.resolve(path).ok()?).ok()?;
        kind(&handle)
            .ok()
            .filter(|kind| *kind == FileType::RegularFile)?;
        let mut bytes = Vec::new();
        File::open(agentrt_sys::fd::proc_path(&handle))
            .ok()?
            .take(MAX_FILE)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    }
}

pub(crate) fn kind(file: impl AsFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}

/// The last first.
fn names(path: &Path) -> Vec<OsString> {
    let steps = path
        .components()
        .filter(|it| matches!(it, Component::Normal(_) | Component::ParentDir));
    steps.rev().map(|step| step.as_os_str().into()).collect()
}
