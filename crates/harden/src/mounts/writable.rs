//! The directories of the rootfs that the sandbox user may write to.

use std::path::Path;

use agentrt_policy::Profile;
use oci_spec::runtime::Mount;

use super::paths::{expand, is_kernels, is_system_directory};
use super::{Decided, MountKind, Place, new_bind};
use crate::facts::{Engine, Facts};

pub(super) fn is_ours(mount: &Mount, facts: &Facts<'_>) -> bool {
    *mount == self_bind(mount.destination(), facts)
}

fn self_bind(directory: &Path, facts: &Facts<'_>) -> Mount {
    let source = facts
        .rootfs
        .join(directory.strip_prefix("/").unwrap_or(directory));
    new_bind(directory, &source, true)
}

pub(super) fn add(
    decided: &mut Vec<Decided>,
    asked: &[Mount],
    place: &Place<'_>,
    profile: &Profile,
    facts: &Facts<'_>,
) {
    if facts.engine == (Engine::Kubernetes { pause: true }) {
        return;
    }
    let mut mounted = Vec::new();
    for destination in decided.iter().map(|it| it.mount.destination()) {
        mounted.extend(
            facts
                .probe
                .image_directory(destination)
                .into_iter()
                .chain([destination.clone()]),
        );
    }
    for entry in &profile.filesystem.writable {
        let named = expand(entry, place);
        let Some(real) = facts.probe.image_directory(&named) else {
            continue;
        };
        // Only the operator can open a system directory, and only by its real name.
        let by_name = entry.starts_with('/') && real == named && !is_kernels(&real);
        let covered = mounted
            .iter()
            .any(|it| real.starts_with(it) || named.starts_with(it));
        let mount = self_bind(&real, facts);
        // `--read-only` keeps the image's own files so. The places for scratch work stay.
        let forbidden = place.read_only_asked
            && (entry.starts_with("$CWD") || entry == "/")
            && !asked.contains(&mount);
        if (by_name || !is_system_directory(&real))
            && !covered
            && !forbidden
            && decided.iter().all(|it| it.mount != mount)
        {
            decided.push(Decided {
                mount,
                kind: MountKind::Writable,
                reason: "filesystem.writable names it",
            });
        }
    }
}
