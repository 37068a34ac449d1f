//! One command in the guest, from its attendant's first word to its status.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use agentrt_linux::processes::{self, signal_listed};
use agentrt_linux::{Context, fd};
use agentrt_protocol::{Channel, Fd};

use super::streams::{Running, Streams, Wired};
use super::supervisor::{self, Container};
use super::{Guest, root, upkeep};
use crate::stand_in::attendant::readable;
use crate::stand_in::messages::Signal;
use crate::vm::link::{self, Duplex};
use crate::vm::messages::{FromCommand, ToCommand};
use crate::{Error, Execution, Monitor, Result, Supervisor};

/// A process that waits to be sealed, and later the command that it became.
struct Process<'a> {
    container: &'a Container,
    pid: i32,
    pidfd: Fd,
    execution: Arc<dyn Execution>,
}

/// Serves the attendant at the other end of `control` on threads of its own.
pub(super) fn serve(guest: Arc<Guest>, control: Duplex, streams: Streams) -> io::Result<()> {
    let (attendant, links_end) = Channel::pair()?;
    link::spawn(move || control.carry(links_end))?;
    // This one reads specs, which takes more stack than a relay has.
    std::thread::Builder::new().spawn(move || {
        let last_word = match run(&guest, &attendant, streams) {
            Ok(status) => FromCommand::Exited(status),
            Err(error) => FromCommand::Failed(error.to_string()),
        };
        // If the attendant has gone, nobody is left to tell.
        let _ = attendant.send(&last_word);
    })?;
    Ok(())
}

fn run(guest: &Arc<Guest>, attendant: &Channel, streams: Streams) -> Result<u8> {
    let (process, wired) = launch(guest, attendant, streams)?;
    // A process that has failed sends no terminal, and says why when it is let go.
    let streams = wired.run(&process.pidfd).ok();
    if !process.follow(attendant, streams.as_ref()).unwrap_or(false) {
        process.execution.kill();
        processes::kill(&process.pidfd);
    }
    fd::wait_readable(&process.pidfd, None);
    let status = guest.launcher.reap(process.pid)?;
    process.container.reporter.report_refusals();
    streams.inspect(Running::await_drained);
    Ok(status)
}

fn launch<'a>(
    guest: &'a Arc<Guest>,
    attendant: &Channel,
    streams: Streams,
) -> Result<(Process<'a>, Wired)> {
    let order = attendant.receive().or_cannot("hear the host")?;
    let (wiring, wired) = streams.wire().or_cannot("make the command's streams")?;
    let (container, pid, pidfd, execution) = match (order, guest.container.get()) {
        (Some(ToCommand::Create(setup, command)), None) => {
            let writable = root::stage(&setup)?.into_iter().map(Fd::new).collect();
            supervisor::make_cgroup(setup.pids).or_cannot("make the guest's cgroup")?;
            // The spec's sysctls may name the interface.
            guest.network.wait();
            let (pid, pidfd, handover) =
                guest
                    .launcher
                    .first(setup.container, command, wiring, writable)?;
            let container = Container::adopt(guest.link.clone(), pid, pidfd.clone(), handover)?;
            let container = guest.container.get_or_init(|| container);
            upkeep::begin(guest.clone(), setup.most_files).or_cannot("start a thread")?;
            (container, pid, pidfd, container.monitor.first())
        }
        (Some(ToCommand::Exec(command)), Some(container)) => {
            let admission = container.monitor.admission().ok_or(Error::NotRunning)?;
            let entered = guest.launcher.exec(command, wiring, admission)?;
            let pid = entered.pid;
            let pidfd = entered.pidfd.clone();
            (
                container,
                pid,
                pidfd,
                container.monitor.follow(entered, false),
            )
        }
        _ => return Err(Error::NotRunning),
    };
    match execution {
        Ok(execution) => Ok((
            Process {
                container,
                pid,
                pidfd,
                execution,
            },
            wired,
        )),
        Err(refusal) => {
            processes::kill(pidfd);
            guest.launcher.reap(pid)?;
            Err(Error::Reported(refusal.to_string()))
        }
    }
}

impl Process<'_> {
    /// Does as the attendant says. Returns true once the process has exited, and false if it is to be killed.
    fn follow(&self, attendant: &Channel, streams: Option<&Running>) -> io::Result<bool> {
        let number = self.execution.number();
        attendant.send(&FromCommand::Ready(number))?;
        // An exec whose command is missing exits at once, and its reason must wait for `Go`.
        let mut watched = if number == 0 { 2 } else { 1 };
        loop {
            let mut sources = [attendant.as_fd(), self.pidfd.as_fd()].map(readable);
            fd::wait(&mut sources[..watched], None)?;
            if sources[0].revents().is_empty() {
                return Ok(true);
            }
            match attendant.receive()? {
                Some(ToCommand::Go) => {
                    attendant.send(&match self.execution.run() {
                        Ok(()) => FromCommand::Running,
                        Err(refusal) => FromCommand::Failed(refusal.to_string()),
                    })?;
                    watched = 2;
                }
                Some(ToCommand::Signal(signal)) => self.signal(signal),
                Some(ToCommand::Resize { rows, columns }) => {
                    streams.inspect(|it| it.resize((rows, columns)));
                }
                _ => return Ok(false),
            }
        }
    }

    fn signal(&self, Signal { number, to_all }: Signal) {
        if to_all {
            signal_listed(|| self.container.reporter.processes().list(), number);
        } else {
            // If it has just exited, the next round sees that.
            let _ = agentrt_sys::process::signal(self.pidfd.as_fd(), number);
        }
    }
}
