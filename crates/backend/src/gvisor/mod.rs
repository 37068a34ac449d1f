//! The workload as processes of gVisor's kernel, which an installed `runsc` runs.
//!
//! ```text
//! engine ─▶ holder ─▶ attendant ─▶ runsc run ─▶ gofer, sentry ─▶ stub ─▶ the command
//! engine ─▶           attendant ─▶ runsc exec ────────────────▶ stub ─▶ an exec
//!                                  warden ◀─ recorder ◀─ the sentry's trace
//! ```
//!
//! | Process | Is | Job |
//! |---|---|---|
//! | [`holder`] | the sandbox user | It is what the engine takes for the container. All the others die with it, as they are in its pid namespace. |
//! | [`attendant`], runsc | the sandbox user, in the [`jail`] | They start one command, and pass on its streams, signals and status. |
//! | [stub](agentrt_inside::stub) | a process of gVisor's | It seals the command. |
//! | [`recorder`] | nobody, confined | It reads gVisor's trace, and reports commands. |

mod attendant;
mod bundle;
mod create;
mod exec;
mod holder;
mod jail;
mod launch;
mod memory;
mod messages;
mod monitor;
mod recorder;
mod runsc;
mod streams;

use std::io;
use std::path::Path;

use agentrt_linux::processes::Processes;
use agentrt_linux::{Context, proc};
use agentrt_policy::Profile;
use agentrt_protocol::Channel;
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use messages::Handover;
pub use monitor::GvisorMonitor;
#[cfg(feature = "fuzz")]
pub use recorder::fuzz;
pub use recorder::record;

use crate::{Backend, Blueprint, Child, Created, Error, Exec, Instance, Result, Wall};
use messages::{FromAttendant, Signal, Task};

/// In the state directory: where the first attendant takes a [`Signal`].
const SIGNAL_SOCKET: &str = "signals.sock";

pub struct Gvisor;

impl Backend for Gvisor {
    fn gives(&self, wall: Wall) -> bool {
        wall != Wall::Landlock
    }

    fn summary(&self) -> &'static str {
        "The kernel is gVisor's, which has no Landlock: read-only mounts, and no way to a socket or FIFO of the host, \
         stand in for it. Denied system calls are not recorded."
    }

    fn check_host(&self, profile: &Profile) -> Result<()> {
        // The gate and the recorder need it, though the workload does not get it.
        agentrt_seal::landlock::require()?;
        runsc::find(&profile.gvisor).map(drop)
    }

    fn recording_shortfall(&self) -> Option<&'static str> {
        None
    }

    fn create(&self, blueprint: Blueprint<'_>) -> Result<Created> {
        create::create(blueprint)
    }
}

/// The whole life of a process that stands for a command on the host. Returns the command's status.
pub fn stand_in(launcher: Channel) -> io::Result<u8> {
    let outcome = match launcher.receive()? {
        Some(Task::First(first)) => holder::hold(*first, &launcher),
        Some(Task::Exec { jail, command }) => attendant::attend(jail, command, None, &launcher),
        None => Err(Error::NotRunning),
    };
    Ok(failing_to(&launcher, outcome))
}

/// The exit status for `outcome`. `launcher` is told of a failure.
fn failing_to(launcher: &Channel, outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        // If the launcher has gone too, nobody is left to tell.
        let _ = launcher.send(&FromAttendant::Failed(error.to_string()));
        1
    })
}

/// Its one key tells it from another backend's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    gvisor: Sealing,
}

/// What each command is sealed with.
#[derive(Debug, Serialize, Deserialize)]
struct Sealing {
    /// The compiled seccomp filter.
    filter: Vec<(u16, u8, u8, u32)>,
    /// The limit on processes and threads.
    pids: u64,
}

impl Instance for State {
    fn exec(&self, exec: Exec<'_>) -> Result<Child> {
        exec::exec(&self.gvisor, exec)
    }

    fn signal(&self, state_dir: &Path, _: &Processes, number: i32, to_all: bool) -> Result<()> {
        // No answer is awaited, as a paused container takes its signals only when it is resumed.
        let attendant = Channel::connect(&state_dir.join(SIGNAL_SOCKET));
        let attendant = attendant.map_err(|_| Error::NotRunning)?;
        let sent = attendant.send(&Signal { number, to_all });
        Ok(sent.or_cannot(format_args!("send signal {number}"))?)
    }

    /// The host cannot list gVisor's processes. These stand for the command and each exec, and have their arguments.
    fn pids(&self, processes: &Processes) -> Vec<i32> {
        let all = processes.list();
        let is_engines = |pid: &i32| proc::stat(*pid).is_ok_and(|it| !all.contains(&it.ppid));
        all.iter().copied().filter(is_engines).collect()
    }

    fn adapt_update(&self, resources: &mut LinuxResources) -> Result<()> {
        match resources.pids_mut().take() {
            Some(asked) if asked.limit().unsigned_abs() != self.gvisor.pids => Err(Error::Usage(
                "under gVisor the limit on pids is fixed at the start; leave it out, or start a new container",
            )),
            _ => Ok(()),
        }
    }
}
