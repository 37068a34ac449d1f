//! From what `harden` returned to what libcontainer is asked to do: the part that neither staging
//! nor the seal does.

use std::path::PathBuf;

use agentrt_harden::{Context, HardenedProcess, HardenedSpec, MountKind};
use agentrt_linux::fd::proc_path;
use agentrt_linux::{cgroup, selinux};
use oci_spec::runtime::{
    Capability, Linux, LinuxCapabilities, LinuxNamespace, LinuxNamespaceType as Type, Mount,
    Process, Spec,
};

use crate::Blueprint;

/// To enter the inner namespace, to empty the bounding set, and to take the standard streams.
const UNTIL_THE_SEAL: [Capability; 3] =
    [Capability::SysAdmin, Capability::Setpcap, Capability::Chown];

/// The further groups come apart, for the caller to take. libcontainer would mount a /proc only to ask whether
/// it may, which is a twentieth of an exec's time.
pub(super) fn for_exec(hardened: &HardenedProcess, context: &Context) -> (Spec, Option<Vec<u32>>) {
    let mut process = process(hardened.process(), context);
    let groups = process.user_mut().additional_gids_mut().take();
    let mut linux = Linux::default();
    linux
        .set_namespaces(None)
        .set_personality(context.personality.clone())
        .set_memory_policy(context.memory_policy.clone())
        .set_resources(None)
        .set_masked_paths(None)
        .set_readonly_paths(None);
    let mut spec = Spec::default();
    spec.set_process(Some(process))
        .set_linux(Some(linux))
        .set_mounts(None);
    (spec, groups)
}

pub(super) fn for_init(blueprint: &Blueprint<'_>) -> Spec {
    let hardened = blueprint.hardened;
    let mut spec = hardened.spec().clone();
    spec.set_process(Some(process(
        hardened.process().process(),
        hardened.context(),
    )));
    // Cgroup v1 is staged, since libcontainer would mount it writable.
    let mounts_cgroup = blueprint.network.has_sysfs && cgroup::is_unified();
    spec.set_mounts(Some(unstaged_mounts(
        hardened,
        hardened.context(),
        mounts_cgroup,
    )));
    spec.root_mut()
        .get_or_insert_default()
        .set_readonly(Some(!hardened.mounts().is_image_writable()));
    if !has_early_hooks(&spec) {
        spec.set_hooks(None);
    }

    let linux = spec.linux_mut().get_or_insert_default();
    let listed = linux.namespaces().iter().flatten();
    let namespaces = listed.filter_map(|it| namespace(it, blueprint)).collect();
    linux
        .set_namespaces(Some(namespaces))
        .set_seccomp(None)
        // libcontainer would give it to mqueue and cgroup2 too, which refuse it.
        .set_mount_label(None)
        .set_readonly_paths(None)
        .set_rootfs_propagation(Some("private".into()));
    // The gate sets them in the inner namespace. An outer one that others use is not ours to tune.
    let mut sysctls = linux.sysctl().clone().unwrap_or_default();
    sysctls.retain(|name, _| blueprint.network.owns_outer || !name.starts_with("net"));
    linux.set_sysctl(Some(sysctls).filter(|sysctls| !sysctls.is_empty()));
    spec
}

/// The mounts that only a process inside the container's namespaces can make.
pub(super) fn unstaged_mounts(
    hardened: &HardenedSpec,
    context: &Context,
    with_cgroup: bool,
) -> Vec<Mount> {
    let listed = hardened.spec().mounts().iter().flatten();
    let mut mounts = Vec::new();
    for (mount, planned) in listed.zip(&hardened.mounts().mounts) {
        if planned.kind == MountKind::Namespaced || with_cgroup && planned.kind == MountKind::Cgroup
        {
            let mut mount = mount.clone();
            if mount.typ().as_deref() == Some("devpts") {
                adapt_terminals(&mut mount, context, hardened.mount_label());
            }
            mounts.push(mount);
        }
    }
    mounts
}

/// The mount is made outside the container's user namespace, so its group needs the outer number.
fn adapt_terminals(devpts: &mut Mount, context: &Context, label: Option<&str>) {
    let options = devpts.options_mut().get_or_insert_default();
    let group = options.extract_if(.., |it| it.starts_with("gid=")).last();
    let group = group.and_then(|it| context.outside_gid(it.strip_prefix("gid=")?.parse().ok()?));
    options.extend(group.map(|gid| format!("gid={gid}")));
    options.extend(label.map(selinux::mount_option));
}

/// Whether init will pause for hooks before it changes its root.
pub(super) fn has_early_hooks(spec: &Spec) -> bool {
    let Some(hooks) = spec.hooks() else {
        return false;
    };
    let early = [
        hooks.prestart(),
        hooks.create_runtime(),
        hooks.create_container(),
    ];
    early.into_iter().flatten().any(|list| !list.is_empty())
}

/// `None` if the namespace is not libcontainer's to enter.
fn namespace(listed: &LinuxNamespace, blueprint: &Blueprint<'_>) -> Option<LinuxNamespace> {
    let network = &blueprint.network;
    let path = match listed.typ() {
        // The intermediate process sees to the first two, and the seal to the third.
        Type::Pid | Type::Time | Type::User => return None,
        // The process is in it already, but libcontainer changes the root only if one is listed.
        Type::Mount => Some(PathBuf::from("/proc/self/ns/mnt")),
        Type::Network => Some(proc_path(network.outer.unwrap_or(network.inner))),
        kind => blueprint
            .joined
            .iter()
            .find(|it| it.kind == kind)
            .map(|it| proc_path(it.file)),
    };
    let mut namespace = listed.clone();
    namespace.set_path(path);
    Some(namespace)
}

/// libcontainer takes the user before the seal enters the user namespace, so the ids are the outer ones.
pub(super) fn process(hardened: &Process, context: &Context) -> Process {
    let mut process = hardened.clone();
    let outside = context.outside_user(hardened.user());
    let may_set_groups = context.id_map.is_none()
        || std::fs::read("/proc/self/setgroups").is_ok_and(|it| it != b"deny\n");
    let user = process.user_mut();
    user.set_uid(outside.uid()).set_gid(outside.gid());
    user.set_additional_gids(outside.additional_gids().clone().filter(|_| may_set_groups));
    user.set_umask(user.umask().or(Some(0o022)));

    let mut capabilities = LinuxCapabilities::default();
    capabilities
        .set_bounding(Some(UNTIL_THE_SEAL.into()))
        .set_effective(Some(UNTIL_THE_SEAL.into()))
        .set_permitted(Some(UNTIL_THE_SEAL.into()))
        .set_inheritable(Some([].into()))
        .set_ambient(Some([].into()));
    process.set_capabilities(Some(capabilities));
    // With a HOME, libcontainer looks no user up. The real variables go straight to `execve`.
    process.set_env(Some(vec!["HOME=/".into()]));
    process
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn libcontainer_gets_the_outer_ids_and_no_variable() {
        let context = json!({
            "user": "5:6", "id_map": {"uids": [[0, 1000, 10]], "gids": [[0, 2000, 10]]}, "rootless": false,
            "hostname": "", "home": "/", "keep_env": [], "secrets": [], "placeholders": {}, "salt": "",
        });
        let hardened = json!({"user": {"uid": 5, "gid": 6}, "cwd": "/", "env": ["LD_PRELOAD=/x"]});
        let given = process(
            &serde_json::from_value(hardened).unwrap(),
            &serde_json::from_value(context).unwrap(),
        );
        assert_eq!((given.user().uid(), given.user().gid()), (1005, 2006));
        assert_eq!(given.env().as_deref().unwrap(), ["HOME=/"]);
        assert_eq!(
            given.capabilities().as_ref().unwrap().ambient(),
            &Some([].into())
        );
    }
}
