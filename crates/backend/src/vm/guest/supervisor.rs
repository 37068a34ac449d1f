//! The container in the guest. Init is to the backend `native` what the warden is on the host.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use agentrt_linux::Context;
use agentrt_linux::cgroup::{self, Cgroup};
use agentrt_linux::processes::Processes;
use agentrt_protocol::{Event, Fd, Limit};

use super::give_up;
use crate::monitor::lock;
use crate::native::{Handover, NativeMonitor};
use crate::stand_in::messages::Invocation;
use crate::vm::link::{self, Link};
use crate::vm::messages::{FromGuest, Observation};
use crate::{Refusals, Result, Supervisor, Work};

/// What is kept from the container of the memory that is free at its start: a share for the kernel's own growth, and
/// room for init's threads and buffers.
const KERNELS_SHARE: u64 = 64;
const INITS_BYTES: u64 = 16 << 20;

pub(super) struct Container {
    pub monitor: NativeMonitor,
    pub reporter: Arc<Reporter>,
}

pub(super) struct Reporter {
    link: Arc<Link>,
    processes: Processes,
    /// As the host knows them.
    refusals: Mutex<Refusals>,
}

pub(super) fn cgroup() -> Cgroup {
    Cgroup::V2(directory())
}

fn directory() -> std::path::PathBuf {
    Path::new(cgroup::ROOT).join("container")
}

/// With a limit on memory of its own, the container runs out before init does, and its runtimes can read how much they have.
pub(super) fn make_cgroup(pids: u64) -> io::Result<()> {
    let machine = rustix::system::sysinfo();
    let free = machine.freeram * u64::from(machine.mem_unit);
    let memory = (free - free / KERNELS_SHARE).saturating_sub(INITS_BYTES);
    fs::create_dir(directory())?;
    fs::write(directory().join("memory.max"), memory.to_string())?;
    // That is the most that the file takes.
    fs::write(directory().join("pids.max"), pids.min(1 << 22).to_string())
}

impl Container {
    /// From here on, all that the container does is reported. `pid` and `pidfd` are its first process.
    pub fn adopt(link: Arc<Link>, pid: i32, pidfd: Fd, handover: Handover) -> Result<Self> {
        let processes = pidfd
            .take()
            .and_then(|pidfd| Processes::new(pid, pidfd, Some(cgroup())));
        let reporter = Arc::new(Reporter {
            link,
            processes: processes.or_cannot("open the container's process")?,
            refusals: Mutex::default(),
        });
        let monitor = NativeMonitor::new(handover, reporter.clone())?;
        Ok(Self { monitor, reporter })
    }
}

impl Reporter {
    /// Tells the host what the cgroup has refused, if that is news.
    pub fn report_refusals(&self) {
        let mut known = lock(&self.refusals);
        let refusals = Refusals::of(&cgroup());
        if refusals != *known {
            *known = refusals;
            self.report(Observation::Refusals(refusals));
        }
    }

    /// Nothing may run unrecorded.
    fn report(&self, observation: Observation) {
        if let Err(error) = self.link.send(&FromGuest::Observed(observation)) {
            give_up(format_args!("cannot reach the host: {error}"));
        }
    }
}

impl Supervisor for Reporter {
    fn processes(&self) -> &Processes {
        &self.processes
    }

    /// The report leaves first, so that a command which takes the guest over cannot call it back.
    fn record_after(&self, act: &mut dyn FnMut(), event: &Event) {
        match event.clone() {
            Event::Exec {
                argv,
                path,
                cwd,
                pid,
                id,
                parent,
                origin,
            } => {
                self.report(Observation::Command(Invocation {
                    argv,
                    path,
                    cwd,
                    pid,
                    id,
                    parent,
                    origin,
                }));
            }
            Event::Syscall {
                name, pid, command, ..
            } => {
                self.report(Observation::Denial { name, pid, command });
            }
            other => give_up(format_args!("cannot report {other:?}")),
        }
        act();
    }

    fn end(&self, _: Limit, detail: String) {
        give_up(detail);
    }

    fn spawn(self: Arc<Self>, work: Work) {
        let spawned = link::spawn(|| work().unwrap_or_else(|error| give_up(error)));
        spawned.unwrap_or_else(|error| give_up(error));
    }
}
