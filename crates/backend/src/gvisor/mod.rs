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
//! | [holder] | the sandbox user | It is what the engine takes for the container. All the others die with it, as they are in its pid namespace. |
//! | [`attendant`], runsc | the sandbox user, in the [`jail`] | They start one command, and pass on its streams, signals and status. |
//! | [stub](agentrt_inside::stub) | a process of gVisor's | It seals the command. |
//! | [`recorder`] | nobody, confined | It reads gVisor's trace, and reports commands. |

mod attendant;
mod bundle;
mod create;
mod exec;
mod jail;
mod memory;
mod messages;
mod monitor;
mod order;
mod recorder;
mod relays;
mod runsc;

use std::path::Path;

use agentrt_linux::Context;
use agentrt_linux::processes::Processes;
use agentrt_policy::Profile;
use agentrt_protocol::{Channel, Fd};
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use messages::Handover;
pub use monitor::GvisorMonitor;
#[cfg(feature = "fuzz")]
pub use recorder::fuzz;
pub use recorder::record;

use crate::stand_in::{self, holder};
use crate::{Backend, Blueprint, Child, Created, Error, Exec, Instance, Result, Wall};
use jail::Jail;
use messages::Built;
pub(crate) use messages::Task;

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

impl Task {
    /// Returns the command's status.
    pub(crate) fn carry_out(self, launcher: &Channel) -> Result<u8> {
        let first = match self {
            Self::First(first) => *first,
            Self::Exec { jail, command } => {
                return attendant::attend(jail, command, None, launcher);
            }
        };
        let jail = Jail::build(&first)?;
        let trace = recorder::listen(jail::TRACE_SOCKET.as_ref());
        let built = Built {
            jail: jail.clone(),
            trace: Fd::new(trace.or_cannot("listen for gVisor's trace")?),
        };
        holder::hold(&first.site, built, launcher, || {
            attendant::attend(jail, first.command, Some(first.signals), launcher)
        })
    }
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
        stand_in::signal(state_dir, number, to_all)
    }

    fn pids(&self, processes: &Processes) -> Vec<i32> {
        stand_in::pids(processes)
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
