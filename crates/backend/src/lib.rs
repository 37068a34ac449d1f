//! The ways to run a container that has been hardened and staged. Each is a module: `native`, `gvisor` and `vm`.
//!
//! A backend decides no policy. It has three parts, as a container's life spans three processes:
//!
//! | Trait | Runs in | Made from |
//! |---|---|---|
//! | [`Backend`] | `create` | the profile's isolation: see [`chosen`] |
//! | [`Instance`] | every later verb | the [`State`] that `create` stored |
//! | [`Monitor`] | the warden | the [`Handover`] that `create` sent |
//!
//! A new backend implements the three in a module of its own, and adds a case to those two enums and
//! to [`chosen`]. No other crate names one.

mod blueprint;
mod error;
mod gvisor;
mod monitor;
mod native;
mod process;
mod rlimits;
mod spawn;
mod stand_in;
mod vm;
mod walls;

use std::path::Path;
use std::sync::Arc;

use agentrt_linux::Context;
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::processes::Processes;
use agentrt_policy::{Isolation, Profile};
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use blueprint::{Blueprint, CgroupEntry, Created, Exec, JoinedNamespace, NetworkPair};
pub use error::{Error, Result};
#[cfg(feature = "fuzz")]
pub use gvisor::fuzz as gvisor_fuzz;
pub use gvisor::record;
pub use monitor::{Execution, Monitor, Refusals, Supervisor, Work};
#[cfg(feature = "fuzz")]
pub use native::fuzz;
pub use process::{Child, ProcessOptions, Streams};
pub use stand_in::stand_in;
#[cfg(feature = "fuzz")]
pub use vm::fuzz as vm_fuzz;
pub use vm::guest;
pub use walls::Wall;

pub fn chosen(isolation: Isolation) -> &'static dyn Backend {
    match isolation {
        Isolation::Native => &native::Native,
        Isolation::Gvisor => &gvisor::Gvisor,
        Isolation::Vm => &vm::Vm,
    }
}

pub trait Backend: Sync {
    /// Whether its containers have this wall.
    fn gives(&self, wall: Wall) -> bool;

    /// The names of those that they have.
    fn walls(&self) -> Vec<String> {
        let given = Wall::ALL.into_iter().filter(|wall| self.gives(*wall));
        given.map(|wall| wall.to_string()).collect()
    }

    /// In a sentence or two: whose kernel the workload has, and what stands in for a wall that is not given.
    fn summary(&self) -> &'static str;

    /// Fails, with the cure, if this host cannot give one of those walls.
    fn check_host(&self, profile: &Profile) -> Result<()>;

    /// In words, how commands would go unrecorded or be disturbed on this host, if they would.
    fn recording_shortfall(&self) -> Option<&'static str>;

    /// Makes the container, whose command then waits for [`Monitor::first`]. The caller must have one thread.
    fn create(&self, blueprint: Blueprint<'_>) -> Result<Created>;
}

/// A container that exists. `processes` and `cgroup` are what the host sees of it.
pub trait Instance {
    /// Returns once the command runs. The caller must have one thread.
    fn exec(&self, exec: Exec<'_>) -> Result<Child>;

    /// Signals the container's command, or with `to_all` each of its processes.
    fn signal(
        &self,
        state_dir: &Path,
        processes: &Processes,
        signal: i32,
        to_all: bool,
    ) -> Result<()>;

    /// What `ps` lists.
    fn pids(&self, processes: &Processes) -> Vec<i32>;

    /// Leaves of an `update` what the cgroup is to get, or refuses it.
    fn adapt_update(&self, resources: &mut LinuxResources) -> Result<()>;

    fn pause(&self, cgroup: &Cgroup) -> Result<()> {
        Ok(cgroup.freeze().or_cannot("pause the container")?)
    }

    fn resume(&self, cgroup: &Cgroup) -> Result<()> {
        Ok(cgroup.thaw().or_cannot("resume the container")?)
    }
}

/// What a backend keeps in a container's `state.json`, among the other keys there. It is a stored
/// format, in which the cases are told apart by their fields.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum State {
    Native(native::State),
    Gvisor(gvisor::State),
    Vm(vm::State),
}

impl State {
    /// Each case is tried on the text itself. serde's own way would first copy it all into a tree, at each exec.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let native = serde_json::from_slice(json).map(Self::Native);
        native.or_else(|error| {
            let gvisor = serde_json::from_slice(json).map(Self::Gvisor);
            let either = gvisor.or_else(|_| serde_json::from_slice(json).map(Self::Vm));
            either.map_err(|_| error)
        })
    }

    pub fn instance(&self) -> &dyn Instance {
        match self {
            Self::Native(state) => state,
            Self::Gvisor(state) => state,
            Self::Vm(state) => state,
        }
    }
}

/// What a backend sends from `create` to its part in the warden.
#[derive(Debug, Serialize, Deserialize)]
pub enum Handover {
    Native(native::Handover),
    Gvisor(gvisor::Handover),
    Vm(vm::Handover),
}

impl Handover {
    /// From here on, all that the container does is told to `supervisor`.
    pub fn monitor(self, supervisor: Arc<dyn Supervisor>) -> Result<Arc<dyn Monitor>> {
        match self {
            Self::Native(handover) => {
                Ok(Arc::new(native::NativeMonitor::new(handover, supervisor)?))
            }
            Self::Gvisor(handover) => {
                Ok(Arc::new(gvisor::GvisorMonitor::new(handover, supervisor)?))
            }
            Self::Vm(handover) => Ok(Arc::new(vm::VmMonitor::new(handover, supervisor)?)),
        }
    }
}
