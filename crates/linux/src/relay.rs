//! Copying a child's output to where it is wanted.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{JoinHandle, spawn};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::fd;

/// Fails only if what it copies cannot be written.
pub type Copier = JoinHandle<io::Result<()>>;

/// Ends with the stream, or soon after the process behind the pidfd `child` does: a daemon that it left may hold the stream.
pub fn copy_output(from: OwnedFd, to: impl AsFd + Send + 'static, child: OwnedFd) -> Copier {
    spawn(move || {
        let mut from = File::from(from);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let mut fds = [
                PollFd::new(&from, PollFlags::IN),
                PollFd::new(&child, PollFlags::IN),
            ];
            fd::wait(&mut fds, None)?;
            if !fd::wait_readable(&from, Some(Instant::now() + Duration::from_millis(100))) {
                return Ok(());
            }
            match from.read(&mut buffer) {
                // A terminal's master ends with an error.
                Ok(0) | Err(_) => return Ok(()),
                Ok(length) => write_patiently(to.as_fd(), &buffer[..length])?,
            }
        }
    })
}

/// Whoever shares the stream may have made it non-blocking.
pub fn write_patiently(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => {
                fd::wait(&mut [PollFd::from_borrowed_fd(to, PollFlags::OUT)], None)?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
