//! Memory and pids are always limited, and no device rule is widened.

use agentrt_policy::{Limits, Profile};
use oci_spec::runtime::{Linux, LinuxDeviceCgroup, LinuxResources};

use crate::change::Changes;

const UNSET: &str = "the engine set no limit, so the profile's applies";

pub(crate) fn force_limits(linux: &mut Linux, profile: &Profile, changes: &mut Changes) {
    let resources = linux.resources_mut().get_or_insert_default();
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

/// Makes the resources of an `update` safe: "unlimited" means the profile's limit, 0 means no
/// change, and the device rules stay as they are.
pub fn keep_limits(update: &mut LinuxResources, limits: &Limits) {
    update.set_devices(None);
    if let Some(memory) = update.memory_mut() {
        let limit = memory.limit().filter(|limit| *limit != 0);
        memory.set_limit(limit.map(|limit| {
            if limit < 0 {
                signed(limits.memory)
            } else {
                limit
            }
        }));
        memory.set_swap(memory.swap().filter(|swap| *swap != 0));
        memory.set_reservation(memory.reservation().filter(|bytes| *bytes != 0));
        memory.set_kernel(None).set_disable_oom_killer(None);
    }
    if let Some(pids) = update.pids_mut().as_mut().filter(|pids| pids.limit() <= 0) {
        pids.set_limit(signed(limits.pids));
    }
}

fn signed(limit: u64) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}
