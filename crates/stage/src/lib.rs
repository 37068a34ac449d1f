//! Builds a container's root from its mount plan, ready for any backend to run.
//!
//! The mounts are made in a mount namespace of their own, so that a crash leaves none on the host.
//! This crate launches nothing. The file systems that belong to a process's namespaces, such as
//! /proc, get their mount points here, and are left to the backend, as are the devices.

mod builder;
mod error;
pub mod host;
mod host_mounts;
mod layer;
mod ownership;
mod rootfs;
mod special;
pub mod volumes;

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_harden::{MountPlan, PlannedMount};
use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::{Context, mount};
use agentrt_policy::credential::Detector;
use agentrt_protocol::Event;
use agentrt_protocol::warden::{EngineLayer, MaskedDirectory};
use agentrt_workspace::Worktree;

pub use error::{Error, Result};
pub use layer::Layer;
pub use ownership::{hand_over_again, restore_owners};
pub use rootfs::{engines_layer, try_overlay};

/// What to mount, and all that it takes.
pub struct Site<'a> {
    pub plan: &'a MountPlan,
    pub rootfs: &'a Path,
    /// The same, if it goes with the container, and so may be written.
    pub engine_layer: Option<&'a EngineLayer>,
    /// An existing directory, to mount on.
    pub stage: &'a Path,
    /// For the layers that are thrown away. It need not exist.
    pub scratch: &'a Path,
    /// For the layers over volumes, which last across restarts.
    pub session_dir: &'a Path,
    /// A directory of the engine's that lasts as long as the container.
    pub container_dir: &'a Path,
    /// For the workspaces' held changes.
    pub workspace_dir: &'a Path,
    pub detector: &'a Detector,
    /// Whether the host's system directories stand in for an image.
    pub is_sandbox: bool,
    /// The destinations of the mounts that hold installed programs, and no work of the user's.
    pub toolchains: &'a [PathBuf],
    /// A linked git worktree's top, and where its repository is, if that is to be shown in it.
    pub worktree: Option<(&'a Path, &'a Worktree)>,
    /// Where agentrt's own program is mounted, if it is.
    pub own_program: Option<&'a Path>,
    pub rootless: bool,
    /// Whether the workload can make files in a setgid directory of a group that is not its own. gVisor cannot name that group.
    pub inherits_any_group: bool,
    /// SELinux's, for each file system that is made here.
    pub label: Option<&'a str>,
    /// The sandbox user, as we number it.
    pub owner: (u32, u32),
    /// The image's root, as we number it.
    pub root: (u32, u32),
    /// The sandbox user, as the workload numbers it.
    pub user: (u32, u32),
    pub cwd: &'a Path,
    /// A detached sysfs of the container's network, if it can have one.
    pub sysfs: Option<BorrowedFd<'a>>,
    pub cgroup_v1: Option<&'a Cgroup>,
}

/// A finished tree. It lasts for as long as its namespace is open, or has a process.
pub struct StagedRoot {
    pub mount_namespace: OwnedFd,
    /// Where in that namespace the tree is.
    pub path: PathBuf,
    /// The mounts that the workload may write to.
    pub writable: Vec<OwnedFd>,
    /// Each mount of the tree but the root, by where the image's symlinks have led it.
    pub mounts: Vec<PlannedMount>,
}

/// What the warden and the operator must know of a tree.
#[derive(Default)]
pub struct Report {
    /// A record for each withheld file.
    pub events: Vec<Event>,
    /// For the start record.
    pub notes: Vec<String>,
    /// Those of the notes that a person at the terminal should see.
    pub advice: Vec<String>,
    /// The upper layers of the overlays, where writes pile up.
    pub uppers: Vec<PathBuf>,
    pub masked: Vec<MaskedDirectory>,
}

/// A mount namespace belongs to a thread. So this works on one of its own, and the caller stays where it is.
pub fn stage(site: &Site<'_>) -> Result<(StagedRoot, Layer, Report)> {
    let in_new_namespace = || {
        mount::enter_private_namespace().or_cannot("make a mount namespace")?;
        let namespace =
            File::open("/proc/thread-self/ns/mnt").or_cannot("keep the mount namespace")?;
        builder::build(site, namespace.into())
    };
    agentrt_linux::thread::apart(in_new_namespace).or_cannot("start a thread")?
}
