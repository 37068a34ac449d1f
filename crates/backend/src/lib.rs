//! The ways to run a container that has been hardened and staged. Each is a module, such as `native`.
//!
//! A backend decides no policy. It has three parts, as a container's life spans three processes:
//!
//! | Trait | Runs in | Made from |
//! |---|---|---|
//! | [`Backend`] | `create` | nothing: see [`chosen`] |
//! | [`Instance`] | every later verb | the [`State`] that `create` stored |
//! | [`Monitor`] | the warden | the [`Handover`] that `create` sent |
//!
//! A new backend implements the three in a module of its own, and adds a case to those two enums and
//! to [`chosen`]. No other crate names one.

mod blueprint;
mod error;
mod monitor;
mod native;
mod process;
mod walls;

use std::sync::Arc;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::processes::Processes;
use serde::{Deserialize, Serialize};

pub use blueprint::{Blueprint, CgroupEntry, Created, Exec, JoinedNamespace, NetworkPair};
pub use error::{Error, Result};
pub use monitor::{Execution, Monitor, Supervisor, Work};
#[cfg(feature = "fuzz")]
pub use native::fuzz;
pub use process::{Child, ProcessOptions, Streams};
pub use walls::Wall;

/// The backend for a new container. There is one so far.
pub fn chosen() -> &'static dyn Backend {
    &native::Native
}

pub trait Backend: Sync {
    /// The walls that its containers have.
    fn walls(&self) -> &'static [Wall];

    /// Fails, with the cure, if this host cannot give one of them.
    fn check_host(&self) -> Result<()>;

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
    fn signal(&self, processes: &Processes, signal: i32, to_all: bool) -> Result<()>;

    /// What `ps` lists.
    fn pids(&self, processes: &Processes) -> Vec<i32>;

    fn pause(&self, cgroup: &Cgroup) -> Result<()>;

    fn resume(&self, cgroup: &Cgroup) -> Result<()>;
}

/// What a backend keeps in a container's `state.json`, among the other keys there. It is a stored
/// format, in which the cases are told apart by their fields.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum State {
    Native(native::State),
}

impl State {
    /// Each case is tried on the text itself. serde's own way would first copy it all into a tree, at each exec.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(Self::Native)
    }

    pub fn instance(&self) -> &dyn Instance {
        match self {
            Self::Native(state) => state,
        }
    }
}

/// What a backend sends from `create` to its part in the warden.
#[derive(Debug, Serialize, Deserialize)]
pub enum Handover {
    Native(native::Handover),
}

impl Handover {
    /// From here on, all that the container does is told to `supervisor`.
    pub fn monitor(self, supervisor: Arc<dyn Supervisor>) -> Result<Arc<dyn Monitor>> {
        match self {
            Self::Native(handover) => {
                Ok(Arc::new(native::NativeMonitor::new(handover, supervisor)?))
            }
        }
    }
}
