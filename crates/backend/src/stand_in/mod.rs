//! What the backends with a kernel of their own have in common.
//!
//! An engine waits for a process of the host, signals it, and looks into its namespaces. A command of another kernel
//! is no such process, so this program runs again to stand in for it: as the [`holder`] with its attendant for the
//! container's own command, and as one more attendant for each exec.

pub mod attendant;
pub mod execution;
pub mod holder;
pub mod jail;
pub mod messages;
pub mod streams;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Instant;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::child::memory_file;
use agentrt_linux::processes::Processes;
use agentrt_linux::{Context, fd, proc};
use agentrt_protocol::helper::{self, Transcript};
use agentrt_protocol::{Channel, Fd, channel, control};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::thread::{
    LinkNameSpaceType, ThreadNameSpaceType, move_into_link_name_space, move_into_thread_name_spaces,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::spawn::Spawn;
use crate::{Child, Error, Result, gvisor, vm};
use messages::{FromAttendant, Signal, Waiting};

/// In the state directory: where the first attendant takes a [`Signal`].
const SIGNAL_SOCKET: &str = "signals.sock";
/// So many bytes of a command's arguments are shown on the host.
const TITLE_BYTES: usize = 4096;

/// From the launcher to a new stand-in.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Gvisor(gvisor::Task),
    Vm(vm::Task),
}

/// The whole life of a stand-in. Returns the command's status.
pub fn stand_in(launcher: Channel) -> io::Result<u8> {
    let outcome = match launcher.receive()? {
        Some(Task::Gvisor(task)) => task.carry_out(&launcher),
        Some(Task::Vm(task)) => task.carry_out(&launcher),
        None => Err(Error::NotRunning),
    };
    Ok(failing_to(&launcher, outcome))
}

/// The exit status for `outcome`. `launcher` is told of a failure.
fn failing_to(launcher: &Channel, outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        // If the launcher has gone too, nobody is left to tell.
        let _ = launcher.send(&<FromAttendant>::Failed(error.to_string()));
        1
    })
}

/// The socket for the first attendant, to which [`signal`] connects.
pub(crate) fn listen_for_signals(state_dir: &Path) -> Result<Fd> {
    let path = state_dir.join(SIGNAL_SOCKET);
    Ok(Fd::new(channel::listen(&path).at("listen at", &path)?))
}

pub(crate) fn signal(state_dir: &Path, number: i32, to_all: bool) -> Result<()> {
    // No answer is awaited, as a paused container takes its signals only when it is resumed.
    let attendant = Channel::connect(&state_dir.join(SIGNAL_SOCKET));
    let attendant = attendant.map_err(|_| Error::NotRunning)?;
    let sent = attendant.send(&Signal { number, to_all });
    Ok(sent.or_cannot(format_args!("send signal {number}"))?)
}

/// The host cannot list another kernel's processes. These stand for the command and each exec, and have their arguments.
pub(crate) fn pids(processes: &Processes) -> Vec<i32> {
    let all = processes.list();
    let is_engines = |pid: &i32| proc::stat(*pid).is_ok_and(|it| !all.contains(&it.ppid));
    all.iter().copied().filter(is_engines).collect()
}

/// A stand-in, as its launcher sees it.
pub(crate) struct StandIn {
    pub child: Child,
    channel: Channel,
    transcript: Transcript,
}

impl StandIn {
    /// Starts a holder in the mount namespace `staged`. `ps` on the host shows it with the command's `title`.
    pub fn holder(
        spawn: Spawn<'_>,
        title: &[String],
        staged: impl AsFd,
        task: Task,
    ) -> Result<(Self, Option<Cgroup>)> {
        Self::start(spawn, title, task, || {
            move_into_link_name_space(staged.as_fd(), Some(LinkNameSpaceType::Mount))
                .or_cannot("enter the staged mounts")?;
            Ok(unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace")?)
        })
    }

    /// Starts an exec's attendant beside the process behind the pidfd `holder`.
    pub fn beside(holder: &Fd, spawn: Spawn<'_>, title: &[String], task: Task) -> Result<Self> {
        let (attendant, _) = Self::start(spawn, title, task, || {
            let entered =
                move_into_thread_name_spaces(holder.as_fd(), ThreadNameSpaceType::PROCESS_ID);
            Ok(entered.or_cannot("enter the container")?)
        })?;
        Ok(attendant)
    }

    /// `enter_namespaces` runs in its parent.
    fn start(
        spawn: Spawn<'_>,
        title: &[String],
        task: Task,
        enter_namespaces: impl FnOnce() -> Result<()>,
    ) -> Result<(Self, Option<Cgroup>)> {
        let (channel, theirs) = Channel::pair().or_cannot("make a channel")?;
        let transcript = memory_file(b"").or_cannot("make a transcript")?;
        let mut title = title.join(" ");
        title.truncate(title.floor_char_boundary(TITLE_BYTES));
        // It is a new program, as this one's memory holds the secrets.
        let mut program = helper::command("stand-in", title);
        program.stdin(OwnedFd::from(theirs));
        program.stderr(transcript.try_clone().or_cannot("make a transcript")?);
        let (child, cgroup) = spawn.start(enter_namespaces, move || {
            // The launcher reports that the process has died, which is all that there is to say.
            let _ = program.exec();
            1
        })?;
        // If it has died, the next report says so.
        let _ = channel.send(&task);
        let transcript = transcript.into();
        Ok((
            Self {
                child,
                channel,
                transcript,
            },
            cgroup,
        ))
    }

    /// Whether it has something to report before `deadline`.
    pub fn reports_before(&self, deadline: Instant) -> bool {
        fd::wait_readable(&self.channel, Some(deadline))
    }

    /// Waits until a holder has built the jail.
    pub fn await_jail<Built: DeserializeOwned>(&self) -> Result<Built> {
        match self.next_report()? {
            FromAttendant::Built(built) => Ok(built),
            _ => Err(Error::Died),
        }
    }

    /// Waits until the command only needs to be let go.
    pub fn await_command(self) -> Result<(Child, Waiting)> {
        let FromAttendant::<()>::Ready(id) = self.next_report()? else {
            return Err(Error::Died);
        };
        let waiting = Waiting {
            id,
            pidfd: self.child.pidfd.clone(),
            channel: Fd::new(self.channel),
        };
        Ok((self.child, waiting))
    }

    /// For an exec that `warden` has admitted. Returns once its command runs.
    pub fn hand_to(self, warden: &Channel) -> Result<Child> {
        let (child, waiting) = self.await_command()?;
        warden.send(&waiting).map_err(control::Error::from)?;
        control::next_reply::<()>(warden)?;
        Ok(child)
    }

    fn next_report<Built: DeserializeOwned>(&self) -> Result<FromAttendant<Built>> {
        match self
            .channel
            .receive()
            .or_cannot("hear the container's process")?
        {
            Some(FromAttendant::Failed(problem)) => Err(Error::Reported(problem)),
            Some(report) => Ok(report),
            None => Err(Error::Reported(
                self.transcript.explain(&Error::Died.to_string()),
            )),
        }
    }
}
