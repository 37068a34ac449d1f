//! What the container's first command and an exec have in common: the stub's order, and the process that stands
//! for the command on the host.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::time::Instant;

use agentrt_harden::HardenedProcess;
use agentrt_inside::stub::Order;
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::child::{memory_file, sealed_file};
use agentrt_linux::{Context, fd};
use agentrt_protocol::helper::{self, Transcript};
use agentrt_protocol::{Channel, Fd};
use agentrt_seal::filter::Program;
use rustix::process::Resource;

use super::Sealing;
use super::messages::{Command, FromAttendant, Task, Waiting};
use super::streams::{self, Stream};
use crate::spawn::Spawn;
use crate::{Child, Error, ProcessOptions, Result, rlimits};

/// So many bytes of a command's arguments are shown on the host.
const TITLE_BYTES: usize = 4096;

impl Sealing {
    pub fn command(
        &self,
        hardened: &HardenedProcess,
        options: ProcessOptions,
        groups: Vec<u32>,
        has_syslog: bool,
    ) -> Result<Command> {
        let process = hardened.process();
        let streams =
            streams::open(options.streams, process).or_cannot("open the command's streams")?;
        let size =
            streams::terminal_among(&streams).and_then(|it| rustix::termios::tcgetwinsize(it).ok());
        let arguments = process.args().as_deref().unwrap_or_default();
        let variables = process.env().as_deref().unwrap_or_default();
        let name = arguments.first().cloned().unwrap_or_default();
        let candidates = agentrt_seal::command::candidates(&name, variables);
        let mut filters = vec![Program::from(self.filter.as_slice()).to_bytes()];
        filters.extend(hardened.pretends().then(agentrt_inside::filter_bytes));
        let order = Order {
            user: (process.user().uid(), process.user().gid()),
            has_syslog,
            on_terminal: streams.each_ref().map(Stream::is_terminal),
            size: size.map_or((0, 0), |it| (it.ws_row, it.ws_col)),
            umask: process.user().umask().unwrap_or(0o022),
            cwd: process.cwd().as_os_str().as_bytes(),
            candidates: candidates
                .iter()
                .map(|it| it.as_os_str().as_bytes())
                .collect(),
            filters: filters.iter().map(Vec::as_slice).collect(),
            limits: self.limits(hardened),
            greeting: &options.greeting,
            arguments,
            variables,
        };
        Ok(Command {
            order: Fd::new(sealed_file(&order.to_bytes()).or_cannot("write the stub's order")?),
            name,
            streams,
            groups,
        })
    }

    fn limits(&self, hardened: &HardenedProcess) -> Vec<[u64; 3]> {
        let mut limits = Vec::new();
        for (resource, limit) in rlimits::of(hardened.process(), None) {
            let mut values = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX));
            let resource = match resource {
                // See `c/ids.h` in the crate `inside`.
                Resource::Locks if hardened.pretends() => Resource::Data,
                // gVisor enforces none of these, and lets no process set them.
                Resource::Locks
                | Resource::Sigpending
                | Resource::Msgqueue
                | Resource::Nice
                | Resource::Rtprio
                | Resource::Rttime => continue,
                Resource::Nproc => {
                    values = values.map(|value| value.min(self.pids));
                    resource
                }
                other => other,
            };
            limits.push([resource as u64, values[0], values[1]]);
        }
        limits
    }
}

/// This program again, as the holder or as an exec's attendant.
pub(super) struct StandIn {
    pub child: Child,
    channel: Channel,
    transcript: Transcript,
}

impl StandIn {
    /// `ps` on the host shows it with the command's `title`. `enter_namespaces` runs in its parent.
    pub fn start(
        spawn: Spawn<'_>,
        title: &[String],
        enter_namespaces: impl FnOnce() -> Result<()>,
        task: Task,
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

    pub fn next_report(&self, deadline: Option<Instant>) -> Result<FromAttendant> {
        if !fd::wait_readable(&self.channel, deadline) {
            return Err(Error::Reported(
                "runsc has not started the container in time; `agentrt doctor` tries it".into(),
            ));
        }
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

    /// Waits until the stub has sealed the command.
    pub fn await_seal(self, deadline: Option<Instant>) -> Result<(Child, Waiting)> {
        let FromAttendant::Ready(pid) = self.next_report(deadline)? else {
            return Err(Error::Died);
        };
        let waiting = Waiting {
            pid,
            pidfd: self.child.pidfd.clone(),
            channel: Fd::new(self.channel),
        };
        Ok((self.child, waiting))
    }
}
