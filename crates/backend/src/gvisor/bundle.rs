//! The spec that runsc gets. It is written from nothing, so no part of the engine's reaches runsc unread.

use std::path::Path;

use agentrt_harden::{MountKind, PlannedMount};
use rustix::process::Resource;
use serde_json::{Value, json};

use crate::stand_in::jail;
use crate::{Blueprint, rlimits};

/// Each process starts as the stub, which takes all else from its order. With a `HOME`, runsc looks no user up.
pub(super) fn stub_process(groups: &[u32]) -> Value {
    let groups = [&[0], groups].concat();
    json!({
        "user": {"uid": 0, "gid": 0, "additionalGids": groups},
        "args": [agentrt_inside::stub::NAME],
        "env": ["HOME=/"],
        "cwd": "/",
        "capabilities": {"bounding": [], "effective": [], "permitted": [], "inheritable": []},
        "noNewPrivileges": true,
    })
}

pub(super) fn spec(blueprint: &Blueprint<'_>, groups: &[u32], pids: u64) -> Value {
    let hardened = blueprint.hardened;
    let mut process = stub_process(groups);
    process["rlimits"] = ceilings(blueprint, pids).into();

    let own = |destination, kind, options: &[&str]| json!({"destination": destination, "type": kind, "source": kind, "options": options});
    let mut mounts = vec![
        own("/proc", "proc", &[]),
        own("/dev", "tmpfs", &[]),
        own("/dev/pts", "devpts", &[]),
        own("/sys", "sysfs", &["ro"]),
    ];
    let staged = &blueprint.root.mounts;
    mounts.extend(staged.iter().filter_map(bind));
    // runsc would cover an empty /tmp with a tmpfs. It passes over a mount of a type that it does not know.
    if staged.iter().all(|it| it.destination != Path::new("/tmp")) {
        mounts.push(own("/tmp", "as-it-is", &[]));
    }
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": jail::ROOTFS, "readonly": !hardened.mounts().is_image_writable()},
        "hostname": hardened.context().hostname,
        "process": process,
        "mounts": mounts,
        "linux": {},
    })
}

/// The host enforces each staged mount anyway. With its own record of them, gVisor also reports them truly.
fn bind(staged: &PlannedMount) -> Option<Value> {
    if matches!(
        staged.kind,
        MountKind::Namespaced | MountKind::Dev | MountKind::Sysfs | MountKind::Cgroup
    ) {
        return None;
    }
    let destination = staged.destination.to_string_lossy();
    let mut options = vec![
        "rbind",
        if staged.kind.is_writable() {
            "rw"
        } else {
            "ro"
        },
    ];
    options.extend(staged.noexec.then_some("noexec"));
    // A named semaphore is linked into place there, and gVisor takes each name of a host's file for another file.
    // So a process would never wake one that waits under the other name.
    let is_scratch = matches!(
        staged.kind,
        MountKind::Tmpfs { .. } | MountKind::Plain { .. }
    );
    if destination == "/dev/shm" && is_scratch {
        let size = size_option(&staged.kind);
        options[0] = "mode=1777";
        options.extend(size.as_deref());
        return Some(
            json!({"destination": destination, "type": "tmpfs", "source": "shm", "options": options}),
        );
    }
    let source = format!("{}{destination}", jail::ROOTFS);
    Some(json!({"destination": destination, "type": "bind", "source": source, "options": options}))
}

/// The option that gives a tmpfs of gVisor's the size of this mount.
fn size_option(kind: &MountKind) -> Option<String> {
    match kind {
        MountKind::Tmpfs { options, .. } => {
            // gVisor takes no percentage. Without a size, the limit on memory is the bound.
            let size = options
                .iter()
                .rfind(|it| it.starts_with("size=") && !it.ends_with('%'));
            size.cloned()
        }
        MountKind::Plain { source, .. } => {
            let room = rustix::fs::statvfs(source).ok()?;
            Some(format!("size={}", room.f_blocks * room.f_frsize))
        }
        _ => None,
    }
}

/// The limits that every stub starts with. It has no capability, so it can only lower them to its command's.
fn ceilings(blueprint: &Blueprint<'_>, pids: u64) -> Vec<Value> {
    let asked = blueprint
        .hardened
        .process()
        .process()
        .rlimits()
        .iter()
        .flatten();
    let mut ceilings = Vec::new();
    for limit in asked.filter(|it| rlimits::resource(it.typ()) != Resource::Nproc) {
        ceilings.push(json!({"type": limit.typ(), "soft": limit.hard(), "hard": limit.hard()}));
    }
    ceilings.push(json!({"type": "RLIMIT_NPROC", "soft": pids, "hard": pids}));
    ceilings
}
