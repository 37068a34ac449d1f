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
    let (base, rest) = entry.split_once('/').unwrap_or((entry, ""));
    match base {
        "$HOME" => normal(&Path::new(&place.account.home).join(rest)),
        "$CWD" => normal(&place.process.cwd().join(rest)),
        _ => normal(entry.as_ref()),
    }
}

/// The destinations at which a host directory may become a workspace.
pub(super) fn workspaces(asked: &[&Mount], place: &Place<'_>, profile: &Profile) -> Vec<PathBuf> {
    let mounted = || asked.iter().map(|it| it.destination());
    let mut workspaces = Vec::new();
    for entry in &profile.filesystem.workspace {
        let path = expand(entry.trim_end_matches('*'), place);
        if entry == "$CWD" {
            // It also stands for the mount that it lies in, as in `-v "$PWD":/work -w /work/src`.
            let around = mounted().filter(|it| path.starts_with(it)).max();
            workspaces.push(around.cloned().unwrap_or(path));
        } else if entry.ends_with('*') {
            // A mount within one of those is part of that project, as a volume for `node_modules` is.
            let beneath = || mounted().filter(|it| it.starts_with(&path));
            let is_outermost =
                |inner: &&PathBuf| beneath().all(|it| it == *inner || !inner.starts_with(it));
            workspaces.extend(beneath().filter(is_outermost).cloned());
        } else {
            workspaces.push(path);
        }
    }
    workspaces
}
