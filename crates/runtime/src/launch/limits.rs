//! Resource limits. The seal sets them last, so they cannot starve the set-up.

use oci_spec::runtime::{PosixRlimitType as Type, Process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::error::{Context, Result};

/// The limits of `process`. `fallback` is the memory and the pids that no cgroup limits.
pub(crate) fn rlimits(process: &Process, fallback: Option<(u64, u64)>) -> Vec<(Resource, Rlimit)> {
    let finite = |value| Some(value).filter(|value| *value != u64::MAX);
    let asked = process.rlimits().iter().flatten();
    let mut limits: Vec<_> = asked
        .map(|it| {
            (
                resource(it.typ()),
                Rlimit {
                    current: finite(it.soft()),
                    maximum: finite(it.hard()),
                },
            )
        })
        .collect();
    for (resource, most) in fallback
        .into_iter()
        .flat_map(|(memory, pids)| [(Resource::Data, memory), (Resource::Nproc, pids)])
    {
        let other = limits
            .iter()
            .rfind(|it| it.0 == resource)
            .map_or_else(|| getrlimit(resource), |it| it.1);
        let lower = |other: Option<u64>| Some(other.map_or(most, |other| other.min(most)));
        limits.push((
            resource,
            Rlimit {
                current: lower(other.current),
                maximum: lower(other.maximum),
            },
        ));
    }
    limits
}

/// Raising one takes a capability that the seal will have dropped.
pub(super) fn raise_hard_limits(limits: &[(Resource, Rlimit)]) -> Result<()> {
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

fn resource(kind: Type) -> Resource {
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
