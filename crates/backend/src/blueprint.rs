//! What a backend is given, and what it gives back.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;

use agentrt_harden::{Context, HardenedProcess, HardenedSpec};
use agentrt_linux::cgroup::Cgroup;
use agentrt_policy::Profile;
use agentrt_protocol::Event;
use agentrt_stage::StagedRoot;
use oci_spec::runtime::{LinuxNamespaceType, LinuxResources};

use crate::{Child, Handover, ProcessOptions, State};

/// A step of the runtime's that takes the pid of a process, as the host numbers it.
type WithPid<'a, T> = &'a dyn Fn(i32) -> Result<T, agentrt_linux::Error>;

/// A container to be made.
pub struct Blueprint<'a> {
    pub id: &'a str,
    pub bundle: &'a Path,
    /// The engine's, for its hooks.
    pub annotations: &'a BTreeMap<String, String>,
    /// A private directory that goes with the container.
    pub state_dir: &'a Path,
    /// For what is kept from one container to the next.
    pub data_dir: &'a Path,
    /// Whether the gate is this container's, so that the profile's ports lead to it alone.
    pub owns_gate: bool,
    pub hardened: &'a HardenedSpec,
    pub profile: &'a Profile,
    /// The command as the user gave it.
    pub title: &'a [String],
    pub rootless: bool,
    pub root: StagedRoot,
    pub network: NetworkPair<'a>,
    /// The other namespaces that the spec names by path.
    pub joined: Vec<JoinedNamespace<'a>>,
    pub cgroup: CgroupEntry<'a>,
    pub options: ProcessOptions,
    /// Runs the engine's `prestart` and `createRuntime` hooks. It must be called, if the spec has any,
    /// when the container's namespaces exist.
    pub run_hooks: WithPid<'a, ()>,
}

pub struct NetworkPair<'a> {
    /// Where the workload belongs. It has only loopback, and the gate.
    pub inner: BorrowedFd<'a>,
    /// Where the first process must be until it is started, as the engine adds its interface there.
    pub outer: Option<BorrowedFd<'a>>,
    /// Whether the outer one is this container's alone, so that the spec's `net.*` settings apply to it.
    pub owns_outer: bool,
    /// Whether the staged root has a sysfs of the inner one.
    pub has_sysfs: bool,
}

/// A namespace that exists already, opened when it was judged.
pub struct JoinedNamespace<'a> {
    pub kind: LinuxNamespaceType,
    pub file: BorrowedFd<'a>,
}

/// How a process gets into the container's cgroup, which it must before it starts any other.
#[derive(Clone, Copy)]
pub enum CgroupEntry<'a> {
    /// None is delegated to a rootless runtime. The backend must keep the limits in another way.
    NoCgroup,
    /// The cgroup exists.
    Existing(&'a Cgroup),
    /// This makes the cgroup around a process, as systemd can make none without one.
    Around(WithPid<'a, Cgroup>),
}

/// A container whose command has not been started.
pub struct Created {
    /// The process that the engine waits for. The container ends with it.
    pub init: Child,
    pub cgroup: Option<Cgroup>,
    /// What the cgroup is to be limited to.
    pub resources: LinuxResources,
    /// For the start record: what works less well on this host.
    pub notes: Vec<String>,
    pub state: State,
    pub handover: Handover,
}

/// Another process for a container.
pub struct Exec<'a> {
    pub hardened: &'a HardenedProcess,
    pub context: &'a Context,
    /// For the log, by way of the warden.
    pub rewrites: Vec<Event>,
    pub state_dir: &'a Path,
    /// The warden's.
    pub control_socket: &'a Path,
    pub cgroup: Option<&'a Cgroup>,
    pub options: ProcessOptions,
}

impl<'a> Exec<'a> {
    pub(crate) fn cgroup_entry(&self) -> CgroupEntry<'a> {
        self.cgroup
            .map_or(CgroupEntry::NoCgroup, CgroupEntry::Existing)
    }
}
