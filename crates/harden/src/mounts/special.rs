//! Mounts that come from no host path: the kernel's file systems, and tmpfs.

use std::path::Path;

use oci_spec::runtime::Mount;

use super::{Decided, Decision, MountKind, asks_for, asks_to_write, has, new_mount};
use crate::error::{Error, refuse};

/// Each has one place, and our own options: destination, type, options.
const KERNEL: &[(&str, &str, &[&str])] = &[
    ("/proc", "proc", &["nosuid", "noexec", "nodev"]),
    (
        "/dev",
        "tmpfs",
        &["nosuid", "noexec", "ro", "mode=755", "size=64k"],
    ),
    (
        "/dev/pts",
        "devpts",
        &[
            "nosuid",
            "noexec",
            "newinstance",
            "ptmxmode=0666",
            "mode=0620",
        ],
    ),
    ("/dev/mqueue", "mqueue", &["nosuid", "noexec", "nodev"]),
    ("/sys", "sysfs", &["nosuid", "noexec", "nodev", "ro"]),
    (
        "/sys/fs/cgroup",
        "cgroup",
        &["ro", "nosuid", "noexec", "nodev"],
    ),
];
/// The options of tmpfs itself that mean something here.
const TMPFS_OPTIONS: &[&str] = &["size=", "mode=", "nr_inodes=", "nr_blocks=", "uid=", "gid="];

pub(super) fn decide(mount: &Mount) -> Result<Decision, Error> {
    let destination = mount.destination();
    let kind = mount.typ().as_deref().unwrap_or("");
    match (kernel(destination), kind.trim_end_matches('2')) {
        (Some(mut ours), kind) if ours.mount.typ().as_deref() == Some(kind) => {
            // The group of new terminals. Programs such as `mesg` and `screen` expect `tty`.
            let mut options = mount.options().iter().flatten();
            let group = options.rfind(|it| kind == "devpts" && it.starts_with("gid="));
            ours.mount
                .options_mut()
                .get_or_insert_default()
                .extend(group.cloned());
            Ok(ours.into())
        }
        (_, "tmpfs") if destination.starts_with("/sys") => Ok(Decision::Drop("/sys is read-only")),
        (_, "tmpfs") => Ok(tmpfs(mount).into()),
        _ => refuse(
            format!("the mount of type {kind:?} at {}", destination.display()),
            "agentrt cannot tell what it would expose there",
            "mount it on the host, and pass that directory",
        ),
    }
}

/// Our own mount for `destination`, if the kernel's file systems have one there.
pub(super) fn kernel(destination: &Path) -> Option<Decided> {
    let (_, kind, options) = KERNEL.iter().find(|it| Path::new(it.0) == destination)?;
    Some(Decided {
        mount: new_mount(destination, kind, kind.as_ref(), options),
        kind: match *kind {
            "tmpfs" => MountKind::Dev,
            "sysfs" => MountKind::Sysfs,
            "cgroup" => MountKind::Cgroup,
            _ => MountKind::Namespaced,
        },
        reason: "the container gets its own, with agentrt's options",
    })
}

pub(super) fn tmpfs(asked: &Mount) -> Decided {
    let is_own = |option: &&String| TMPFS_OPTIONS.iter().any(|start| option.starts_with(start));
    let options: Vec<_> = asked
        .options()
        .iter()
        .flatten()
        .filter(is_own)
        .cloned()
        .collect();
    let writable = asks_to_write(asked);
    let copy_up = has(asked, "tmpcopyup");
    let flags = [
        ("nosuid", true),
        ("noexec", asks_for(asked, "noexec")),
        ("nodev", true),
        ("ro", !writable),
        ("tmpcopyup", copy_up),
    ];
    let flags = flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0);
    let all: Vec<_> = flags.chain(options.iter().map(String::as_str)).collect();
    let source = asked.source().as_deref().unwrap_or("tmpfs".as_ref());
    Decided {
        mount: new_mount(asked.destination(), "tmpfs", source, &all),
        kind: MountKind::Tmpfs {
            options,
            copy_up,
            writable,
        },
        reason: "a tmpfs ends with the container, and holds no device or setuid program",
    }
}

pub(super) fn private_shm() -> Decided {
    let mount = new_mount(
        "/dev/shm".as_ref(),
        "tmpfs",
        "shm".as_ref(),
        &["noexec", "mode=1777", "size=64m"],
    );
    Decided {
        reason: "shared memory is the container's own",
        ..tmpfs(&mount)
    }
}

/// Whatever the spec lists, /dev is ours and programs find /proc, terminals and shared memory.
pub(super) fn add_missing(decided: &mut Vec<Decided>) {
    let mut needed: Vec<_> = ["/proc", "/dev", "/dev/pts"]
        .iter()
        .filter_map(|it| kernel(it.as_ref()))
        .collect();
    needed.push(private_shm());
    if decided.iter().any(|it| it.kind == MountKind::Cgroup) {
        needed.extend(kernel("/sys".as_ref()));
    }
    for new in needed {
        if decided
            .iter()
            .all(|old| old.mount.destination() != new.mount.destination())
        {
            decided.push(new);
        }
    }
}
