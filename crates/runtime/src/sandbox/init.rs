//! Pid 1 of a `sandbox`, sealed like the rest. It furnishes the home, runs the command as a shell runs a job,
//! passes signals on, and reaps orphans.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use agentrt_linux::child::shell_status;
use agentrt_linux::fd;
use agentrt_protocol::{Channel, Fd};
use agentrt_session::text;
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, ioctl_tiocsctty, kill_process, kill_process_group, setpgid,
    wait,
};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin, stdout};

use super::furnishing;
use super::messages::{FromInit, ToInit};

/// Returns the command's status, as a shell gives it.
pub fn run(command: &[OsString]) -> io::Result<u8> {
    // A sandbox does not outlive the command that attends it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Before the child exists: pid 1 would lose a signal that it neither blocks nor handles.
    SigSet::all().thread_block()?;
    let outside = Channel::from(stdin().try_clone_to_owned()?);
    let Some(ToInit::Furnish(list)) = outside.receive()? else {
        return Err(ErrorKind::InvalidData.into());
    };
    furnishing::put_in_place(list.take()?)?;
    let terminal = match outside.receive()? {
        Some(ToInit::Prepare { terminal }) => {
            let far_end = if terminal {
                take_terminal()?
            } else {
                take_pipe()?
            };
            outside.send(&FromInit::Input(Fd::new(far_end)))?;
            terminal
        }
        Some(ToInit::PrepareWithFile(file)) => {
            dup2_stdin(file)?;
            false
        }
        Some(ToInit::PrepareWithOwnTerminal) => {
            dup2_stdin(stdout())?;
            true
        }
        _ => return Err(ErrorKind::InvalidData.into()),
    };
    let Some(ToInit::Run { ignored }) = outside.receive()? else {
        return Err(ErrorKind::InvalidData.into());
    };
    let child = agentrt_sys::process::fork(|| become_command(command, terminal, &ignored))?;
    // The child does the same, as either may be first. This fails once the child has run its command.
    let _ = setpgid(Some(child), Some(child));
    let file = rustix::fs::tell(stdin())
        .is_ok()
        .then(|| stdin().try_clone_to_owned());
    // The other end must see it when the command closes a stream.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)
        .and(dup2_stdout(&null))
        .and(dup2_stderr(&null))?;
    let status = attend(child, &outside)?;
    if let Some(file) = file {
        // gVisor keeps a position of its own, which the host cannot see.
        outside.send(&FromInit::Position(rustix::fs::tell(file?)?))?;
    }
    Ok(status)
}

/// Makes a new terminal ours and all our streams, and returns its master.
fn take_terminal() -> io::Result<OwnedFd> {
    let (master, slave) = agentrt_linux::terminal::open()?;
    ioctl_tiocsctty(&slave)?;
    dup2_stdin(&slave)
        .and(dup2_stdout(&slave))
        .and(dup2_stderr(&slave))?;
    Ok(master)
}

fn take_pipe() -> io::Result<OwnedFd> {
    let (reader, writer) = io::pipe()?;
    dup2_stdin(reader)?;
    Ok(writer.into())
}

/// Returns only if that fails, with a shell's status for the failure.
fn become_command(command: &[OsString], terminal: bool, ignored: &[i32]) -> i32 {
    // Without a group or a terminal of its own the command still runs, and only job control suffers.
    let _ = setpgid(None, None);
    if terminal {
        let _ = rustix::termios::tcsetpgrp(stdin(), getpid());
    }
    agentrt_sys::process::reset_signals();
    ignored
        .iter()
        .copied()
        .for_each(agentrt_sys::process::ignore_signal);
    let [program, arguments @ ..] = command else {
        return 127;
    };
    let error = Command::new(program).args(arguments).exec();
    let (cause, status) = match error.kind() {
        ErrorKind::NotFound => (
            "command not found; the sandbox has the system's programs and those on your PATH in your home, and --ro PATH adds others".into(),
            127,
        ),
        _ => (error.to_string(), 126),
    };
    // The status tells of the failure even if these words cannot be written.
    let _ = writeln!(
        io::stderr(),
        "agentrt: {}: {cause}",
        text::plain(&program.to_string_lossy())
    );
    status
}

fn attend(child: Pid, outside: &Channel) -> io::Result<u8> {
    let signals = SignalFd::new(&SigSet::all())?;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if pid != child {
                continue;
            } else if status.stopped() {
                outside.send(&FromInit::Stopped)?;
                continue;
            } else if status.terminating_signal() == Some(libc::SIGINT) {
                outside.send(&FromInit::Interrupted)?;
            }
            return Ok(shell_status(status.as_raw()));
        }
        let mut fds = [
            PollFd::new(&signals, PollFlags::IN),
            PollFd::new(outside, PollFlags::IN),
        ];
        fd::wait(&mut fds, None)?;
        let (number, to_group) = if fds[0].revents().is_empty() {
            match outside.receive()? {
                Some(ToInit::Signal { number, to_group }) => (number, to_group),
                _ => return Err(ErrorKind::UnexpectedEof.into()),
            }
        } else {
            match signals.read_signal()? {
                // The kernel's own are about us.
                Some(signal) if signal.ssi_code <= 0 => (signal.ssi_signo as i32, false),
                _ => continue,
            }
        };
        // A command that has left its group still gets the signal.
        if let Some(signal) = Signal::from_named_raw(number)
            && !(to_group && kill_process_group(child, signal).is_ok())
        {
            // If it has just exited, the next round reaps it.
            let _ = kill_process(child, signal);
        }
    }
}
