//! The files that agentrt writes for the container.

use std::path::Path;

use agentrt_protocol::inside;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, MountPlan, Place, new_bind};
use crate::facts::{Engine, Facts};

/// Where Debian, Fedora, openSUSE and Alpine keep the certificates that they trust.
pub const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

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
    inspects: bool,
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
    // Some clients, such as GNU wget, read the system's roots and no variable.
    let in_image = |path: &&str| facts.probe.image_file(path.as_ref()).is_some();
    let roots = SYSTEM_ROOTS
        .into_iter()
        .filter(|_| inspects)
        .find(in_image)
        .map(Path::new);
    // What `sandbox` has mounted there is its image.
    let is_mounted = |path: &Path| {
        facts.engine != Engine::Sandbox
            && decided.iter().any(|it| {
                path.starts_with(it.mount.destination()) && it.kind != MountKind::Writable
            })
    };
    if let Some(roots) = roots.filter(|path| !is_mounted(path)) {
        let file = roots.strip_prefix("/").unwrap_or(roots);
        plan.files.push((file.into(), String::new()));
        plan.system_roots = Some(file.into());
        decided.push(ours(
            roots,
            facts,
            "the gate signs for the hosts that it inspects",
        ));
    }
    decided.push(ours(
        inside::DIRECTORY.as_ref(),
        facts,
        "the workload can read its policy",
    ));
}
