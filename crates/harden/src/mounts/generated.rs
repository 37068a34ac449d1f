//! The files that agentrt writes for the container.

use std::path::{Path, PathBuf};

use agentrt_protocol::inside;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, MountPlan, Place, new_bind, new_mount, special};
use crate::facts::{Engine, Facts};
use crate::trust::TrustStores;

const SIGNS: &str = "the gate signs for the hosts whose TLS it opens";

pub(super) fn is_ours(mount: &Mount, place: &Place<'_>, facts: &Facts<'_>) -> bool {
    *mount == ours(mount.destination(), facts, "").mount
        || (place.stores.nss.iter()).any(|directory| *mount == nss_database(directory).mount)
}

/// NSS passes over a database that it cannot write to.
fn nss_database(directory: &Path) -> Decided {
    let options = ["noexec", "size=8m", "mode=700"];
    let mount = new_mount(directory, "tmpfs", "nssdb".as_ref(), &options);
    Decided {
        reason: SIGNS,
        ..special::tmpfs(&mount)
    }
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
    let names = "the gate resolves names, with the engine's file";
    let user = "the sandbox user has an entry";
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
    cover_trust_stores(decided, place, facts, plan);
    decided.push(ours(
        inside::DIRECTORY.as_ref(),
        facts,
        "the workload can read its policy",
    ));
}

fn cover_trust_stores(
    decided: &mut Vec<Decided>,
    place: &Place<'_>,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    // A file that is mounted there hides the image's, and may be changed by its owner. What `sandbox`
    // has mounted is its image.
    let is_the_images = |path: &&PathBuf| {
        decided.iter().all(|it| {
            let is_image = it.kind == MountKind::Writable
                || facts.engine == Engine::Sandbox && !it.kind.is_writable();
            is_image || !path.starts_with(it.mount.destination())
        })
    };
    let is_free = |path: &&PathBuf| decided.iter().all(|it| it.mount.destination() != *path);
    let stores = TrustStores {
        system: place.stores.system.iter().find(is_the_images).cloned(),
        java: place
            .stores
            .java
            .iter()
            .filter(is_the_images)
            .cloned()
            .collect(),
        nss: place
            .stores
            .nss
            .iter()
            .filter(is_the_images)
            .find(is_free)
            .cloned(),
    };
    for store in stores.system.iter().chain(&stores.java) {
        let file = store.strip_prefix("/").unwrap_or(store);
        plan.files.push((file.into(), String::new()));
        decided.push(ours(store, facts, SIGNS));
    }
    decided.extend(stores.nss.as_deref().map(nss_database));
    plan.stores = stores;
}
