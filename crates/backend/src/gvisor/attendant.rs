//! The process that attends one command from the host: it has runsc start the stub, and passes on the command's
//! streams, signals and status. It talks with gVisor, so it is in the jail before it does anything else.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use agentrt_inside::stub::{self, Control, Report};
use agentrt_linux::child::{sealed_file, shell_status};
use agentrt_linux::processes::open_pidfd;
use agentrt_linux::{Context, fd};
use agentrt_protocol::{Channel, Fd};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::bundle;
use super::jail::{self, Jail};
use super::messages::{Command, FromAttendant, Signal, ToAttendant};
use super::runsc::{CONTAINER, Messages};
use super::streams::{self, Relays};
use crate::{Error, Result};

/// How long the stub gets to kill a command.
const STUBS_TIME: Duration = Duration::from_secs(1);

struct Attendant {
    messages: Messages,
    runsc: Child,
    /// A pidfd of it.
    runsc_exit: OwnedFd,
    report: PipeReader,
    go: PipeWriter,
    control: Option<PipeWriter>,
    terminal: Option<Fd>,
}

/// Returns the command's status. Only the container's own command has a socket for `signals`.
pub(super) fn attend(
    jail: Jail,
    command: Command,
    signals: Option<Fd>,
    launcher: &Channel,
) -> Result<u8> {
    let terminal = streams::terminal_among(&command.streams);
    let hosts_signals = settle(terminal.as_ref()).or_cannot("attend the command")?;
    jail.enter()?;
    let (relays, streams) =
        Relays::new(command.streams).or_cannot("relay the command's streams")?;
    let exec_as = signals.is_none().then_some(&command.groups[..]);
    let started = Attendant::start(exec_as, streams, command.order, terminal);
    let mut attendant = started.map_err(|error| {
        Error::Reported(format!(
            "cannot run runsc: {}; `agentrt doctor` tries it",
            agentrt_linux::neutral(&error)
        ))
    })?;

    let pid = attendant.await_seal(&command.name)?;
    launcher
        .send(&FromAttendant::Ready(pid))
        .or_cannot("reach the launcher")?;
    let follow = || {
        let copiers = relays.start(&attendant.runsc_exit)?;
        let signals = signals.map(Fd::take).transpose()?;
        let status = attendant.follow(pid, launcher, &hosts_signals, signals.as_ref())?;
        // A file that takes no more has given the command a broken pipe.
        copiers.into_iter().for_each(|copier| _ = copier.join());
        io::Result::Ok(status)
    };
    let status = follow().or_cannot("attend the command")?;
    match (attendant.messages.first(), exec_as) {
        (None, _) => Ok(status),
        // The exec has gone with the container.
        (Some(_), Some(_)) => Ok(shell_status(libc::SIGKILL)),
        (Some(words), None) => {
            // This is for the log. If the warden has gone, the container is being killed anyway.
            let _ = launcher.send(&FromAttendant::Failed(format!("gVisor failed: {words}")));
            Ok(status)
        }
    }
}

/// Returns where the signals for the command arrive.
fn settle(terminal: Option<&Fd>) -> io::Result<SignalFd> {
    rustix::process::setsid()?;
    if let Some(terminal) = terminal {
        // So we are told when its size changes, and when it hangs up.
        rustix::process::ioctl_tiocsctty(terminal)?;
    }
    // gVisor needs several descriptors of the host's for each of the workload's.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    Ok(SignalFd::new(&SigSet::all())?)
}

impl Attendant {
    /// An exec has the groups that it is to run with.
    fn start(
        exec_as: Option<&[u32]>,
        streams: [OwnedFd; 3],
        order: Fd,
        terminal: Option<Fd>,
    ) -> io::Result<Self> {
        let (report, stubs_report) = io::pipe()?;
        let (stubs_go, go) = io::pipe()?;
        let (stubs_control, control) = io::pipe()?;
        // A stub that has been stopped must not stop us.
        rustix::io::ioctl_fionbio(&control, true)?;
        let mut passed = Vec::from_iter((stub::STREAMS..).zip(streams));
        passed.push((stub::REPORT, stubs_report.into()));
        passed.push((stub::GO, stubs_go.into()));
        passed.push((stub::CONTROL, stubs_control.into()));
        passed.push((stub::ORDER, order.take()?));
        let program = stub_program()?;

        let messages = Messages::new()?;
        let mut runsc = messages.command(if exec_as.is_some() { "exec" } else { "run" })?;
        runsc.arg(format!("--exec-fd={}", inherited(&program)?));
        for (number, file) in &passed {
            runsc.arg(format!("--pass-fd={}:{number}", inherited(file)?));
        }
        match exec_as {
            None => runsc.args(["--bundle", jail::BUNDLE]),
            Some(groups) => {
                let process = bundle::stub_process(groups).to_string();
                runsc
                    .arg("--process=/proc/self/fd/0")
                    .stdin(sealed_file(process.as_bytes())?)
            }
        };
        // runsc would inherit a mask. Nobody has a reason to signal us until the command is ready.
        SigSet::empty().thread_set_mask()?;
        let runsc = runsc.arg(CONTAINER).spawn()?;
        SigSet::all().thread_block()?;
        Ok(Self {
            messages,
            runsc_exit: open_pidfd(runsc.id() as i32)?,
            runsc,
            report,
            go,
            control: Some(control),
            terminal,
        })
    }

    /// Returns the pid that the command `name` has in gVisor.
    fn await_seal(&mut self, name: &str) -> Result<u32> {
        let mut sources = [self.report.as_fd(), self.runsc_exit.as_fd()].map(readable);
        fd::wait(&mut sources, None).or_cannot("wait for gVisor")?;
        let mut line = [0; 128];
        let length = match sources[0].revents().is_empty() {
            true => 0,
            false => self.report.read(&mut line).or_cannot("hear gVisor")?,
        };
        match Report::parse(&line[..length]) {
            Some(Report::Ready(pid)) => Ok(pid),
            Some(Report::NoCommand(errno)) => {
                Err(agentrt_seal::command::not_found(name, Errno::from_raw_os_error(errno)).into())
            }
            Some(Report::Failed { step, errno }) => {
                let cause = io::Error::from_raw_os_error(errno);
                Err(Error::Reported(format!(
                    "under gVisor, the process cannot {step}: {cause}"
                )))
            }
            None if length == 0 => {
                let status = self.status().or_cannot("wait for runsc")?;
                Err(self.messages.failure(status))
            }
            None => Err(Error::Reported("gVisor's answer makes no sense".into())),
        }
    }

    /// Does as the warden says with the command `pid`, and passes signals on, until it has ended.
    fn follow(
        &mut self,
        pid: u32,
        launcher: &Channel,
        hosts_signals: &SignalFd,
        socket: Option<&UnixListener>,
    ) -> io::Result<u8> {
        let mut is_running = false;
        let mut is_watched = true;
        loop {
            // A source that does not count is replaced with the first.
            let exit = self.runsc_exit.as_fd();
            let warden = if is_watched { launcher.as_fd() } else { exit };
            let socket_or_exit = socket.map_or(exit, AsFd::as_fd);
            let mut sources = [exit, warden, hosts_signals.as_fd(), socket_or_exit].map(readable);
            fd::wait(&mut sources, None)?;
            let [has_exited, has_word, is_signalled, is_called] =
                sources.map(|it| !it.revents().is_empty());
            if has_exited {
                return self.status();
            }
            if has_word && is_watched {
                match launcher.receive()? {
                    Some(ToAttendant::Go) => {
                        self.go.write_all(b"!")?;
                        launcher.send(&FromAttendant::Running)?;
                        is_running = true;
                    }
                    Some(ToAttendant::Kill) => return self.kill(pid),
                    // The warden lets go of an exec that has no deadline.
                    None if is_running => is_watched = false,
                    None => return Err(io::ErrorKind::UnexpectedEof.into()),
                }
            }
            if is_signalled && let Some(signal) = hosts_signals.read_signal()? {
                match signal.ssi_signo as i32 {
                    libc::SIGWINCH if self.terminal.is_some() => self.resize(),
                    libc::SIGCHLD | libc::SIGPIPE => {}
                    number => self.signal(Signal {
                        number,
                        to_all: false,
                    }),
                }
            }
            if is_called
                && let Some(socket) = socket
                && let Ok(Some(signal)) = Channel::from(socket.accept()?.0).receive()
            {
                self.signal(signal);
            }
        }
    }

    fn resize(&self) {
        if let Some(Ok(size)) = self.terminal.as_ref().map(rustix::termios::tcgetwinsize) {
            self.tell(&Control::Resize {
                rows: size.ws_row,
                columns: size.ws_col,
            });
        }
    }

    fn signal(&self, Signal { number, to_all }: Signal) {
        self.tell(&Control::Signal {
            number: number as u16,
            to_all,
        });
    }

    fn tell(&self, control: &Control) {
        // A workload that has stopped or killed its stub is one that ignores its signals.
        let _ = self
            .control
            .as_ref()
            .map(|mut pipe| pipe.write(&control.to_bytes()));
    }

    /// The stub kills the command `pid` with its descendants. If the workload has stopped the stub, gVisor still kills
    /// the command, and the others are like a server that it has left behind.
    fn kill(&mut self, pid: u32) -> io::Result<u8> {
        self.control = None;
        if !fd::wait_readable(&self.runsc_exit, Some(Instant::now() + STUBS_TIME)) {
            let mut kill = self.messages.command("kill")?;
            kill.args([&format!("--pid={pid}"), CONTAINER, "KILL"])
                .status()?;
            self.runsc.kill()?;
        }
        self.status()
    }

    fn status(&mut self) -> io::Result<u8> {
        Ok(shell_status(self.runsc.wait()?.into_raw()))
    }
}

/// gVisor runs only a file that is open for reading alone.
fn stub_program() -> io::Result<File> {
    let program = sealed_file(stub::PROGRAM)?;
    File::open(fd::proc_path(&program))
}

fn readable(file: std::os::fd::BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(file, PollFlags::IN)
}

/// The number under which our next child will have `file`.
fn inherited(file: impl AsFd) -> io::Result<i32> {
    fcntl_setfd(&file, FdFlags::empty())?;
    Ok(file.as_fd().as_raw_fd())
}
