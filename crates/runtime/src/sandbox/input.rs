//! Feeds our standard input to the command, and leaves to the next reader what the command did not read.
//!
//! A script's `while read` loop shares its input with each command in it. So bytes are first only looked
//! at, and are taken once the command has taken them.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionread};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};
use rustix::stdio::stdin;
use rustix::termios::{LocalModes, isatty, tcgetattr, tcgetpgrp};

/// The smallest pipe. It has room again only when it is empty, which is how we learn of that.
const PAGE: usize = 4096;
/// A command that has read this much is taken to want all, and gets it in larger pieces.
const CAREFUL_BYTES: usize = 1 << 20;
const PIECE: usize = 64 << 10;
/// How often to look whether the terminal has become ours. No signal says so.
pub(super) const GLANCE: Duration = Duration::from_millis(100);

/// Whether we are the terminal's foreground job, or it does no job control for us.
pub(super) fn is_in_foreground() -> bool {
    tcgetpgrp(stdin())
        .ok()
        .is_none_or(|group| group == rustix::process::getpgrp())
}

/// `to` is a pipe, or a terminal's master. The thread that is returned, if any, ends soon after `init`,
/// and must be waited for.
pub(super) fn feed(to: OwnedFd, init: OwnedFd) -> Option<JoinHandle<io::Result<()>>> {
    let kind = fstat(stdin()).map_or(FileType::Unknown, |it| FileType::from_raw_mode(it.st_mode));
    let can_peek = matches!(
        kind,
        FileType::RegularFile | FileType::Fifo | FileType::Socket
    );
    let feeder = Feeder {
        to: to.into(),
        init,
    };
    let thread = spawn(move || match can_peek && !feeder.lend(kind)? {
        true => Ok(()),
        false => feeder.copy(),
    });
    can_peek.then_some(thread)
}

struct Feeder {
    to: File,
    init: OwnedFd,
}

impl Feeder {
    /// Whether `fd` became ready while the sandbox still ran.
    fn wait(&self, fd: BorrowedFd<'_>, events: PollFlags) -> io::Result<bool> {
        let mut fds = [
            PollFd::from_borrowed_fd(fd, events),
            PollFd::new(&self.init, PollFlags::IN),
        ];
        agentrt_linux::fd::wait(&mut fds, None)?;
        Ok(fds[1].revents().is_empty())
    }

    /// Returns whether there may be more to copy.
    fn lend(&self, kind: FileType) -> io::Result<bool> {
        fcntl_setpipe_size(&self.to, PAGE)?;
        let mut buffer = vec![0; PIECE];
        let mut total = 0;
        while total < CAREFUL_BYTES {
            if !self.wait(stdin(), PollFlags::IN)? {
                return Ok(false);
            }
            let lent = match self.show(kind, &mut buffer[..PAGE]) {
                Ok(0) => return Ok(false),
                Err(Errno::AGAIN) => continue,
                lent => lent?,
            };
            self.wait(self.to.as_fd(), PollFlags::OUT)?;
            let left = ioctl_fionread(&self.to)? as usize;
            let taken = lent.saturating_sub(left);
            if taken > 0 {
                rustix::io::read(stdin(), &mut buffer[..taken])?;
            }
            if left > 0 {
                return Ok(false);
            }
            total += taken;
        }
        fcntl_setpipe_size(&self.to, PIECE)?;
        Ok(true)
    }

    /// Puts the next bytes into the pipe, and leaves them in our input.
    fn show(&self, kind: FileType, buffer: &mut [u8]) -> Result<usize, Errno> {
        let count = match kind {
            FileType::Fifo => return tee(stdin(), &self.to, buffer.len(), SpliceFlags::NONBLOCK),
            FileType::Socket => {
                recv(stdin(), &mut *buffer, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0
            }
            _ => rustix::io::pread(stdin(), &mut *buffer, rustix::fs::tell(stdin())?)?,
        };
        rustix::io::write(&self.to, &buffer[..count])
    }

    fn copy(&self) -> io::Result<()> {
        let mut from = File::from(stdin().try_clone_to_owned()?);
        let mut buffer = vec![0; PIECE];
        let is_to_a_terminal = isatty(&self.to);
        // A pager further down the pipeline has switched the terminal's line editing off, and the keys are its.
        let is_a_pagers =
            || tcgetattr(stdin()).is_ok_and(|it| !it.local_modes.contains(LocalModes::ICANON));
        while self.wait(stdin(), PollFlags::IN)? {
            if !is_in_foreground() || !is_to_a_terminal && is_a_pagers() {
                sleep(GLANCE);
                continue;
            }
            match from.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(count @ 1..) => (&self.to).write_all(&buffer[..count])?,
                // A terminal cannot be closed for reading, so type its end-of-file character.
                _ => return (&self.to).write_all(if is_to_a_terminal { b"\x04" } else { b"" }),
            }
        }
        Ok(())
    }
}
