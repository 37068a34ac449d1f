//! A bind whose source lies in the rootfs, where an earlier mount of the spec provides it.
//!
//! It is bound from the container's own tree, so it has that mount's guards, and no symlink in it leads to the host.

use std::path::Path;

use agentrt_policy::Isolation;
use oci_spec::runtime::Mount;

use super::{Decided, MountKind, Place, asks_to_write, bind, new_bind, normal, paths};
use crate::error::{Error, refuse};
use crate::facts::Facts;

/// `None` if `asked` is no such mount.
pub(super) fn decide(
    asked: &Mount,
    earlier: &[Decided],
    place: &Place<'_>,
    facts: &Facts<'_>,
) -> Result<Option<Decided>, Error> {
    let Some(source) = asked.source().as_deref().filter(|_| bind::is_bind(asked)) else {
        return Ok(None);
    };
    let inside = source
        .strip_prefix(&facts.rootfs)
        .or_else(|_| source.strip_prefix(place.root));
    let Ok(of) = inside.map(|it| normal(&Path::new("/").join(it))) else {
        return Ok(None);
    };
    let around = earlier
        .iter()
        .filter(|it| of.starts_with(it.mount.destination()));
    let Some(provider) = around.max_by_key(|it| it.mount.destination()) else {
        return Ok(None);
    };
    let what = format!(
        "to show the container's {} at {} too",
        of.display(),
        asked.destination().display()
    );
    if paths::is_kernels(&of)
        || asked.destination().starts_with(&of)
        || of.starts_with(asked.destination())
    {
        return refuse(
            what,
            "agentrt repeats no mount of the kernel's, and none within itself",
            "leave that mount out",
        );
    }
    if place.context.isolation != Isolation::Native {
        return refuse(
            what,
            "another kernel would take the two for different files",
            "use the isolation `native`",
        );
    }
    let writable = asks_to_write(asked) && provider.kind.is_writable();
    Ok(Some(Decided {
        mount: new_bind(asked.destination(), source, writable),
        kind: MountKind::Rebind { of, writable },
        reason: "it shows what an earlier mount provides, with that mount's guards",
    }))
}

/// Mounts are made by their `depths`. These go after all others, in the spec's order, as each may provide for the next.
pub(super) fn put_last(decided: &[Decided], depths: &mut [usize]) {
    let mut deepest = depths.iter().copied().max().unwrap_or(0);
    let step = 2 * deepest + 1;
    for (mount, depth) in decided.iter().zip(depths) {
        if matches!(mount.kind, MountKind::Rebind { .. }) {
            deepest += step;
            *depth = deepest;
        }
    }
}
