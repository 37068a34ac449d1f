//! The process that attends one command from the host: it has runsc start the stub, and passes on the command's
//! streams, signals and status. It talks with gVisor, so it is in the jail before it does anything else.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use agentrt_inside::stub::{self, Control, Report};
use agentrt_linux::child::{sealed_file, shell_status};
use agentrt_linux::processes::open_pidfd;
use agentrt_linux::{Context, fd};
use agentrt_protocol::{Channel, Fd};
use nix::sys::signal::SigSet;
use rustix::io::Errno;

use super::bundle;
use super::jail::{self, Jail};
use super::messages::Command;
use super::relays::Relays;
use super::runsc::{CONTAINER, Messages};
use crate::stand_in::attendant::{Post, Remote, inherited, readable};
use crate::stand_in::messages::{FromAttendant, Signal};
use crate::stand_in::streams;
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
    /// The command's in gVisor, once it is sealed.
    pid: u32,
}

/// Returns the command's status. Only the container's own command has a socket for `signals`.
pub(super) fn attend(
    jail: Jail,
    command: Command,
    signals: Option<Fd>,
    launcher: &Channel,
) -> Result<u8> {
    let terminal = streams::terminal_among(&command.streams);
    let exec_as = signals.is_none().then_some(&command.groups[..]);
    let post = Post::take(terminal, signals).or_cannot("attend the command")?;
    jail.enter()?;
    let (relays, streams) =
        Relays::new(command.streams).or_cannot("relay the command's streams")?;
    let started = Attendant::start(exec_as, streams, command.order);
    let mut attendant = started.map_err(|error| {
        Error::Reported(format!(
            "cannot run runsc: {}; `agentrt doctor` tries it",
            agentrt_linux::neutral(&error)
        ))
    })?;

    attendant.pid = attendant.await_seal(&command.name)?;
    launcher
        .send(&<FromAttendant>::Ready(attendant.pid))
        .or_cannot("reach the launcher")?;
    let follow = || {
        let copiers = relays.start(&attendant.runsc_exit)?;
        let status = post.follow(&mut attendant, launcher)?;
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
            let _ = launcher.send(&<FromAttendant>::Failed(format!("gVisor failed: {words}")));
            Ok(status)
        }
    }
}

impl Attendant {
    /// An exec has the groups that it is to run with.
    fn start(exec_as: Option<&[u32]>, streams: [OwnedFd; 3], order: Fd) -> io::Result<Self> {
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
            pid: 0,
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

    fn tell(&self, control: &Control) {
        // A workload that has stopped or killed its stub is one that ignores its signals.
        let _ = self
            .control
            .as_ref()
            .map(|mut pipe| pipe.write(&control.to_bytes()));
    }
}

impl Remote for Attendant {
    fn end(&self) -> BorrowedFd<'_> {
        self.runsc_exit.as_fd()
    }

    fn go(&mut self) -> io::Result<std::result::Result<(), String>> {
        self.go.write_all(b"!").map(Ok)
    }

    fn signal(&self, Signal { number, to_all }: Signal) {
        self.tell(&Control::Signal {
            number: number as u16,
            to_all,
        });
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.tell(&Control::Resize { rows, columns });
    }

    /// The stub does it. If the workload has stopped the stub, gVisor still kills the command, and the others are
    /// like a server that it has left behind.
    fn kill(&mut self) -> io::Result<u8> {
        self.control = None;
        if !fd::wait_readable(&self.runsc_exit, Some(Instant::now() + STUBS_TIME)) {
            let mut kill = self.messages.command("kill")?;
            kill.args([&format!("--pid={}", self.pid), CONTAINER, "KILL"])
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
