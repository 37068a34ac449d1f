//! The files that agentrt writes for the container.

use std::path::{Path, PathBuf};

use agentrt_protocol::inside;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, MountPlan, Place, new_bind, new_mount, special};
use crate::facts::{Engine, Facts};
use crate::trust::TrustStores;

const LOCAL_AUTHORITY: &str = "/usr/local/share/ca-certificates/agentrt.crt";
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
    let source = facts.own_dir.join(relative(destination));
    Decided {
        mount: new_bind(destination, &source, false),
        kind: MountKind::Generated { source },
        reason,
    }
}

/// Shows `text` at `destination`, unless the spec mounts something there.
pub(super) fn cover(
    destination: &str,
    text: String,
    reason: &'static str,
    decided: &mut Vec<Decided>,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    if !is_mounted(destination.as_ref(), decided) {
        plan.files.push((relative(destination.as_ref()), text));
        decided.push(ours(destination.as_ref(), facts, reason));
    }
}

fn is_mounted(destination: &Path, decided: &[Decided]) -> bool {
    decided
        .iter()
        .any(|it| it.mount.destination() == destination)
}

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix("/").unwrap_or(path).into()
}

/// As [`cover`], for a file that `useradd` or a package must be able to replace where the image is writable.
fn cover_or_store(
    destination: &Path,
    text: String,
    reason: &'static str,
    decided: &mut Vec<Decided>,
    facts: &Facts<'_>,
    plan: &mut MountPlan,
) {
    if is_mounted(destination, decided) {
        return;
    }
    plan.files.push((relative(destination), text));
    match is_in_the_layer(destination, decided) {
        true => plan.files_for_the_layer.push(destination.into()),
        false => decided.push(ours(destination, facts, reason)),
    }
}

/// Whether the whole image is writable, and no other mount lies over `path`.
fn is_in_the_layer(path: &Path, decided: &[Decided]) -> bool {
    let mut around = decided
        .iter()
        .filter(|it| path.starts_with(it.mount.destination()));
    is_mounted("/".as_ref(), decided) && around.all(|it| it.kind == MountKind::Writable)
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
    cover("/etc/hosts", hosts, names, decided, facts, plan);
    let resolver = format!("nameserver {}\n", inside::RESOLVER);
    cover("/etc/resolv.conf", resolver, names, decided, facts, plan);
    let account = place.account;
    for (destination, text) in [
        ("/etc/passwd", &account.passwd),
        ("/etc/group", &account.group),
    ] {
        if let Some(text) = text.clone() {
            let reason = "the sandbox user has an entry";
            cover_or_store(destination.as_ref(), text, reason, decided, facts, plan);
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
            let is_image = matches!(it.kind, MountKind::Writable | MountKind::KeptHome { .. })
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
        local_authority: Some(LOCAL_AUTHORITY.into())
            .filter(|it: &PathBuf| is_in_the_layer(it, decided)),
    };
    for store in stores
        .system
        .iter()
        .chain(&stores.java)
        .chain(&stores.local_authority)
    {
        cover_or_store(store, String::new(), SIGNS, decided, facts, plan);
    }
    decided.extend(stores.nss.as_deref().map(nss_database));
    plan.stores = stores;
}
