//! A spec limits memory and swap together, as cgroup v1 does. Version 2 limits swap by itself.

use agentrt_linux::cgroup::{Cgroup, V2_SWAP_FILE};
use oci_spec::runtime::{LinuxMemory, LinuxResources};

/// Makes the limits on memory in `resources` fit `cgroup`.
pub(super) fn settle(cgroup: &Cgroup, resources: &mut LinuxResources) {
    let Some(memory) = resources.memory_mut() else {
        return;
    };
    if matches!(cgroup, Cgroup::V2(_)) && memory.limit().is_some() != memory.swap().is_some() {
        complete(memory, cgroup.memory_limits());
    }
    // A kernel that does not count swap can still be told to use none.
    if !cgroup.counts_swap() && memory.swap() == memory.limit() {
        memory.set_swap(None);
        if matches!(cgroup, Cgroup::V1(_)) && memory.limit().is_some() {
            memory.set_swappiness(Some(0));
        }
    }
}

/// An update that names one of the two limits leaves the other, and version 2 needs both to find their difference.
fn complete(asked: &mut LinuxMemory, (memory, with_swap): (Option<u64>, Option<u64>)) {
    let signed = |bytes: Option<u64>| i64::try_from(bytes?).ok();
    match (asked.limit(), asked.swap()) {
        (Some(limit), None) => asked.set_swap(signed(with_swap).map(|it| it.max(limit))),
        (None, Some(_)) => asked.set_limit(signed(memory)),
        _ => asked,
    };
}

/// Under version 2 "no swap" is a limit of 0, which libcgroups takes for "leave it".
pub(super) fn spelled_out(mut resources: LinuxResources) -> LinuxResources {
    let has_no_swap = (resources.memory().as_ref())
        .is_some_and(|it| it.swap() == it.limit() && it.limit().is_some_and(|bytes| bytes > 0));
    if has_no_swap {
        let files = resources.unified_mut().get_or_insert_default();
        files.entry(V2_SWAP_FILE.into()).or_insert("0".into());
    }
    resources
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_update_keeps_the_limit_that_it_does_not_name() {
        let completed = |asked, with_swap| {
            let mut memory: LinuxMemory = from_value(asked).unwrap();
            complete(&mut memory, (Some(16), with_swap));
            (memory.limit(), memory.swap())
        };
        assert_eq!(
            completed(json!({"limit": 32}), Some(64)),
            (Some(32), Some(64))
        );
        assert_eq!(
            completed(json!({"limit": 96}), Some(64)),
            (Some(96), Some(96))
        );
        assert_eq!(completed(json!({"limit": 32}), None), (Some(32), None));
        assert_eq!(
            completed(json!({"swap": -1}), Some(64)),
            (Some(16), Some(-1))
        );
        assert_eq!(completed(json!({"reservation": 8}), Some(64)), (None, None));
    }

    #[test]
    fn no_swap_is_written_under_version_2() {
        let written = |resources| {
            json!(spelled_out(from_value(resources).unwrap()).unified())[V2_SWAP_FILE].clone()
        };
        let none = json!({"limit": 4096, "swap": 4096});
        assert_eq!(written(json!({"memory": none})), "0");
        assert_eq!(
            written(json!({"memory": none, "unified": {V2_SWAP_FILE: "8192"}})),
            "8192"
        );
        for memory in [
            json!({"limit": 4096, "swap": 8192}),
            json!({"limit": -1, "swap": -1}),
            json!({"reservation": 4096}),
        ] {
            assert_eq!(written(json!({"memory": memory})), json!(null));
        }
    }
}
