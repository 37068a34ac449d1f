//! A container's first process.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use agentrt_harden::{HardenedSpec, IdMap, MountKind};
use agentrt_linux::{Context, selinux};
use agentrt_protocol::Fd;
use agentrt_seal::filter::{self, ExecNotice};
use agentrt_seal::syscall::Arch;
use agentrt_sys::namespace::{UnshareFlags, unshare, user_namespace};
use libcontainer::container::{ContainerStatus, State as HookState};
use oci_spec::runtime::{Linux, LinuxNamespaceType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tracing::debug;

use super::executor::{Ruleset, Sealing};
use super::launch::{First, Launch};
use super::messages::{Admission, Handover};
use super::{State, WITHOUT_FANOTIFY, recorder, translate};
use crate::{Blueprint, CgroupEntry, Created, Result, rlimits};

const WITHOUT_CGROUP: &str =
    "no cgroup is delegated, so the memory and pids limits are rlimits, and memory is per process";

pub(super) fn create(blueprint: Blueprint<'_>) -> Result<Created> {
    let hardened = blueprint.hardened;
    let process = hardened.process().process();
    let linux = hardened.linux();

    // Make all that the process will be sealed with, while an error can still be told plainly.
    let fanotify = if blueprint.rootless {
        None
    } else {
        recorder::new_group()
    };
    let notice = match fanotify {
        Some(_) => ExecNotice::OnExecveat,
        None => ExecNotice::WITHOUT_FANOTIFY,
    };
    let filter = filter::compile(
        linux.seccomp().as_ref().unwrap_or(&Default::default()),
        Arch::NATIVE,
        notice,
    )?;
    let joined = |kind| {
        blueprint
            .joined
            .iter()
            .find(|it| it.kind == kind)
            .map(|it| it.file)
    };
    let user_namespace = match (joined(LinuxNamespaceType::User), &hardened.context().id_map) {
        (Some(joined), _) => Some(Fd::duplicate(joined).or_cannot("keep the user namespace")?),
        (None, Some(map)) => Some(make_user_namespace(map)?),
        (None, None) => None,
    };
    let inner_network =
        Fd::duplicate(blueprint.network.inner).or_cannot("keep the inner network")?;
    let rlimit_fallback = matches!(blueprint.cgroup, CgroupEntry::NoCgroup)
        .then(|| rlimits::memory_and_pids(hardened));
    let has_time_namespace = linux
        .namespaces()
        .iter()
        .flatten()
        .any(|it| it.typ() == LinuxNamespaceType::Time);
    debug!(
        ?notice,
        has_user_namespace = user_namespace.is_some(),
        "compiled the seccomp filter"
    );

    // Start the process, which libcontainer takes as far as the seal.
    let spec = translate::for_init(&blueprint);
    let has_early_hooks = translate::has_early_hooks(&spec);
    let mut hook_state = HookState::new(
        blueprint.id,
        ContainerStatus::Creating,
        None,
        blueprint.bundle.into(),
    );
    hook_state.annotations = Some(blueprint.annotations.clone().into_iter().collect());
    let launch = Launch {
        spec,
        first: Some(First {
            root: blueprint.root.path,
            hook_state,
        }),
        state_dir: blueprint.state_dir,
        cgroup: blueprint.cgroup,
        options: blueprint.options,
        sealing: Sealing {
            process: process.clone(),
            inner_network: inner_network.clone(),
            user_namespace: user_namespace.clone(),
            ruleset: Ruleset::New {
                writable: blueprint.root.writable,
                read_only: linux.readonly_paths().clone().unwrap_or_default(),
                allows_ptrace: blueprint.profile.process.ptrace,
            },
            filter: filter.program.clone(),
            pretends: hardened.process().pretends(),
            rlimits: rlimits::of(process, rlimit_fallback),
            input: None,
        },
        warden: None,
    };
    let mut launched = launch.spawn(|| {
        let mounts = blueprint.root.mount_namespace.as_fd();
        move_into_link_name_space(mounts, Some(LinkNameSpaceType::Mount))
            .or_cannot("enter the staged mounts")?;
        if has_time_namespace {
            make_time_namespace(linux).or_cannot("make a time namespace")?;
        }
        enter_pid_namespace(joined(LinuxNamespaceType::Pid))
    })?;
    if has_early_hooks {
        launched.at_hooks(blueprint.run_hooks)?;
    }
    let ruleset = launched.await_ruleset()?;
    if let Some(label) = hardened.mount_label() {
        label_queues(hardened, launched.child.pid, label)?;
    }

    let mut notes = Vec::new();
    notes.extend(rlimit_fallback.map(|_| WITHOUT_CGROUP.into()));
    notes.extend(fanotify.is_none().then(|| WITHOUT_FANOTIFY.into()));
    let state = State {
        filter: (&filter.program).into(),
        has_time_namespace,
        rlimit_fallback,
    };
    let handover = Handover {
        channel: Fd::new(launched.channel),
        admission: Admission {
            init: launched.child.pidfd.clone(),
            inner_network,
            ruleset,
            user_namespace,
        },
        errnos: filter.errnos,
        fanotify: fanotify
            .map(Fd::duplicate)
            .transpose()
            .or_cannot("keep the fanotify group")?,
    };
    Ok(Created {
        init: launched.child,
        cgroup: launched.cgroup,
        resources: hardened.resources(),
        notes,
        state: crate::State::Native(state),
        handover: crate::Handover::Native(handover),
    })
}

/// That file system belongs to the ipc namespace, so it exists already and takes no option.
fn label_queues(hardened: &HardenedSpec, pid: i32, label: &str) -> Result<()> {
    let mut mounts = hardened.mounts().mounts.iter();
    if mounts.any(|it| it.kind == MountKind::Namespaced && it.destination.ends_with("mqueue")) {
        let path = format!("/proc/{pid}/root/dev/mqueue");
        selinux::set_label(path.as_ref(), label).at("label", "/dev/mqueue")?;
    }
    Ok(())
}

pub(super) fn make_user_namespace(map: &IdMap) -> Result<Fd> {
    let namespace = user_namespace(&map.uids.to_string(), &map.gids.to_string());
    Ok(Fd::new(namespace.or_cannot("make the user namespace")?))
}

/// The caller's next child is born in it. Its offsets can be set only until then.
fn make_time_namespace(linux: &Linux) -> io::Result<()> {
    unshare(UnshareFlags::NEWTIME)?;
    let mut offsets = String::new();
    for (clock, offset) in linux.time_offsets().iter().flatten() {
        let seconds = offset.secs().unwrap_or(0);
        offsets += &format!("{clock} {seconds} {}\n", offset.nanosecs().unwrap_or(0));
    }
    fs::write("/proc/self/timens_offsets", offsets)
}

/// The caller's next child is born in `joined`, or else in a new one.
fn enter_pid_namespace(joined: Option<BorrowedFd<'_>>) -> Result<()> {
    match joined {
        Some(namespace) => move_into_link_name_space(namespace, Some(LinkNameSpaceType::ProcessID))
            .or_cannot("join the pid namespace")?,
        None => unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace")?,
    }
    Ok(())
}
