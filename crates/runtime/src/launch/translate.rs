//! From what `harden` returned to what libcontainer is asked to do: the part that neither staging
//! nor the seal does.

use std::path::{Path, PathBuf};

use agentrt_harden::{Context, HardenedProcess, MountKind, Outer};
use agentrt_sys::fd::proc_path;
use oci_spec::runtime::{
    Capability, Linux, LinuxCapabilities, LinuxNamespace, LinuxNamespaceType as Type, Process, Spec,
};

use crate::network::Network;
use crate::prepare::Prepared;

/// `harden` has checked that the ids are mapped. If one were not, this would be the safe one.
const NOBODY: u32 = 65534;
/// To enter the inner namespace, to empty the bounding set, and to take the standard streams.
const UNTIL_THE_SEAL: [Capability; 3] =
    [Capability::SysAdmin, Capability::Setpcap, Capability::Chown];

pub(crate) fn for_exec(hardened: &HardenedProcess, context: &Context) -> Spec {
    let mut linux = Linux::default();
    linux
        .set_namespaces(None)
        .set_resources(None)
        .set_masked_paths(None)
        .set_readonly_paths(None);
    let mut spec = Spec::default();
    spec.set_process(Some(process(hardened.process(), context)))
        .set_linux(Some(linux))
        .set_mounts(None);
    spec
}

/// `mounts_cgroup` leaves the cgroup mount to libcontainer, which is right for cgroup v2.
pub(crate) fn for_init(prepared: &Prepared, network: &Network, mounts_cgroup: bool) -> Spec {
    let hardened = &prepared.hardened;
    let mut spec = hardened.spec().clone();
    spec.set_process(Some(process(
        hardened.process().process(),
        hardened.context(),
    )));

    let planned = hardened
        .spec()
        .mounts()
        .iter()
        .flatten()
        .zip(&hardened.mounts().mounts);
    let left = planned.filter(|(_, it)| {
        it.kind == MountKind::Namespaced || it.kind == MountKind::Cgroup && mounts_cgroup
    });
    spec.set_mounts(Some(left.map(|(mount, _)| mount.clone()).collect()));
    let all_writable = hardened
        .mounts()
        .mounts
        .iter()
        .any(|it| it.destination == Path::new("/"));
    spec.root_mut()
        .get_or_insert_default()
        .set_readonly(Some(!all_writable));
    if !has_early_hooks(&spec) {
        spec.set_hooks(None);
    }

    let linux = spec.linux_mut().get_or_insert_default();
    let listed = linux.namespaces().iter().flatten();
    let namespaces = listed
        .filter_map(|it| namespace(it, prepared, network))
        .collect();
    linux
        .set_namespaces(Some(namespaces))
        .set_seccomp(None)
        .set_readonly_paths(None)
        .set_rootfs_propagation(Some("private".into()));
    // The gate sets them in the inner namespace. An outer one that others use is not ours to tune.
    let tunes_outer =
        network.joined.is_none() && *hardened.outer() == Outer::New && !prepared.rootless;
    let mut sysctls = linux.sysctl().clone().unwrap_or_default();
    sysctls.retain(|name, _| tunes_outer || !name.starts_with("net"));
    linux.set_sysctl(Some(sysctls).filter(|sysctls| !sysctls.is_empty()));
    spec
}

/// Whether init will pause for hooks before it changes its root.
pub(crate) fn has_early_hooks(spec: &Spec) -> bool {
    let early = |hooks: &oci_spec::runtime::Hooks| {
        [
            hooks.prestart(),
            hooks.create_runtime(),
            hooks.create_container(),
        ]
        .into_iter()
        .flatten()
        .flatten()
        .count()
    };
    spec.hooks().as_ref().is_some_and(|hooks| early(hooks) > 0)
}

fn namespace(
    listed: &LinuxNamespace,
    prepared: &Prepared,
    network: &Network,
) -> Option<LinuxNamespace> {
    let opened = || {
        prepared
            .namespaces
            .iter()
            .find(|it| it.kind == listed.typ())
            .map(|it| proc_path(&it.file))
    };
    let path = match listed.typ() {
        // The usher sees to the first two, and the seal to the third.
        Type::Pid | Type::Time | Type::User => return None,
        // The one in which the mounts were staged. libcontainer pivots only if one is listed.
        Type::Mount => Some(PathBuf::from("/proc/self/ns/mnt")),
        Type::Network => Some(proc_path(network.outer.as_ref().unwrap_or(&network.inner))),
        _ => listed.path().as_ref().and_then(|_| opened()),
    };
    let mut namespace = listed.clone();
    namespace.set_path(path);
    Some(namespace)
}

/// The uid and gid of `hardened`, as we number them.
pub(crate) fn outside_ids(hardened: &Process, context: &Context) -> (u32, u32) {
    let user = hardened.user();
    (
        context.outside_uid(user.uid()).unwrap_or(NOBODY),
        context.outside_gid(user.gid()).unwrap_or(NOBODY),
    )
}

fn process(hardened: &Process, context: &Context) -> Process {
    let mut process = hardened.clone();
    let user = process.user_mut();
    let groups = user
        .additional_gids()
        .iter()
        .flatten()
        .map(|gid| context.outside_gid(*gid).unwrap_or(NOBODY))
        .collect();
    let may_set_groups = context.id_map.is_none()
        || std::fs::read("/proc/self/setgroups").is_ok_and(|it| it != b"deny\n");
    user.set_additional_gids(Some(groups).filter(|_| may_set_groups));
    let (uid, gid) = outside_ids(hardened, context);
    user.set_uid(uid).set_gid(gid);
    user.set_umask(user.umask().or(Some(0o022)));

    let (kept, none) = (Some(UNTIL_THE_SEAL.into()), Some(Default::default()));
    let mut capabilities = LinuxCapabilities::default();
    capabilities
        .set_bounding(kept.clone())
        .set_effective(kept.clone())
        .set_permitted(kept);
    capabilities.set_inheritable(none.clone()).set_ambient(none);
    process.set_capabilities(Some(capabilities));
    // With a HOME, libcontainer looks no user up. The real variables go straight to `execve`.
    process.set_env(Some(vec!["HOME=/".into()]));
    process
}
