//! A directory handle, beneath which paths are resolved with no symlink followed and no mount crossed.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, Stat, fstat, fsync, openat2, readlinkat, syncfs};
use rustix::io::Errno;

use super::{Kind, Stamp, content, path};
use crate::error::{Error, Result, if_present};
use crate::parser::open_through_parent;

const FLUSHED_ONE_BY_ONE: usize = 200;

#[derive(Debug)]
pub struct Tree {
    fd: OwnedFd,
    root: PathBuf,
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Tree {
    pub fn open(root: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = rustix::fs::open(root, flags, Mode::empty()).map_err(Error::at("open", root))?;
        Ok(Self::new(fd, root))
    }

    /// `root` names `fd` in messages.
    pub fn new(fd: OwnedFd, root: &Path) -> Self {
        let root = root.into();
        Self { fd, root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// For `map_err`.
    pub fn failed<E: Into<io::Error>>(
        &self,
        action: &'static str,
        at: &[u8],
    ) -> impl FnOnce(E) -> Error {
        move |cause| Error::at(action, &self.root.join(path::native(at)))(cause)
    }

    pub fn open_at(&self, at: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let at = if at.is_empty() { b"." } else { at };
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match openat2(&self.fd, at, flags, Mode::empty(), resolve) {
            Err(Errno::ACCESS) => open_through_parent(self.fd.as_raw_fd(), at, flags),
            opened => opened,
        }
    }

    pub fn dir(&self, at: &[u8]) -> rustix::io::Result<OwnedFd> {
        self.open_at(at, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// The directory that holds `at`, and the name in it.
    pub fn entry<'a>(&self, at: &'a [u8]) -> rustix::io::Result<(OwnedFd, &'a [u8])> {
        let (parent, name) = path::split(at);
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        Ok((self.open_at(parent, flags)?, name))
    }

    pub fn stat(&self, at: &[u8]) -> rustix::io::Result<Stat> {
        fstat(self.open_at(at, OFlags::PATH)?)
    }

    /// `None` if nothing is at that path, or something other than a directory lies on the way.
    pub fn stamp(&self, at: &[u8]) -> Result<Option<Stamp>> {
        match self.stat(at) {
            Ok(stat) => Ok(Some(Stamp::from(&stat))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(Errno::XDEV) => Ok(Some(Stamp::bare(Kind::Other))),
            Err(errno) => Err(self.failed("examine", at)(errno)),
        }
    }

    /// Opens a regular file for reading. Anything else is an error, and a FIFO does not block.
    pub fn file(&self, at: &[u8]) -> Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.open_at(at, flags).map_err(self.failed("open", at))?);
        match file.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(file),
            Ok(_) => Err(io::Error::new(
                io::ErrorKind::NotFound,
                "it is no longer a regular file",
            )),
            Err(cause) => Err(cause),
        }
        .map_err(self.failed("open", at))
    }

    /// The content of the regular file at `at`, if there is one. A longer one is an error.
    pub fn read(&self, at: &[u8], limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = if_present(self.file(at))? else {
            return Ok(None);
        };
        let bytes = content::read_whole(&file, limit);
        bytes.map(Some).map_err(self.failed("read", at))
    }

    /// The names in the directory at `at`, and none if there is no such directory.
    pub fn names(&self, at: &[u8]) -> Result<Vec<(Vec<u8>, Kind)>> {
        let entries = self.dir(at).and_then(list).map_err(self.failed("list", at));
        let entries = if_present(entries)?.unwrap_or_default().into_iter();
        Ok(entries.map(|(name, kind)| (name.into(), kind)).collect())
    }

    /// Returns once the entries at `paths`, which include their directories, are on the disk.
    pub fn flush(&self, paths: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let root = self.dir(b"").map_err(self.failed("flush", b""))?;
        // One call does for any number, but also waits for everyone else's writes.
        if paths.len() > FLUSHED_ONE_BY_ONE {
            return syncfs(root).map_err(self.failed("flush", b""));
        }
        for at in paths {
            let at = at.as_ref();
            match self.stamp(at)?.map(|stamp| stamp.kind) {
                Some(Kind::File | Kind::Directory) => {}
                _ => continue,
            }
            match self
                .open_at(at, OFlags::RDONLY | OFlags::NONBLOCK)
                .and_then(fsync)
            {
                // Another user's file is not one that was written here.
                Ok(()) | Err(Errno::ACCESS | Errno::INVAL) => {}
                Err(errno) => return Err(self.failed("flush", at)(errno)),
            }
        }
        fsync(root).map_err(self.failed("flush", b""))
    }

    pub fn link_target(&self, at: &[u8]) -> Result<Vec<u8>> {
        self.open_at(at, OFlags::PATH)
            .and_then(|link| readlinkat(link, c"", Vec::new()))
            .map(CString::into_bytes)
            .map_err(self.failed("read the link", at))
    }
}

/// The entries of a freshly opened directory.
pub fn list(dir: impl AsFd) -> rustix::io::Result<Vec<(CString, Kind)>> {
    agentrt_linux::tree::list(dir)
}
