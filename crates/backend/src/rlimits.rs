//! Resource limits. The seal sets them last, so they cannot starve the set-up.

use oci_spec::runtime::{PosixRlimitType as Type, Process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use agentrt_harden::HardenedSpec;
use agentrt_linux::{Context, fd};

use crate::Result;

/// The limits of `process`, to be set in this order. `fallback` is the memory and the pids that no
/// cgroup limits.
pub(crate) fn of(process: &Process, fallback: Option<(u64, u64)>) -> Vec<(Resource, Rlimit)> {
    let finite = |value| (value != u64::MAX).then_some(value);
    let mut limits = Vec::new();
    let mut asked = process.rlimits().iter().flatten();
    if asked.all(|it| it.typ() != Type::RlimitNofile) {
        limits.extend(fd::limit_before_raising().map(|limit| (Resource::Nofile, limit)));
    }
    for asked in process.rlimits().iter().flatten() {
        limits.push((
            resource(asked.typ()),
            Rlimit {
                current: finite(asked.soft()),
                maximum: finite(asked.hard()),
            },
        ));
    }
    if let Some((memory, pids)) = fallback {
        cap(&mut limits, Resource::Data, memory);
        cap(&mut limits, Resource::Nproc, pids);
    }
    limits
}

/// The container's limits, which `harden` has seen to.
pub(crate) fn memory_and_pids(hardened: &HardenedSpec) -> (u64, u64) {
    let resources = hardened.resources();
    let memory = resources
        .memory()
        .and_then(|it| it.limit())
        .unwrap_or(i64::MAX);
    let pids = resources.pids().map_or(i64::MAX, |it| it.limit());
    (memory.unsigned_abs(), pids.unsigned_abs())
}

/// So many bytes of `memory` as this machine has.
pub(crate) fn at_most_the_hosts(memory: u64) -> u64 {
    let machine = rustix::system::sysinfo();
    memory.min(machine.totalram.saturating_mul(machine.mem_unit.into()))
}

/// Lowers `resource` to `most`, from what the spec asked for or else from our own limit.
fn cap(limits: &mut Vec<(Resource, Rlimit)>, resource: Resource, most: u64) {
    let before = match limits.iter().rfind(|(listed, _)| *listed == resource) {
        Some((_, asked)) => *asked,
        None => getrlimit(resource),
    };
    let lowered = |limit: Option<u64>| Some(limit.unwrap_or(u64::MAX).min(most));
    limits.push((
        resource,
        Rlimit {
            current: lowered(before.current),
            maximum: lowered(before.maximum),
        },
    ));
}

/// Raising one takes a capability that the seal will have dropped.
pub(crate) fn raise_hard_limits(limits: &[(Resource, Rlimit)]) -> Result<()> {
    for (resource, wanted) in limits {
        let now = getrlimit(*resource);
        if wanted.maximum.unwrap_or(u64::MAX) > now.maximum.unwrap_or(u64::MAX) {
            let raised = setrlimit(
                *resource,
                Rlimit {
                    maximum: wanted.maximum,
                    ..now
                },
            );
            raised.or_cannot(format_args!("raise the hard limit {resource:?}"))?;
        }
    }
    Ok(())
}

pub(crate) fn resource(kind: Type) -> Resource {
    match kind {
        Type::RlimitCpu => Resource::Cpu,
        Type::RlimitFsize => Resource::Fsize,
        Type::RlimitData => Resource::Data,
        Type::RlimitStack => Resource::Stack,
        Type::RlimitCore => Resource::Core,
        Type::RlimitRss => Resource::Rss,
        Type::RlimitNproc => Resource::Nproc,
        Type::RlimitNofile => Resource::Nofile,
        Type::RlimitMemlock => Resource::Memlock,
        Type::RlimitAs => Resource::As,
        Type::RlimitLocks => Resource::Locks,
        Type::RlimitSigpending => Resource::Sigpending,
        Type::RlimitMsgqueue => Resource::Msgqueue,
        Type::RlimitNice => Resource::Nice,
        Type::RlimitRtprio => Resource::Rtprio,
        Type::RlimitRttime => Resource::Rttime,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fallback_lowers_a_limit_and_never_raises_one() {
        let rlimits = json!([
            {"type": "RLIMIT_DATA", "soft": 10, "hard": u64::MAX},
            {"type": "RLIMIT_NPROC", "soft": 3, "hard": 4},
        ]);
        let mut process = Process::default();
        process.set_rlimits(serde_json::from_value(rlimits).unwrap());
        let last_two = |fallback| {
            let limits = of(&process, fallback);
            [2, 1]
                .map(|back| limits[limits.len() - back].1)
                .map(|it| (it.current, it.maximum))
        };
        assert_eq!(last_two(None), [(Some(10), None), (Some(3), Some(4))]);
        assert_eq!(
            last_two(Some((100, 50))),
            [(Some(10), Some(100)), (Some(3), Some(4))]
        );
    }
}
