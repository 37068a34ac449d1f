//! Attends a process until it ends: relays its streams and passes signals on.
//!
//! The workload never gets our own terminal or files, only a terminal or pipes of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread::spawn;

use agentrt_backend::Streams;
use agentrt_linux::child::shell_status;
use agentrt_linux::relay::{Copier, copy_output};
use agentrt_linux::{Context, fd};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use oci_spec::runtime::{Box as ConsoleSize, BoxBuilder, Process};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, WaitOptions, pidfd_open, waitpid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{
    OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize,
};

use crate::error::Result;

/// Our ends of a new process's streams.
pub enum Relay {
    /// The terminal's master arrives here.
    Terminal(UnixStream),
    /// Its standard input, and the rest.
    Pipes(OwnedFd, Outputs),
}

/// Our ends of its standard output and error. There is no second if ours are one file.
pub struct Outputs(OwnedFd, Option<OwnedFd>);

impl Outputs {
    /// Also returns the other ends.
    pub(crate) fn new() -> io::Result<(Self, [OwnedFd; 2])> {
        let (from_output, output) = io::pipe()?;
        // One pipe keeps the order of what is written to both.
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        let (from_errors, errors) = match identity(stdout()) == identity(stderr()) {
            true => (None, output.try_clone()?),
            false => io::pipe().map(|(read, write)| (Some(read.into()), write))?,
        };
        Ok((
            Self(from_output.into(), from_errors),
            [output.into(), errors.into()],
        ))
    }

    pub(crate) fn errors(&self) -> &OwnedFd {
        self.1.as_ref().unwrap_or(&self.0)
    }

    pub(crate) fn copy(self, child: &OwnedFd) -> io::Result<Vec<Copier>> {
        let streams = [(self.0, stdout())]
            .into_iter()
            .chain(self.1.map(|errors| (errors, stderr())));
        streams
            .map(|(from, to)| Ok(copy_output(from, to, child.try_clone()?)))
            .collect()
    }
}

impl Relay {
    pub fn new(terminal: bool) -> Result<(Self, Streams)> {
        let make = || {
            if terminal {
                let (ours, theirs) = UnixStream::pair()?;
                return Ok((Self::Terminal(ours), Streams::Console(theirs.into())));
            }
            let (input, to_input) = io::pipe()?;
            let (outputs, [output, errors]) = Outputs::new()?;
            let streams = Streams::Given([input.into(), output, errors]);
            io::Result::Ok((Self::Pipes(to_input.into(), outputs), streams))
        };
        Ok(make().or_cannot("make the process's streams")?)
    }

    /// Has `process` start at our terminal's size. It may ask before it is attended.
    pub fn fit(&self, process: &mut Process) {
        if let (Self::Terminal(_), Some(size)) = (self, own_size()) {
            process.set_console_size(Some(size));
        }
    }

    /// Whether the process's terminal should leave out the carriage returns that only a terminal needs.
    pub fn wants_plain_newlines(&self) -> bool {
        matches!(self, Self::Terminal(_)) && !isatty(stdout())
    }

    /// For a process that could not be made: passes on what its hooks have written to its standard error.
    pub fn show_errors(&self) {
        let mut buffer = vec![0; 64 << 10];
        if let Self::Pipes(_, outputs) = self
            && fd::is_readable(outputs.errors())
            && let Ok(length) = rustix::io::read(outputs.errors(), &mut buffer)
        {
            // The failure itself is reported next, on the same stream.
            let _ = io::stderr().write_all(&buffer[..length]);
        }
    }

    /// Waits for our child `pid`, and returns its status as a shell gives it.
    pub fn attend(self, pid: i32) -> Result<u8> {
        let pid = Pid::from_raw(pid).ok_or(crate::Error::NotRunning)?;
        Ok(self
            .relay(pid)
            .or_cannot("attend the container's process")?)
    }

    fn relay(self, pid: Pid) -> io::Result<u8> {
        // Before any thread starts, so that they all block them.
        // Job control stops us alone, and a broken pipe is an error of the write.
        let signals = take_signals(&[
            Signal::SIGCHLD,
            Signal::SIGPIPE,
            Signal::SIGTSTP,
            Signal::SIGTTOU,
            Signal::SIGCONT,
        ])?;
        let child = pidfd_open(pid, PidfdFlags::empty())?;
        let (terminal, outputs) = match self {
            Self::Terminal(socket) => {
                let mut terminal = Terminal::new(agentrt_linux::terminal::receive_master(&socket)?);
                terminal.make_raw();
                let master = &terminal.master;
                copy_input(master.try_clone()?, true);
                let output = copy_output(master.try_clone()?, stdout(), child.try_clone()?);
                (Some(terminal), vec![output])
            }
            Self::Pipes(input, outputs) => {
                copy_input(input, false);
                (None, outputs.copy(&child)?)
            }
        };
        loop {
            let mut fds = [
                PollFd::new(&child, PollFlags::IN),
                PollFd::new(&signals, PollFlags::IN),
            ];
            fd::wait(&mut fds, None)?;
            if !fds[0].revents().is_empty() {
                break;
            }
            match (
                signals.read_signal()?.map(|it| it.ssi_signo as i32),
                &terminal,
            ) {
                (Some(libc::SIGWINCH), Some(terminal)) => terminal.resize(),
                // If it has just exited, the next round notices.
                (Some(signal), _) => _ = agentrt_sys::process::signal(child.as_fd(), signal),
                (None, _) => {}
            }
        }
        let status = waitpid(Some(pid), WaitOptions::empty())?;
        for output in outputs {
            // If its output could not be written, the process has had a broken pipe of its own.
            let _ = output.join();
        }
        Ok(status.map_or(1, |(_, status)| shell_status(status.as_raw())))
    }
}

/// The size of our terminal, if we have one.
fn own_size() -> Option<ConsoleSize> {
    let own = tcgetwinsize(stdin()).ok()?;
    let size = BoxBuilder::default().height(own.ws_row).width(own.ws_col);
    size.build().ok()
}

/// Blocks all signals but `ours`, as they are meant for the workload, and returns where they arrive.
pub(crate) fn take_signals(ours: &[Signal]) -> io::Result<SignalFd> {
    let mut signals = SigSet::all();
    ours.iter().for_each(|signal| signals.remove(*signal));
    signals.thread_block()?;
    Ok(SignalFd::with_flags(
        &signals,
        SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
    )?)
}

fn copy_input(to: OwnedFd, is_terminal: bool) {
    spawn(move || {
        let mut to = File::from(to);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            to.write_all(&buffer[..length])?;
        }
        // A terminal cannot be closed for reading, so type its end-of-file character.
        to.write_all(if is_terminal { b"\x04" } else { b"" })
    });
}

/// The workload's terminal, and the state of ours. Dropping it restores that.
///
/// Failures are passed over: our input may be no terminal, or have hung up, and the workload runs on either way.
pub(crate) struct Terminal {
    master: OwnedFd,
    /// What to go back to, while ours is raw.
    cooked: Option<Termios>,
}

impl Terminal {
    pub fn new(master: OwnedFd) -> Self {
        let terminal = Self {
            master,
            cooked: None,
        };
        terminal.resize();
        terminal
    }

    pub fn is_raw(&self) -> bool {
        self.cooked.is_some()
    }

    /// Leaves the cooking to the workload's terminal.
    pub fn make_raw(&mut self) {
        if let (false, Ok(cooked)) = (self.is_raw(), tcgetattr(stdin())) {
            let mut raw = cooked.clone();
            raw.make_raw();
            // This fails only once the terminal has hung up, which SIGHUP tells the command.
            let _ = tcsetattr(stdin(), OptionalActions::Now, &raw);
            self.cooked = Some(cooked);
            self.resize();
        }
    }

    pub fn restore(&mut self) {
        if let Some(cooked) = self.cooked.take() {
            // A terminal that has hung up has nothing to restore.
            let _ = tcsetattr(stdin(), OptionalActions::Drain, &cooked);
        }
    }

    pub fn resize(&self) {
        // With no terminal of ours, there is no size to pass on.
        let _ = tcgetwinsize(stdin()).and_then(|size| tcsetwinsize(&self.master, size));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}
