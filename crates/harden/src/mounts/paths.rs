//! Paths inside the container.

use std::path::{Component, Path, PathBuf};

use agentrt_policy::Profile;
use agentrt_protocol::inside;
use oci_spec::runtime::Mount;

use super::Place;

/// What `agentrt sandbox` shows of the host.
pub const SYSTEM_DIRECTORIES: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
];

/// Beneath `/`, `/usr` or `/usr/local`, these hold what the system runs.
const PROGRAMS: &[&str] = &[
    "bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "share", "include", "etc",
];
/// What the runtime puts in /dev.
const DEVICES: &[&str] = &[
    "null", "zero", "full", "random", "urandom", "tty", "console", "ptmx", "pts", "mqueue", "fd",
    "stdin", "stdout", "stderr", "kcore",
];

/// `path` from the root, with no `.` or `..`.
pub(crate) fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
    }
    normal
}

/// Whether `$CWD`, `$HOME` or a symlink must not make this directory writable.
pub fn is_system_directory(path: &Path) -> bool {
    let programs = |parent| {
        path.strip_prefix(parent)
            .is_ok_and(|rest| PROGRAMS.iter().any(|it| rest == Path::new(it)))
    };
    ["/", "/usr", "/usr/local", "/var", "/boot"]
        .iter()
        .any(|it| path == Path::new(it))
        || ["/", "/usr", "/usr/local"].into_iter().any(programs)
        || is_kernels(path)
}

pub(super) fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"]
        .iter()
        .any(|it| path.starts_with(it))
}

/// Whether no mount of the engine's may lie here.
pub(super) fn is_reserved(path: &Path) -> bool {
    let device = |rest: &Path| DEVICES.iter().any(|name| rest.starts_with(name));
    ["/", "/dev"].iter().any(|it| path == Path::new(it))
        || ["/proc", "/sys", inside::DIRECTORY]
            .iter()
            .any(|it| path.starts_with(it))
        || path.strip_prefix("/dev").is_ok_and(device)
}

/// A profile's path, with `$HOME` and `$CWD` filled in.
pub(super) fn expand(entry: &str, place: &Place<'_>) -> PathBuf {
    let beneath = |base: &Path, rest: &str| normal(&base.join(rest.trim_start_matches('/')));
    match (entry.strip_prefix("$HOME"), entry.strip_prefix("$CWD")) {
        (Some(rest), _) => beneath(place.account.home.as_ref(), rest),
        (_, Some(rest)) => beneath(place.cwd, rest),
        _ => normal(entry.as_ref()),
    }
}

/// The destinations at which a host directory may become a workspace. `$CWD` also stands for the
/// mount that the working directory lies in, as in `-v "$PWD":/work -w /work/src`.
pub(super) fn workspaces(asked: &[&Mount], place: &Place<'_>, profile: &Profile) -> Vec<PathBuf> {
    let destination = |entry: &String| {
        let path = expand(entry, place);
        let around = asked
            .iter()
            .map(|it| it.destination())
            .filter(|it| entry == "$CWD" && path.starts_with(it));
        around.max().cloned().unwrap_or(path)
    };
    profile
        .filesystem
        .workspace
        .iter()
        .map(destination)
        .collect()
}
