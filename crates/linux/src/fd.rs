//! Open descriptors: naming them, and waiting on them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static LIMIT_BEFORE: OnceLock<Rlimit> = OnceLock::new();

/// Lets this process open as many files as its hard limit allows.
pub fn raise_limit() -> io::Result<()> {
    let mut limit = *LIMIT_BEFORE.get_or_init(|| getrlimit(Resource::Nofile));
    limit.current = limit.maximum;
    Ok(setrlimit(Resource::Nofile, limit)?)
}

/// What [`raise_limit`] has replaced, if it was called. A program that uses `select` relies on a low one.
pub fn limit_before_raising() -> Option<Rlimit> {
    LIMIT_BEFORE.get().copied()
}

/// The `/proc` path that reopens `fd`, for calls that take no descriptor.
pub fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens `path` with `O_PATH`, which needs no right to the file and has no effect on it.
pub fn open_path(path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

pub fn file_type(fd: impl AsFd) -> rustix::io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode))
}

/// Whether it comes from `pipe`, and so is no file of the host's.
pub fn is_unnamed_pipe(fd: impl AsFd) -> bool {
    const PIPEFS_MAGIC: rustix::fs::FsWord = 0x5049_5045;
    rustix::fs::fstatfs(fd).is_ok_and(|it| it.f_type == PIPEFS_MAGIC)
}

/// Waits until `fd` can be read, which for a pidfd means that its process has ended, or until
/// `deadline`. Returns whether it can.
pub fn wait_readable(fd: impl AsFd, deadline: Option<Instant>) -> bool {
    let mut fds = [PollFd::new(&fd, PollFlags::IN)];
    wait(&mut fds, deadline).is_ok() && !fds[0].revents().is_empty()
}

/// As [`wait_readable`], without waiting.
pub fn is_readable(fd: impl AsFd) -> bool {
    wait_readable(fd, Some(Instant::now()))
}

/// `poll`, which a signal neither ends nor prolongs.
pub fn wait(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<usize> {
    let time_left = || {
        deadline?
            .saturating_duration_since(Instant::now())
            .try_into()
            .ok()
    };
    Ok(rustix::io::retry_on_intr(|| {
        poll(fds, time_left().as_ref())
    })?)
}
