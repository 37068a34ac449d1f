//! The workload as processes of a virtual machine, which the distribution's QEMU runs.
//!
//! ```text
//! engine ─▶ holder ─▶ attendant ─▶ virtiofsd, QEMU ═▶ the guest's init ─▶ the command
//!                        hub ◀════════ link ════════▶        │
//! engine ─▶ attendant ──▶ ┘ └─▶ warden                       └─────────▶ an exec
//! ```
//!
//! | Part | Is | Job |
//! |---|---|---|
//! | [holder](crate::stand_in::holder) | the sandbox user | It is what the engine takes for the container. All the others die with it, as they are in its pid namespace. |
//! | [`attendant`], [`machine`] | sealed as a native workload is, in the [`jail`] | They run the machine, and pass on each command's signals and status. |
//! | [`hub`] | a part of the first attendant | It is the host's end of the [`link`], and trusts nothing that comes over it. |
//! | [`guest`] | this program again, as the guest's root | It runs the container as the backend `native` would, and reports its commands. |

mod attendant;
mod create;
mod exec;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod guest;
mod hub;
mod initramfs;
mod jail;
mod link;
mod machine;
mod messages;
mod mirror;
mod monitor;
mod parts;
mod size;

use std::path::Path;

use agentrt_linux::processes::Processes;
use agentrt_policy::Profile;
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use messages::Handover;
pub(crate) use messages::Task;
pub use monitor::VmMonitor;

use crate::{Backend, Blueprint, Child, Created, Error, Exec, Instance, Result, Wall, stand_in};

/// In the state directory: where the hub takes each exec's [`Attachment`](messages::Attachment).
const EXEC_SOCKET: &str = "execs.sock";

pub struct Vm;

impl Backend for Vm {
    fn gives(&self, _: Wall) -> bool {
        true
    }

    fn summary(&self) -> &'static str {
        "The kernel is a virtual machine's, behind seccomp and Landlock. The machine itself runs behind the same walls."
    }

    fn check_host(&self, profile: &Profile) -> Result<()> {
        agentrt_seal::landlock::require()?;
        parts::Parts::find(&profile.vm).map(drop)
    }

    fn recording_shortfall(&self) -> Option<&'static str> {
        None
    }

    fn create(&self, blueprint: Blueprint<'_>) -> Result<Created> {
        create::create(blueprint)
    }
}

/// Its one key tells it from another backend's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    vm: Limits,
}

/// The container's, as they were when the machine was made to fit them.
#[derive(Debug, Serialize, Deserialize)]
struct Limits {
    memory: u64,
    pids: u64,
}

impl Instance for State {
    fn exec(&self, exec: Exec<'_>) -> Result<Child> {
        exec::exec(exec)
    }

    fn signal(&self, state_dir: &Path, _: &Processes, number: i32, to_all: bool) -> Result<()> {
        stand_in::signal(state_dir, number, to_all)
    }

    fn pids(&self, processes: &Processes) -> Vec<i32> {
        stand_in::pids(processes)
    }

    fn adapt_update(&self, resources: &mut LinuxResources) -> Result<()> {
        let memory = resources.memory().and_then(|it| it.limit());
        let pids = resources.pids_mut().take().map(|it| it.limit());
        let differs = |asked: Option<i64>, now| asked.is_some_and(|it| it.unsigned_abs() != now);
        if differs(memory, self.vm.memory) || differs(pids, self.vm.pids) {
            return Err(Error::Usage(
                "in a virtual machine the limits on memory and pids are fixed at the start; leave them out, or start a new container",
            ));
        }
        Ok(())
    }
}
