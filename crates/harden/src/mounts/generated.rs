//! The files that agentrt writes for the container.

use std::path::Path;

use agentrt_protocol::inside;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, MountPlan, Place, new_bind};
use crate::facts::Facts;

pub(super) fn is_ours(mount: &Mount, facts: &Facts<'_>) -> bool {
    *mount == ours(mount.destination(), facts, "").mount
}

/// Our file or directory for `destination`. It has the same path beneath our own directory.
fn ours(destination: &Path, facts: &Facts<'_>, reason: &'static str) -> Decided {
    let source = facts
        .own_dir
        .join(destination.strip_prefix("/").unwrap_or(destination));
    Decided {
        mount: new_bind(destination, &source, false),
        kind: MountKind::Generated { source },
        reason,
    }
}

pub(super) fn add(
    decided: &mut Vec<Decided>,
    place: &Place<'_>,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    let hostname: String = place.hostname.split_whitespace().collect();
    let hosts = format!(
        "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t{hostname}\n"
    );
    let (names, user) = (
        "the gate resolves names, with the engine's file",
        "the sandbox user has an entry",
    );
    let files = [
        ("/etc/hosts", Some(hosts), names),
        (
            "/etc/resolv.conf",
            Some(format!("nameserver {}\n", inside::RESOLVER)),
            names,
        ),
        ("/etc/passwd", place.account.passwd.clone(), user),
        ("/etc/group", place.account.group.clone(), user),
    ];
    for (destination, text, reason) in files {
        let taken = decided
            .iter()
            .any(|it| it.mount.destination() == Path::new(destination));
        if let Some(text) = text.filter(|_| !taken) {
            plan.files
                .push((destination.trim_start_matches('/').into(), text));
            decided.push(ours(destination.as_ref(), facts, reason));
        }
    }
    decided.push(ours(
        inside::DIRECTORY.as_ref(),
        facts,
        "the workload can read its policy",
    ));
}
