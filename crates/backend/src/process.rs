//! A process that a backend starts: its streams, and the handle on it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use agentrt_linux::fd::file_type;
use agentrt_linux::processes;
use agentrt_protocol::Fd;
use oci_spec::runtime::Process;
use rustix::fs::FileType;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{Winsize, tcsetwinsize};
use rustix::thread::CpuSet;

use crate::{Error, Result};

/// The standard streams of a new process.
#[derive(Default)]
pub enum Streams {
    /// Ours.
    #[default]
    Inherited,
    /// A new terminal, whose master is sent over this socket.
    Console(OwnedFd),
    Given([OwnedFd; 3]),
}

impl Streams {
    /// Refuses streams that do not suit `process`, or that would be a way out.
    pub fn check(&self, process: &Process) -> Result<()> {
        let is_directory = |stream| file_type(stream) == Ok(FileType::Directory);
        match (self, process.terminal() == Some(true)) {
            (Self::Console(_), true) => Ok(()),
            (Self::Console(_), false) => Err(Error::Usage(
                "--console-socket needs a process with `terminal: true`",
            )),
            (_, true) => Err(Error::Usage(
                "the process asks for a terminal; give --console-socket, or run it in the foreground",
            )),
            // Through a directory's descriptor, `/proc/self/fd/0/..` would lead out of the container.
            (Self::Inherited, false)
                if [stdin(), stdout(), stderr()].into_iter().any(is_directory) =>
            {
                Err(Error::Usage(
                    "refused a directory as a standard stream; give a pipe, a file or a terminal",
                ))
            }
            (_, false) => Ok(()),
        }
    }
}

/// Gives a new `terminal` the size that `process` asks for, if it asks.
pub(crate) fn apply_console_size(terminal: impl AsFd, process: &Process) {
    if let Some(size) = process.console_size() {
        let size = Winsize {
            ws_row: size.height().try_into().unwrap_or(u16::MAX),
            ws_col: size.width().try_into().unwrap_or(u16::MAX),
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // Engines set the size again once the command runs.
        let _ = tcsetwinsize(terminal, size);
    }
}

/// What a new process gets besides its hardened spec.
#[derive(Default)]
pub struct ProcessOptions {
    pub streams: Streams,
    pub oom_score_adj: Option<i32>,
    /// Whether it gets a session keyring of its own, and not the caller's.
    pub new_keyring: bool,
    /// The processors that it may use, within its cgroup's. With none it keeps the caller's.
    pub cpus: Option<CpuSet>,
    /// The `cgroup.procs` of each cgroup beneath the container's that it is to be in.
    pub sub_cgroups: Vec<File>,
    /// Whether its terminal leaves a line's end as it is, since the output goes to no other terminal.
    pub plain_newlines: bool,
    /// Printed on its standard error just before its command runs.
    pub greeting: String,
}

/// A child of ours. Dropping it before [`Self::release`] kills it.
pub struct Child {
    pub pid: i32,
    pub pidfd: Fd,
    is_released: bool,
}

impl Child {
    /// Until we have waited for the child `pid`, no other process can have that number.
    pub(crate) fn new(pid: i32) -> std::io::Result<Self> {
        Ok(Self {
            pid,
            pidfd: Fd::new(processes::open_pidfd(pid)?),
            is_released: false,
        })
    }

    /// Lets the process outlive this value, and returns its pid.
    pub fn release(mut self) -> i32 {
        self.is_released = true;
        self.pid
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_released {
            processes::kill(&self.pidfd);
            // Nobody wants its status. This only keeps it from staying a zombie.
            let _ = waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use agentrt_linux::fd::is_readable;

    use super::*;

    #[test]
    fn a_terminal_and_a_console_socket_go_together() {
        let console = || Streams::Console(std::io::pipe().unwrap().0.into());
        let mut process = Process::default();
        assert!(Streams::Inherited.check(&process).is_ok());
        assert!(console().check(&process).is_err());
        process.set_terminal(Some(true));
        assert!(Streams::Inherited.check(&process).is_err());
        assert!(console().check(&process).is_ok());
    }

    #[test]
    fn a_child_outlives_its_handle_only_if_it_was_released() {
        let sleeper =
            || Child::new(Command::new("sleep").arg("600").spawn().unwrap().id() as i32).unwrap();
        let dropped = sleeper();
        let released = sleeper();
        let pidfds = [dropped.pidfd.clone(), released.pidfd.clone()];
        drop(dropped);
        let pid = released.release();
        assert_eq!(pidfds.each_ref().map(is_readable), [true, false]);
        drop(Child::new(pid).unwrap());
    }
}
