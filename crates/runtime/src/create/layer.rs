//! Who owns the files of a container's rootfs, as the runtime numbers users.

use agentrt_harden::IdMap;
use agentrt_linux::idmap::Owner;
use agentrt_protocol::warden::EngineLayer;
use oci_spec::runtime::LinuxNamespaceType;

use crate::bundle::Bundle;
use crate::prepare::Prepared;

/// `None` if the rootfs is no engine's, or does not go with the container.
pub(super) fn of(bundle: &Bundle, prepared: &Prepared) -> Option<EngineLayer> {
    let engine = prepared.caller.engine;
    let rootfs = agentrt_stage::engines_layer(&prepared.rootfs, &bundle.dir, engine)?;
    let asked = bundle.spec.process().as_ref()?.user();
    let map = engines_map(bundle, prepared);
    let root = images_root(bundle, prepared);
    Some(EngineLayer {
        rootfs,
        rootless: prepared.rootless,
        root,
        user: sandbox_user(prepared),
        author: stored_as(map.as_ref(), (asked.uid(), asked.gid())).unwrap_or(root),
        // The workload writes the labels, so under a map they could name a user whom the engine has not given it.
        has_labels: prepared.hardened.mounts().is_image_writable() && map.is_none(),
    })
}

pub(super) fn sandbox_user(prepared: &Prepared) -> Owner {
    let hardened = &prepared.hardened;
    let user = hardened.process().process().user();
    let user = hardened.context().outside_user(user);
    (user.uid(), user.gid())
}

pub(super) fn images_root(bundle: &Bundle, prepared: &Prepared) -> Owner {
    stored_as(engines_map(bundle, prepared).as_ref(), (0, 0)).unwrap_or((0, 0))
}

/// The map by which the engine stores the image's owners. Without root, the container runs under another,
/// in which the sandbox user is the caller.
fn engines_map(bundle: &Bundle, prepared: &Prepared) -> Option<IdMap> {
    let linux = bundle.spec.linux().as_ref()?;
    let mut namespaces = linux.namespaces().iter().flatten();
    namespaces.find(|it| it.typ() == LinuxNamespaceType::User)?;
    // A pod's member may name only the namespace that it joins.
    IdMap::of(linux.uid_mappings(), linux.gid_mappings())
        .or_else(|| prepared.hardened.context().id_map.clone())
}

fn stored_as(map: Option<&IdMap>, (uid, gid): Owner) -> Option<Owner> {
    map.map_or(Some((uid, gid)), |it| {
        it.uids.outside(uid).zip(it.gids.outside(gid))
    })
}
