//! A bind's own id mappings, which the members of a pod with a user namespace get for each volume.

use oci_spec::runtime::Mount;

use super::{Decided, MountKind, Place, has};
use crate::error::{Error, refuse};
use crate::process::IdMap;

/// A file that is stored with an inside id of `map` is shown with the outside one.
#[derive(Clone, Debug, PartialEq)]
pub struct MountIds {
    pub map: IdMap,
    /// Whether that goes for the mounts beneath the source too.
    pub is_recursive: bool,
}

impl MountIds {
    /// With only the option, the mappings are the container's.
    pub(super) fn of(mount: &Mount, place: &Place<'_>) -> Option<Self> {
        let own = IdMap::of(mount.uid_mappings(), mount.gid_mappings());
        let map = own.or_else(|| option_of(mount).and(place.context.id_map.clone()))?;
        Some(Self {
            map,
            is_recursive: has(mount, "ridmap"),
        })
    }
}

fn option_of(mount: &Mount) -> Option<&'static str> {
    ["ridmap", "idmap"].into_iter().find(|it| has(mount, it))
}

/// Gives `new` the mappings that were `asked` for. In a layer of agentrt's every file is the sandbox
/// user's, so those mounts go without, and their record shows it.
pub(super) fn carry_over(asked: &Mount, new: &mut Decided, place: &Place<'_>) -> Result<(), Error> {
    let shows_stored_owners = matches!(
        new.kind,
        MountKind::Plain { .. }
            | MountKind::ReadOnly { .. }
            | MountKind::ReadOnlyFile { .. }
            | MountKind::WriteThrough { .. }
    );
    let has_mappings = [asked.uid_mappings(), asked.gid_mappings()]
        .into_iter()
        .flatten()
        .any(|it| !it.is_empty());
    if !shows_stored_owners || !has_mappings && option_of(asked).is_none() {
        return Ok(());
    }
    let what = format!("the idmapped mount at {}", asked.destination().display());
    let Some(MountIds { map, .. }) = MountIds::of(asked, place) else {
        return refuse(
            what,
            "agentrt cannot tell which ids to map",
            "give it both uidMappings and gidMappings",
        );
    };
    let user = place.context.outside_user(place.process.user());
    let mut groups = user
        .additional_gids()
        .iter()
        .flatten()
        .copied()
        .chain([user.gid()]);
    let writes_as_root = map.uids.outside(0) == Some(user.uid())
        || groups.any(|gid| map.gids.outside(0) == Some(gid));
    if new.kind.is_writable() && writes_as_root {
        return refuse(
            what,
            "the workload's files would be stored as root's, and it could make them setuid",
            "mount it read-only, or map another owner to the container's user",
        );
    }
    new.mount.set_uid_mappings(asked.uid_mappings().clone());
    new.mount.set_gid_mappings(asked.gid_mappings().clone());
    let options = new.mount.options_mut().get_or_insert_default();
    options.extend(option_of(asked).map(Into::into));
    Ok(())
}
