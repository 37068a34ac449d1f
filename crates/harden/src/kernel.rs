//! What the spec would hand over of the kernel: devices, its files in /proc and /sys, its settings.

use agentrt_policy::Isolation;
use oci_spec::runtime::Linux;

use crate::change::Changes;
use crate::error::{Error, refuse};

/// `--privileged` empties the engine's lists, so these are our own.
const MASKED: &[&str] = &[
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY: &[&str] = &[
    "/proc/bus",
    "/proc/fs",
    "/proc/irq",
    "/proc/sys",
    "/proc/sysrq-trigger",
];

/// The settings that belong to a namespace, by how their names start. Any other is the host's.
const NAMESPACED: &[&str] = &[
    "net.",
    "fs.mqueue.",
    "kernel.msg",
    "kernel.sem",
    "kernel.shm",
    "kernel.domainname",
];

pub(crate) fn harden(
    linux: &mut Linux,
    isolation: Isolation,
    changes: &mut Changes,
) -> Result<(), Error> {
    drop_devices(linux, changes);
    if isolation != Isolation::Gvisor {
        force_masks(linux, changes);
    }
    drop_propagation(linux, changes);
    refuse_host_sysctls(linux)
}

fn drop_devices(linux: &mut Linux, changes: &mut Changes) {
    let reason =
        "the container gets null, zero, full, random, urandom and terminals, and no other device";
    let paths: Vec<_> = linux
        .devices()
        .iter()
        .flatten()
        .map(|device| device.path())
        .collect();
    if !paths.is_empty() {
        changes.record("linux.devices", paths, [(); 0], reason);
    }
    let names: Vec<_> = linux
        .net_devices()
        .iter()
        .flat_map(|devices| devices.keys())
        .collect();
    if !names.is_empty() {
        changes.record(
            "linux.netDevices",
            names,
            [(); 0],
            "the workload has loopback alone",
        );
    }
    linux.set_devices(None).set_net_devices(None);
}

fn force_masks(linux: &mut Linux, changes: &mut Changes) {
    let mut with = |path, asked: &Option<Vec<String>>, ours: &[&str]| {
        let mut all = asked.clone().unwrap_or_default();
        let missing = ours
            .iter()
            .map(ToString::to_string)
            .filter(|path| !all.contains(path));
        all.extend(missing.collect::<Vec<_>>());
        changes.set(
            path,
            asked,
            Some(all),
            "these files tell of the host, or steer it",
        )
    };
    linux.set_masked_paths(with("linux.maskedPaths", linux.masked_paths(), MASKED));
    linux.set_readonly_paths(with(
        "linux.readonlyPaths",
        linux.readonly_paths(),
        READ_ONLY,
    ));
}

fn drop_propagation(linux: &mut Linux, changes: &mut Changes) {
    let reason = "a mount that the host makes later would arrive writable";
    linux.set_rootfs_propagation(changes.set(
        "linux.rootfsPropagation",
        linux.rootfs_propagation(),
        None,
        reason,
    ));
}

fn refuse_host_sysctls(linux: &Linux) -> Result<(), Error> {
    let namespaced = |name: &str| {
        let name = name.replace('/', ".");
        NAMESPACED.iter().any(|start| name.starts_with(start)) && !name.contains("..")
    };
    match linux
        .sysctl()
        .iter()
        .flat_map(|all| all.keys())
        .find(|name| !namespaced(name))
    {
        Some(name) => refuse(
            format!("the sysctl {name}"),
            "it would change the host",
            "leave it out",
        ),
        None => Ok(()),
    }
}
