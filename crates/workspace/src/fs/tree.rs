//! A directory handle, beneath which paths are resolved with no symlink followed and no mount crossed.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    CWD, Mode, OFlags, ResolveFlags, Stat, fstat, fsync, openat2, readlinkat, syncfs,
};
use rustix::io::Errno;

use super::{Kind, Stamp, content, path};
use crate::error::{Error, Result, if_present};
use crate::git::worktree::{self, DOT_GIT, Worktree};
use crate::parser::open_through_parent;

const FLUSHED_ONE_BY_ONE: usize = 200;

#[derive(Debug)]
pub struct Tree {
    fd: OwnedFd,
    root: PathBuf,
    graft: Option<Box<Graft>>,
}

/// The two parts of a linked worktree's repository, which together stand at its `.git`.
#[derive(Debug)]
pub struct Graft {
    pub own: Tree,
    pub shared: Tree,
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
        let graft = None;
        Self { fd, root, graft }
    }

    /// Opens a path that was canonical when it was recorded, so that a link on it now leads somewhere else.
    /// `None` if no directory is there any more.
    pub fn reopen(root: &Path) -> Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        match openat2(CWD, root, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(fd) => Ok(Some(Self::new(fd, root))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(errno) => Err(Error::at("open", root)(errno)),
        }
    }

    /// This tree, with the repository of `worktree` in the place of its `.git` file, if that still exists.
    pub fn grafted(mut self, worktree: &Worktree) -> Result<Self> {
        let parts = Self::reopen(&worktree.own)?.zip(Self::reopen(&worktree.shared)?);
        self.graft = parts.map(|(own, shared)| Box::new(Graft { own, shared }));
        Ok(self)
    }

    pub fn graft(&self) -> Option<&Graft> {
        self.graft.as_deref()
    }

    pub fn is_grafted_at(&self, at: &[u8]) -> bool {
        self.graft.is_some() && path::below(at, DOT_GIT).is_some()
    }

    /// The tree that really has `at`, and the path there.
    fn route<'a>(&self, at: &'a [u8]) -> (&Self, &'a [u8]) {
        match self
            .graft()
            .and_then(|graft| Some((graft, path::below(at, DOT_GIT)?)))
        {
            Some((graft, inner)) if worktree::is_shared(inner) => (&graft.shared, inner),
            Some((graft, inner)) => (&graft.own, inner),
            None => (self, at),
        }
    }

    /// Whether one directory of the host has both entries.
    pub fn are_siblings(&self, one: &[u8], other: &[u8]) -> bool {
        path::parent(one) == path::parent(other)
            && std::ptr::eq(self.route(one).0, self.route(other).0)
    }

    pub fn on_the_host(&self, at: &[u8]) -> PathBuf {
        let (tree, at) = self.route(at);
        tree.root.join(path::native(at))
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
        move |cause| Error::at(action, &self.on_the_host(at))(cause)
    }

    pub fn open_at(&self, at: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let (tree, inner) = self.route(at);
        match tree.open_own(inner, flags) {
            Err(Errno::ACCESS) => open_through_parent(self.fd.as_raw_fd(), at, flags),
            opened => opened,
        }
    }

    fn open_own(&self, at: &[u8], flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let at = if at.is_empty() { b"." } else { at };
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat2(&self.fd, at, flags, Mode::empty(), resolve)
    }

    pub fn dir(&self, at: &[u8]) -> rustix::io::Result<OwnedFd> {
        self.open_at(at, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// The directory that holds `at`, and the name in it.
    pub fn entry<'a>(&self, at: &'a [u8]) -> rustix::io::Result<(OwnedFd, &'a [u8])> {
        let (tree, inner) = self.route(at);
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        match inner {
            // What stands for `.git` is no entry of the worktree's.
            b"" if !at.is_empty() => Err(Errno::ACCESS),
            _ => Ok((tree.open_at(path::parent(inner), flags)?, path::name(at))),
        }
    }

    /// The directories above `at` that are missing, the outermost first, and the tree that lacks them.
    pub fn missing_above<'a>(&self, at: &'a [u8]) -> Result<(&Self, Vec<&'a [u8]>)> {
        let (tree, inner) = self.route(at);
        let mut missing = Vec::new();
        for dir in path::lineage(path::parent(inner)) {
            if tree.stamp(dir)?.is_none() {
                missing.insert(0, dir);
            }
        }
        Ok((tree, missing))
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
        let entries = self.listing(at).map(|(_, names)| names);
        let entries = entries.map_err(self.failed("list", at));
        let entries = if_present(entries)?.unwrap_or_default().into_iter();
        Ok(entries.map(|(name, kind)| (name.into(), kind)).collect())
    }

    /// The directory at `at`, and its entries. Where it is grafted, some of them lie in another.
    pub fn listing(&self, at: &[u8]) -> rustix::io::Result<(OwnedFd, Vec<(CString, Kind)>)> {
        let dir = self.dir(at)?;
        let mut names = list(&dir)?;
        match (self.graft(), path::below(at, DOT_GIT)) {
            (Some(_), _) if at.is_empty() => {
                let dot_git = names.iter_mut().filter(|it| it.0.as_bytes() == DOT_GIT);
                dot_git.for_each(|(_, kind)| *kind = Kind::Directory);
            }
            (Some(graft), Some(inner)) if worktree::is_shared(inner) => {
                let is_shared =
                    |name: &CString| worktree::is_shared(&path::join(inner, name.as_bytes()));
                let own = match graft.own.dir(inner).and_then(list) {
                    Err(Errno::NOENT) => Vec::new(),
                    own => own?,
                };
                names.retain(|(name, _)| is_shared(name));
                names.extend(own.into_iter().filter(|(name, _)| !is_shared(name)));
            }
            _ => {}
        }
        Ok((dir, names))
    }

    /// Returns once the entries at `paths`, which include their directories, are on the disk.
    pub fn flush(&self, paths: impl ExactSizeIterator<Item: AsRef<[u8]>>) -> Result<()> {
        let root = self.dir(b"").map_err(self.failed("flush", b""))?;
        // The paths name only one of the two directories that a grafted one stands for.
        if let Some(graft) = self.graft() {
            let shared = graft.shared.dir(b"").and_then(syncfs);
            shared.map_err(self.failed("flush", DOT_GIT))?;
        }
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
