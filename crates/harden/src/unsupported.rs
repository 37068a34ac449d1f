//! The fields that would have no effect here. Each is taken out with a record, so that none is passed over in silence.

use oci_spec::runtime::{Linux, LinuxResources, Process, Spec};
use serde::Serialize;

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::Facts;

/// Gives what is left of the field at `path`, which is nothing.
fn take<T: Serialize>(
    changes: &mut Changes,
    path: &str,
    asked: &Option<T>,
    reason: &str,
) -> Option<T> {
    if let Some(asked) = asked {
        changes.record(path, asked, (), reason);
    }
    None
}

/// `process` has been hardened.
pub(crate) fn drop_from_spec(
    spec: &mut Spec,
    linux: &mut Linux,
    process: &Process,
    changes: &mut Changes,
) {
    let reason = "it is for another platform's runtime";
    spec.set_solaris(take(changes, "solaris", spec.solaris(), reason));
    spec.set_windows(take(changes, "windows", spec.windows(), reason));
    spec.set_zos(take(changes, "zos", spec.zos(), reason));
    let reason = "only the profile says what a virtual machine is made of";
    spec.set_vm(take(changes, "vm", spec.vm(), reason));
    let reason = "a container's id mappings belong in the section `linux`";
    spec.set_uid_mappings(take(changes, "uidMappings", spec.uid_mappings(), reason));
    spec.set_gid_mappings(take(changes, "gidMappings", spec.gid_mappings(), reason));

    let reason = "agentrt does not set it up";
    linux.set_intel_rdt(take(changes, "linux.intelRdt", linux.intel_rdt(), reason));
    let label = linux.mount_label().clone().filter(|it| !it.is_empty());
    linux.set_mount_label(match process.selinux_label() {
        Some(_) => label,
        None => {
            let reason = "the process runs without an SELinux label, so its mounts need none";
            take(changes, "linux.mountLabel", &label, reason)
        }
    });
}

pub(crate) fn drop_from_process(process: &mut Process, changes: &mut Changes) {
    let reason = "it is for Windows";
    process.set_command_line(take(
        changes,
        "process.commandLine",
        process.command_line(),
        reason,
    ));
    let user = process.user_mut();
    user.set_username(take(
        changes,
        "process.user.username",
        user.username(),
        reason,
    ));
}

pub(crate) fn drop_from_resources(
    linux: &mut Linux,
    facts: &Facts<'_>,
    changes: &mut Changes,
) -> Result<(), Error> {
    let Some(resources) = linux.resources_mut() else {
        return Ok(());
    };
    let reason = "the workload's packets go no further than the gate";
    resources.set_network(take(
        changes,
        "linux.resources.network",
        resources.network(),
        reason,
    ));
    let reason = "the container gets no such device";
    resources.set_rdma(take(
        changes,
        "linux.resources.rdma",
        resources.rdma(),
        reason,
    ));
    if let Some(memory) = resources.memory_mut() {
        let reason = "the kernel's memory counts against the one limit";
        memory.set_kernel(take(
            changes,
            "linux.resources.memory.kernel",
            &memory.kernel(),
            reason,
        ));
        let reason = "the kernel always counts a cgroup's children";
        let path = "linux.resources.memory.useHierarchy";
        memory.set_use_hierarchy(take(changes, path, &memory.use_hierarchy(), reason));
    }
    if let Some(block_io) = resources.block_io_mut() {
        let reason = "it went with the CFQ scheduler, in Linux 5.0";
        let path = "linux.resources.blockIO.leafWeight";
        block_io.set_leaf_weight(take(changes, path, &block_io.leaf_weight(), reason));
    }
    match facts.has_cgroup_v2 {
        true => drop_what_v2_lacks(resources, changes),
        false => drop_what_v1_lacks(resources, changes)?,
    }
    Ok(())
}

fn drop_what_v2_lacks(resources: &mut LinuxResources, changes: &mut Changes) {
    let reason = "cgroup v2 has no such setting";
    if let Some(memory) = resources.memory_mut() {
        let path = "linux.resources.memory.kernelTCP";
        memory.set_kernel_tcp(take(changes, path, &memory.kernel_tcp(), reason));
        let path = "linux.resources.memory.swappiness";
        memory.set_swappiness(take(changes, path, &memory.swappiness(), reason));
    }
    if let Some(cpu) = resources.cpu_mut() {
        let path = "linux.resources.cpu.realtimeRuntime";
        cpu.set_realtime_runtime(take(changes, path, &cpu.realtime_runtime(), reason));
        let path = "linux.resources.cpu.realtimePeriod";
        cpu.set_realtime_period(take(changes, path, &cpu.realtime_period(), reason));
    }
}

fn drop_what_v1_lacks(resources: &mut LinuxResources, changes: &mut Changes) -> Result<(), Error> {
    refuse_unified(resources)?;
    if let Some(block_io) = resources.block_io_mut() {
        let reason = "agentrt sets it only under cgroup v2";
        let asked = block_io.weight_device().clone().filter(|it| !it.is_empty());
        block_io.set_weight_device(take(
            changes,
            "linux.resources.blockIO.weightDevice",
            &asked,
            reason,
        ));
    }
    Ok(())
}

/// For a host with cgroup v1.
pub fn refuse_unified(resources: &LinuxResources) -> Result<(), Error> {
    if resources.unified().iter().all(|files| files.is_empty()) {
        return Ok(());
    }
    refuse(
        "linux.resources.unified",
        "it names files of cgroup v2, and this host has version 1",
        "use the other fields of linux.resources, or boot with cgroup v2",
    )
}
