//! Between `create` and the warden that it starts, over the warden's standard input.
//!
//! `create` sends a [`Setup`] as early as it can, and an [`Adoption`] once the container exists. The
//! warden answers once, with [`FromWarden`]. It exits if `create` breaks off.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agentrt_linux::cgroup::Cgroup;
use agentrt_policy::{Hooks, Limits};
use serde::{Deserialize, Serialize};

use crate::gate::{GateConfig, Loan, Sides};
use crate::{Event, Fd};

/// While this file is in a container's state directory, the warden has frozen the container to measure
/// it, and being frozen does not mean being paused.
pub const MEASURING: &str = "measuring";

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub id: String,
    pub data_dir: PathBuf,
    /// The directory that holds every container's state.
    pub registry: PathBuf,
    /// The control socket, already listening.
    pub control: Fd,
    /// While it is open, the session counts as running.
    pub session_lock: Fd,
    /// The policy file that the workload reads.
    pub policy_file: PathBuf,
    /// What that says of the network at first.
    pub policy: String,
    /// What it says after that, which never changes.
    pub guide: String,
    pub limits: Limits,
    pub hooks: Hooks,
    /// False for a pod's pause container.
    pub has_deadline: bool,
    /// The container's standard error, if held changes are to be announced there at the end.
    pub stderr: Option<Fd>,
    pub network: NetworkSetup,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NetworkSetup {
    /// The warden has a gate.
    Own {
        config: Box<GateConfig>,
        sides: Sides,
        loans: Vec<Loan>,
    },
    /// Another container's gate serves, for as long as this connection to its warden is open.
    Joined { lease: Fd },
}

/// `Handover` is whatever the container's backend needs in the warden's process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Adoption<Handover> {
    /// The container's first process, as the host numbers it. The container ends with it.
    pub pid: i32,
    pub pidfd: Fd,
    pub cgroup: Option<Cgroup>,
    pub pid_namespace: PidNamespace,
    /// The start record, then the rewrites.
    pub events: Vec<Event>,
    pub disk: Disk,
    pub masked: Vec<MaskedDirectory>,
    /// A layer whose files are to get their owners back without waiting for `delete`.
    pub restore_at_exit: Option<EngineLayer>,
    pub backend: Handover,
}

/// What becomes of a container that asks for this one's pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PidNamespace {
    Shared,
    Refused,
    /// This one asked for the host's, so the other wants that too, as the members of a `hostPID` pod do.
    /// It gets one of its own.
    InPlaceOfTheHosts,
}

/// A mounted host directory, in which the host may yet make a file that must be hidden.
#[derive(Debug, Serialize, Deserialize)]
pub struct MaskedDirectory {
    pub directory: Fd,
    /// The overlay's layer just above it, which takes whiteouts.
    pub mask: Fd,
    /// Its path on the host, against which patterns match.
    pub source: PathBuf,
    pub destination: PathBuf,
    pub hide: Vec<String>,
    /// When the search at the start began.
    pub since: SystemTime,
}

/// The registry's name for the namespace with this inode. The registry is the directory that holds
/// the containers' states, and an entry is a hard link to the control socket of a warden.
pub fn registry_entry(registry: &Path, inode: u64) -> PathBuf {
    registry.join(format!("{REGISTRY_PREFIX}{inode}"))
}

/// The name of the `entry` for a namespace that is [`PidNamespace::InPlaceOfTheHosts`].
pub fn in_place_of_the_hosts(entry: &Path) -> PathBuf {
    entry.with_added_extension("host")
}

pub const REGISTRY_PREFIX: &str = ".agentrt-ns-";

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWarden {
    /// Answers `Setup`.
    Prepared {
        /// The gate's certificate authority as PEM, unless the gate is another container's.
        authority: Option<String>,
    },
    /// Answers `Adoption`.
    Adopted,
    /// The text names cause and cure. The warden exits.
    Failed(String),
}

/// An engine's layer of a container. Its files have their true owners whenever the workload does not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineLayer {
    pub rootfs: PathBuf,
    pub rootless: bool,
    /// The uid and gid of the image's root. These three are as the runtime numbers them.
    pub root: (u32, u32),
    /// The sandbox user's.
    pub user: (u32, u32),
    /// Those that the engine asked for, which the workload's files would have under runc.
    pub author: (u32, u32),
    /// Whether the owners that a pretended root has set become true.
    pub has_labels: bool,
}

/// Where a container's writes end up, for `limits.disk`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Disk {
    /// Directories that hold nothing but its writes.
    pub uppers: Vec<PathBuf>,
    /// The engine's rootfs, if any of it is writable.
    pub rootfs: Option<PathBuf>,
    /// Whether an earlier start may have left something in those.
    pub is_restart: bool,
    /// The writable directories of that rootfs, as the container names them.
    pub writable: Vec<PathBuf>,
}
