//! Attending one command of another kernel: doing as the warden says, and passing signals on.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixListener;

use agentrt_linux::fd;
use agentrt_protocol::{Channel, Fd};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::tcgetwinsize;

use super::messages::{FromAttendant, Signal, ToAttendant};

/// A command that waits to be let go, as its attendant reaches it.
pub(crate) trait Remote {
    /// It turns readable when the command has ended.
    fn end(&self) -> BorrowedFd<'_>;

    /// Once it has ended: its status, as a shell gives it.
    fn status(&mut self) -> io::Result<u8>;

    /// Lets it go. The inner error says why it does not run.
    fn go(&mut self) -> io::Result<Result<(), String>>;

    fn signal(&self, signal: Signal);

    fn resize(&self, rows: u16, columns: u16);

    /// Kills it with its descendants, and returns its status.
    fn kill(&mut self) -> io::Result<u8>;
}

/// What the host has to tell a command.
pub(crate) struct Post {
    signals: SignalFd,
    /// Only the container's own command has one. Each connection brings a [`Signal`].
    socket: Option<UnixListener>,
    terminal: Option<Fd>,
}

impl Post {
    /// Gives the caller a session of its own, with the command's `terminal`. It must block all signals before it follows.
    pub fn take(terminal: Option<Fd>, socket: Option<Fd>) -> io::Result<Self> {
        rustix::process::setsid()?;
        if let Some(terminal) = &terminal {
            // So we are told when its size changes, and when it hangs up.
            rustix::process::ioctl_tiocsctty(terminal)?;
        }
        // gVisor and virtiofsd both keep a descriptor of the host's for each file that the workload knows.
        agentrt_linux::fd::raise_limit()?;
        Ok(Self {
            signals: SignalFd::new(&SigSet::all())?,
            socket: socket.map(Fd::take).transpose()?,
            terminal,
        })
    }

    /// Until `command` has ended. Returns its status. The warden takes the launcher's place at the end of the channel.
    pub fn follow(&self, command: &mut impl Remote, launcher: &Channel) -> io::Result<u8> {
        let mut is_running = false;
        let mut is_watched = true;
        loop {
            // A source that does not count is replaced with the first.
            let end = command.end();
            let warden = if is_watched { launcher.as_fd() } else { end };
            let socket = self.socket.as_ref().map_or(end, AsFd::as_fd);
            let mut sources = [end, warden, self.signals.as_fd(), socket].map(readable);
            fd::wait(&mut sources, None)?;
            let [has_ended, has_word, is_signalled, is_called] =
                sources.map(|it| !it.revents().is_empty());
            if has_ended {
                return command.status();
            }
            if has_word && is_watched {
                match launcher.receive()? {
                    Some(ToAttendant::Go) => {
                        let answer: FromAttendant = match command.go()? {
                            Ok(()) => FromAttendant::Running,
                            Err(problem) => FromAttendant::Failed(problem),
                        };
                        launcher.send(&answer)?;
                        is_running = true;
                    }
                    Some(ToAttendant::Kill) => return command.kill(),
                    // The warden lets go of an exec that has no deadline.
                    None if is_running => is_watched = false,
                    None => return Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
            if is_signalled && let Some(signal) = self.signals.read_signal()? {
                self.pass_on(signal.ssi_signo as i32, command);
            }
            if is_called
                && let Some(socket) = &self.socket
                && let Ok(Some(signal)) = Channel::from(socket.accept()?.0).receive()
            {
                command.signal(signal);
            }
        }
    }

    fn pass_on(&self, number: i32, command: &impl Remote) {
        match (number, &self.terminal) {
            (libc::SIGWINCH, Some(terminal)) => {
                if let Ok(size) = tcgetwinsize(terminal) {
                    command.resize(size.ws_row, size.ws_col);
                }
            }
            (libc::SIGCHLD | libc::SIGPIPE, _) => {}
            _ => command.signal(Signal {
                number,
                to_all: false,
            }),
        }
    }
}

pub(crate) fn readable(file: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(file, PollFlags::IN)
}

/// The number under which our next child will have `file`.
pub(crate) fn inherited(file: impl AsFd) -> io::Result<i32> {
    fcntl_setfd(&file, FdFlags::empty())?;
    Ok(file.as_fd().as_raw_fd())
}
