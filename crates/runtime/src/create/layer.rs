//! Who owns the files of a container's rootfs, as the runtime numbers users.

use agentrt_linux::idmap::Owner;
use agentrt_protocol::warden::EngineLayer;
use oci_spec::runtime::{LinuxNamespaceType, Spec};

use crate::bundle::Bundle;
use crate::prepare::Prepared;

/// `None` if the rootfs is no engine's, or does not go with the container.
pub(super) fn of(bundle: &Bundle, prepared: &Prepared) -> Option<EngineLayer> {
    let engine = prepared.caller.engine;
    let rootfs = agentrt_stage::engines_layer(&prepared.rootfs, &bundle.dir, engine)?;
    let asked = bundle.spec.process().as_ref()?.user();
    let is_mapped = has_user_namespace(&bundle.spec);
    // Without root, a map can also be our own, which has the caller alone.
    let author = match is_mapped {
        true => prepared.hardened.context().outside_user(asked),
        false => asked.clone(),
    };
    Some(EngineLayer {
        rootfs,
        rootless: prepared.rootless,
        root: images_root(bundle, prepared),
        user: sandbox_user(prepared),
        author: (author.uid(), author.gid()),
        // The workload writes the labels, so under a map they could name a user whom the engine has not given it.
        has_labels: prepared.hardened.mounts().is_image_writable() && !is_mapped,
    })
}

pub(super) fn sandbox_user(prepared: &Prepared) -> Owner {
    let hardened = &prepared.hardened;
    let user = hardened.process().process().user();
    let user = hardened.context().outside_user(user);
    (user.uid(), user.gid())
}

pub(super) fn images_root(bundle: &Bundle, prepared: &Prepared) -> Owner {
    let context = prepared.hardened.context();
    match context.outside_uid(0).zip(context.outside_gid(0)) {
        Some(root) if has_user_namespace(&bundle.spec) => root,
        // A map of our own, as without root, only renames the caller, whose the image's files are.
        _ => (0, 0),
    }
}

fn has_user_namespace(spec: &Spec) -> bool {
    let namespaces = spec.linux().iter().flat_map(|it| it.namespaces());
    (namespaces.flatten()).any(|it| it.typ() == LinuxNamespaceType::User)
}
