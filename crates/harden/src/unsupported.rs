//! The fields that would have no effect here. Each is taken out with a record, so that none is passed over in silence.

use oci_spec::runtime::{Linux, LinuxResources, Process, Spec};

use crate::change::Changes;
use crate::error::{Error, refuse};
use crate::facts::Facts;

/// `process` has been hardened.
pub(crate) fn drop_from_spec(
    spec: &mut Spec,
    linux: &mut Linux,
    process: &Process,
    changes: &mut Changes,
) {
    let reason = "it is for another platform's runtime";
    spec.set_solaris(changes.set("solaris", spec.solaris(), None, reason));
    spec.set_windows(changes.set("windows", spec.windows(), None, reason));
    spec.set_zos(changes.set("zos", spec.zos(), None, reason));
    let reason = "only the profile says what a virtual machine is made of";
    spec.set_vm(changes.set("vm", spec.vm(), None, reason));
    let reason = "a container's id mappings belong in the section `linux`";
    spec.set_uid_mappings(changes.set("uidMappings", spec.uid_mappings(), None, reason));
    spec.set_gid_mappings(changes.set("gidMappings", spec.gid_mappings(), None, reason));

    let reason = "agentrt does not set it up";
    linux.set_intel_rdt(changes.set("linux.intelRdt", linux.intel_rdt(), None, reason));
    let label = linux.mount_label().clone().filter(|it| !it.is_empty());
    linux.set_mount_label(match process.selinux_label() {
        Some(_) => label,
        None => {
            let reason = "the process runs without an SELinux label, so its mounts need none";
            changes.set("linux.mountLabel", &label, None, reason)
        }
    });
}

pub(crate) fn drop_from_process(process: &mut Process, changes: &mut Changes) {
    let reason = "it is for Windows";
    process.set_command_line(changes.set(
        "process.commandLine",
        process.command_line(),
        None,
        reason,
    ));
    let user = process.user_mut();
    user.set_username(changes.set("process.user.username", user.username(), None, reason));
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
    resources.set_network(changes.set(
        "linux.resources.network",
        resources.network(),
        None,
        reason,
    ));
    let reason = "the container gets no such device";
    resources.set_rdma(changes.set("linux.resources.rdma", resources.rdma(), None, reason));
    if let Some(memory) = resources.memory_mut() {
        let reason = "the kernel's memory counts against the one limit";
        memory.set_kernel(changes.set(
            "linux.resources.memory.kernel",
            &memory.kernel(),
            None,
            reason,
        ));
        let reason = "the kernel always counts a cgroup's children";
        let path = "linux.resources.memory.useHierarchy";
        memory.set_use_hierarchy(changes.set(path, &memory.use_hierarchy(), None, reason));
    }
    if let Some(block_io) = resources.block_io_mut() {
        let reason = "it went with the CFQ scheduler, in Linux 5.0";
        let path = "linux.resources.blockIO.leafWeight";
        block_io.set_leaf_weight(changes.set(path, &block_io.leaf_weight(), None, reason));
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
        memory.set_kernel_tcp(changes.set(path, &memory.kernel_tcp(), None, reason));
        let path = "linux.resources.memory.swappiness";
        memory.set_swappiness(changes.set(path, &memory.swappiness(), None, reason));
    }
    if let Some(cpu) = resources.cpu_mut() {
        let path = "linux.resources.cpu.realtimeRuntime";
        cpu.set_realtime_runtime(changes.set(path, &cpu.realtime_runtime(), None, reason));
        let path = "linux.resources.cpu.realtimePeriod";
        cpu.set_realtime_period(changes.set(path, &cpu.realtime_period(), None, reason));
    }
}

fn drop_what_v1_lacks(resources: &mut LinuxResources, changes: &mut Changes) -> Result<(), Error> {
    refuse_unified(resources)?;
    if let Some(block_io) = resources.block_io_mut() {
        let reason = "agentrt sets it only under cgroup v2";
        let asked = block_io.weight_device().clone().filter(|it| !it.is_empty());
        block_io.set_weight_device(changes.set(
            "linux.resources.blockIO.weightDevice",
            &asked,
            None,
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
