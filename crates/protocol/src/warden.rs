//! Between `create` and the warden that it starts, over the warden's standard input.
//!
//! The set-up goes `Setup`, `Attachment`, `Opened`, `Adoption`, each `Lookout`, `Adopted`. The warden exits if it
//! breaks off.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agentrt_policy::{Hooks, Limits};
use serde::{Deserialize, Serialize};

use crate::Event;
use crate::gate::{GateConfig, Loan};

/// Carries the control socket's listener, the session's lock and the inner network namespace; then,
/// where `gate` is `None`, the lease on another container's gate; then, where `tells_of_changes` is
/// true, the container's standard error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub id: String,
    pub data_dir: PathBuf,
    pub registry: PathBuf,
    /// The policy file that the workload reads.
    pub policy_file: PathBuf,
    /// What that says of the network at first.
    pub policy: String,
    pub limits: Limits,
    pub hooks: Hooks,
    /// False for a pod's pause container.
    pub has_deadline: bool,
    /// Whether to say at the end, on the container's standard error, that changes are held.
    pub tells_of_changes: bool,
    pub gate: Option<GateConfig>,
    pub loans: Vec<Loan>,
}

/// What the gate dials with. Carries, where its flag is true, the outer network namespace, the
/// engine's `resolv.conf` and the engine's `hosts`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub outer: bool,
    pub resolv_conf: bool,
    pub hosts: bool,
}

/// Carries a pidfd of init, the channel to it and the Landlock ruleset; then, where its flag is
/// true, the fanotify group and the user namespace.
#[derive(Debug, Serialize, Deserialize)]
pub struct Adoption {
    pub pid: i32,
    pub cgroup: Option<Cgroup>,
    /// The start record, then the rewrites.
    pub events: Vec<Event>,
    /// The errno of each call that the filter may deny, by number. Any other gets `ENOSYS`.
    pub errnos: BTreeMap<u32, i32>,
    pub disk: Disk,
    pub exec_group: bool,
    pub user_namespace: bool,
    /// How many [`Lookout`]s follow.
    pub lookouts: usize,
}

/// A host directory in which a hidden name may yet appear. Carries the directory, and the layer
/// above it that takes whiteouts.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lookout {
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

pub const REGISTRY_PREFIX: &str = ".agentrt-ns-";

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWarden {
    /// The session's authority as PEM, unless the gate is another container's.
    Opened {
        authority: Option<String>,
    },
    Adopted,
    /// The text names cause and cure. The warden exits.
    Failed(String),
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

/// A container's cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    /// A directory in each hierarchy, by the name of each of its controllers.
    V1(BTreeMap<String, PathBuf>),
    V2(PathBuf),
}

impl Cgroup {
    /// The freezer's file, with what it says when frozen and when thawed.
    pub fn freezer(&self) -> Option<(PathBuf, &'static str, &'static str)> {
        let directory = self.directory("freezer")?;
        Some(match self {
            Self::V1(_) => (directory.join("freezer.state"), "FROZEN", "THAWED"),
            Self::V2(_) => (directory.join("cgroup.freeze"), "1", "0"),
        })
    }

    /// The directory that holds the files of `controller`.
    pub fn directory(&self, controller: &str) -> Option<&PathBuf> {
        match self {
            Self::V1(directories) => directories.get(controller),
            Self::V2(directory) => Some(directory),
        }
    }
}
