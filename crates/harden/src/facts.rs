//! What hardening must know of the host and the image.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::IdMap;

/// Who calls. It is told by how the call arrives, which an image cannot influence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Containerd,
    /// containerd's CRI plugin or CRI-O. `pause` is the container that holds a pod's namespaces.
    Kubernetes {
        pause: bool,
    },
    Podman,
    /// `agentrt sandbox`.
    Sandbox,
    /// A bundle that someone runs by hand.
    None,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Docker => "docker",
            Self::Containerd => "containerd",
            Self::Kubernetes { .. } => "kubernetes",
            Self::Podman => "podman",
            Self::Sandbox => "sandbox",
            Self::None => "none",
        })
    }
}

pub struct Facts<'a> {
    pub id: &'a str,
    pub engine: Engine,
    /// The uid of the pod, under Kubernetes.
    pub pod: Option<&'a str>,
    /// The host's name, which a container inherits if the spec gives none.
    pub hostname: String,
    /// Under a rootless runtime: the ids that exist in its user namespace, each mapped to itself.
    pub rootless: Option<IdMap>,
    /// The ids of the user namespace that the spec names by path, unless that is the runtime's own.
    pub joined_ids: Option<IdMap>,
    pub has_cgroup_v2: bool,
    pub has_selinux: bool,
    /// Canonical.
    pub rootfs: PathBuf,
    /// Where the runtime writes the plan's files for this container.
    pub own_dir: PathBuf,
    /// agentrt's configuration, data and state directories, and the secrets' files. Canonical.
    pub private: Vec<PathBuf>,
    /// The directory among those that `sandbox` keeps as the workload's home. Canonical.
    pub kept_home: Option<&'a Path>,
    /// The values of the secrets that have a `from_file`, by variable.
    pub secret_files: BTreeMap<String, String>,
    /// The names of the caller's variables that are not UTF-8, and so could not be put in the spec.
    pub unspelt_variables: &'a [String],
    /// Keeps a placeholder from telling anything about its secret.
    pub salt: String,
    pub probe: &'a dyn Probe,
}

/// Questions whose subject depends on the spec. Asking changes nothing.
pub trait Probe {
    /// What is at this path of the host, or in words why there is nothing.
    fn source(&self, path: &Path) -> Result<Source, String>;
    /// Where a directory at `path` in the image is, or would be made, once the image's symlinks are
    /// followed. `None` if something else is in the way.
    fn image_directory(&self, path: &Path) -> Option<PathBuf>;
    /// The uid of whatever is at `path` in the image, if anything is.
    fn image_owner(&self, path: &Path) -> Option<u32>;
    /// The text of a small regular file of the image.
    fn image_file(&self, path: &Path) -> Option<String>;
    /// Where the regular file at `path` in the image is, once its symlinks are followed.
    fn image_file_path(&self, path: &Path) -> Option<PathBuf>;
    /// The paths of the entries of a directory of the image.
    fn image_entries(&self, directory: &Path) -> Vec<PathBuf>;
    /// Whether Kubernetes has projected a service account's token at or just beneath this host path.
    fn holds_a_token(&self, path: &Path) -> bool;
    fn namespace_owner(&self, path: &Path) -> NamespaceOwner;
}

#[derive(Clone, Debug)]
pub struct Source {
    /// Canonical.
    pub path: PathBuf,
    /// Where it really lies. That differs if `path` is beneath a bind mount, as a volume can be.
    pub origin: PathBuf,
    pub kind: SourceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Directory,
    File,
    Socket,
    Fifo,
    Device,
    /// Anything on procfs, sysfs or another of the kernel's own file systems.
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceOwner {
    Host,
    Agentrt,
    /// That of a container which asked for the host's, and can share none.
    InPlaceOfTheHosts,
    Other,
}
