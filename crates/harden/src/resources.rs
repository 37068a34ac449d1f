//! Memory and pids are always limited, and no device rule is widened.

use agentrt_policy::{Limits, Profile};
use oci_spec::runtime::{Linux, LinuxDeviceCgroup, LinuxResources, Spec};

use crate::change::Changes;

const UNSET: &str = "the engine set no limit, so the profile's applies";

pub(crate) fn force_limits(linux: &mut Linux, profile: &Profile, changes: &mut Changes) {
    let resources = linux.resources_mut().get_or_insert_default();
    for (file, value) in take_unlimited_files(resources) {
        changes.record(
            &format!("linux.resources.unified[{file}]"),
            value,
            (),
            UNSET,
        );
    }
    let memory = resources.memory_mut().get_or_insert_default();
    if memory.limit().is_none_or(|limit| limit <= 0) {
        // A limit below the reservation, or above the sum with swap, would be refused.
        let ours = signed(profile.limits.memory).max(memory.reservation().unwrap_or(0));
        let ours = memory
            .swap()
            .filter(|swap| *swap > 0)
            .map_or(ours, |swap| ours.min(swap));
        memory.set_limit(changes.set(
            "linux.resources.memory.limit",
            &memory.limit(),
            Some(ours),
            UNSET,
        ));
    }
    if memory.swap().is_none_or(|swap| swap == 0) {
        // The figure is for memory and swap together.
        let reason = "the engine set no limit, and swap would lift the one on memory";
        let path = "linux.resources.memory.swap";
        let asked = memory.swap();
        memory.set_swap(changes.set(path, &asked, memory.limit(), reason));
    }
    if memory.disable_oom_killer() == Some(true) {
        let reason = "a container at its limit would hang, and hold its memory";
        changes.record(
            "linux.resources.memory.disableOOMKiller",
            true,
            false,
            reason,
        );
        memory.set_disable_oom_killer(Some(false));
    }

    let asked = resources.pids().map(|pids| pids.limit());
    if asked.is_none_or(|limit| limit <= 0) {
        let ours = signed(profile.limits.pids);
        changes.record("linux.resources.pids.limit", asked, ours, UNSET);
        resources.pids_mut().get_or_insert_default().set_limit(ours);
    }

    // The cgroup manager adds the standard devices after this.
    let mut deny_all = LinuxDeviceCgroup::default();
    deny_all.set_allow(false).set_access(Some("rwm".into()));
    let reason = "only the standard devices may be opened";
    resources.set_devices(changes.set(
        "linux.resources.devices",
        resources.devices(),
        Some(vec![deny_all]),
        reason,
    ));
}

/// The entries of `unified` are written last, so these would lift a limit of ours.
fn take_unlimited_files(resources: &mut LinuxResources) -> Vec<(String, String)> {
    let lifts = |file: &String, value: &mut String| {
        ["memory.max", "pids.max"].contains(&file.trim_start_matches("./")) && value.trim() == "max"
    };
    let mut taken = Vec::new();
    if let Some(files) = resources.unified_mut() {
        taken.extend(files.extract_if(lifts));
    }
    taken.sort();
    taken
}

/// Whether the engine said how much swap the container of `spec` gets.
pub fn has_swap_limit(spec: &Spec) -> bool {
    let resources = spec.linux().as_ref().and_then(|it| it.resources().as_ref());
    let memory = resources.and_then(|it| it.memory().as_ref());
    let files = resources.and_then(|it| it.unified().as_ref());
    files.is_some_and(|it| it.contains_key("memory.swap.max"))
        || memory.and_then(|it| it.swap()).is_some_and(|it| it != 0)
}

/// Makes the resources of an `update` safe: "unlimited" means the profile's limit, 0 means no
/// change, and the device rules stay as they are. With `swap_is_ours`, swap stays off.
pub fn keep_limits(update: &mut LinuxResources, limits: &Limits, swap_is_ours: bool) {
    update.set_devices(None);
    for (file, _) in take_unlimited_files(update) {
        match file.ends_with("pids.max") {
            true => _ = update.pids_mut().get_or_insert_default().set_limit(-1),
            false => {
                _ = update
                    .memory_mut()
                    .get_or_insert_default()
                    .set_limit(Some(-1))
            }
        }
    }
    if let Some(memory) = update.memory_mut() {
        let limit = memory.limit().filter(|limit| *limit != 0);
        memory.set_limit(limit.map(|limit| {
            if limit < 0 {
                signed(limits.memory)
            } else {
                limit
            }
        }));
        let swap = memory.swap().filter(|swap| *swap != 0);
        memory.set_swap(swap.or(memory.limit().filter(|_| swap_is_ours)));
        memory.set_reservation(memory.reservation().filter(|bytes| *bytes != 0));
        memory.set_kernel(None).set_disable_oom_killer(None);
    }
    if let Some(cpu) = update.cpu_mut() {
        cpu.set_shares(cpu.shares().filter(|shares| *shares != 0));
        cpu.set_quota(cpu.quota().filter(|quota| *quota != 0));
        cpu.set_period(cpu.period().filter(|period| *period != 0));
        cpu.set_cpus(cpu.cpus().clone().filter(|list| !list.is_empty()));
        cpu.set_mems(cpu.mems().clone().filter(|list| !list.is_empty()));
    }
    if let Some(pids) = update.pids_mut().as_mut().filter(|pids| pids.limit() <= 0) {
        pids.set_limit(signed(limits.pids));
    }
}

fn signed(limit: u64) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}
