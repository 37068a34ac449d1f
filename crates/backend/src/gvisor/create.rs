//! A container's first process, and with it gVisor itself.

use std::fs;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use agentrt_harden::{HardenedSpec, MountKind};
use agentrt_linux::Context;
use agentrt_protocol::helper::{Helper, NOBODY};
use agentrt_protocol::{Fd, channel};
use agentrt_seal::filter::{self, ExecNotice};
use agentrt_seal::syscall::Arch;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tracing::debug;

use super::jail::{self, Ids};
use super::launch::StandIn;
use super::messages::{First, FromAttendant, Handover, Task};
use super::{SIGNAL_SOCKET, Sealing, State, bundle, recorder, runsc};
use crate::spawn::Spawn;
use crate::{Blueprint, CgroupEntry, Created, Error, Result, rlimits};

/// A broken runsc may hang.
const PATIENCE: Duration = Duration::from_secs(120);
const WITHOUT_CGROUP: &str = "no cgroup is delegated, so the warden measures gVisor's memory, and ends the container at the limit";

pub(super) fn create(blueprint: Blueprint<'_>) -> Result<Created> {
    let hardened = blueprint.hardened;
    let (memory, pids) = rlimits::memory_and_pids(hardened);
    let seccomp = hardened.linux().seccomp().clone().unwrap_or_default();
    let sealing = Sealing {
        filter: (&filter::compile(&seccomp, Arch::NATIVE, ExecNotice::Never)?.program).into(),
        pids,
    };

    // Write all that runsc will read.
    let ids = ids_of(hardened);
    let groups = ids.inner_groups(ids.other_groups.as_deref().unwrap_or_default());
    let files = [
        (
            jail::CONFIG,
            bundle::spec(&blueprint, &groups, pids).to_string(),
        ),
        (
            jail::TRACE_SETTINGS,
            recorder::settings(jail::TRACE_SOCKET).to_string(),
        ),
        (jail::MEMINFO, meminfo(memory)),
    ];
    let recorder = Helper::recorder(blueprint.id).or_cannot("start the recorder")?;
    let signals = blueprint.state_dir.join(SIGNAL_SOCKET);

    // Start the holder. It builds the jail, in which runsc starts gVisor and the stub.
    let spawn = Spawn::new(blueprint.cgroup, &blueprint.options);
    let has_syslog = blueprint
        .root
        .mounts
        .iter()
        .any(|it| it.kind == MountKind::Programs { may_pretend: true })
        && blueprint
            .root
            .mounts
            .iter()
            .all(|it| it.destination.as_os_str() != "/dev/log");
    let network = &blueprint.network;
    let first = First {
        files: files.map(|(path, content)| (path.into(), content)),
        runsc: runsc::find(&blueprint.profile.gvisor)?,
        staged_root: blueprint.root.path,
        is_root_writable: hardened.mounts().is_image_writable(),
        ids,
        inner_network: Fd::duplicate(network.inner).or_cannot("keep the inner network")?,
        outer_network: network
            .outer
            .map(Fd::duplicate)
            .transpose()
            .or_cannot("keep the outer network")?,
        hostname: hardened.context().hostname.clone(),
        signals: Fd::new(channel::listen(&signals).at("listen at", &signals)?),
        command: sealing.command(hardened.process(), blueprint.options, groups, has_syslog)?,
    };
    let enter_namespaces = || {
        let mounts = blueprint.root.mount_namespace.as_fd();
        move_into_link_name_space(mounts, Some(LinkNameSpaceType::Mount))
            .or_cannot("enter the staged mounts")?;
        Ok(unshare(UnshareFlags::NEWPID).or_cannot("make a pid namespace")?)
    };
    let (holder, cgroup) = StandIn::start(
        spawn,
        blueprint.title,
        enter_namespaces,
        Task::First(first.into()),
    )?;
    let deadline = Some(Instant::now() + PATIENCE);
    let FromAttendant::Built { jail, trace } = holder.next_report(deadline)? else {
        return Err(Error::Died);
    };
    // runsc goes no further until the recorder answers.
    let setup = recorder::Setup {
        listener: trace,
        user: (!blueprint.rootless).then_some(NOBODY),
    };
    recorder
        .channel
        .send(&setup)
        .or_cannot("reach the recorder")?;
    drop(setup);
    debug!("built the jail; waiting for gVisor");
    (blueprint.run_hooks)(holder.child.pid)?;
    let (init, first) = holder.await_seal(deadline)?;

    // At the cgroup's limit on pids gVisor would die. So it keeps that limit itself, and the cgroup leaves room
    // for the threads that it needs on the host.
    let mut resources = hardened.resources();
    let room = pids.saturating_mul(8).saturating_add(1024).min(1 << 22);
    resources
        .pids_mut()
        .get_or_insert_default()
        .set_limit(room as i64);
    let has_no_cgroup = matches!(blueprint.cgroup, CgroupEntry::NoCgroup);
    let handover = Handover {
        first,
        jail,
        recorder: Fd::new(recorder.channel),
        recorders_transcript: Fd::new(recorder.transcript.into_file()),
        memory: has_no_cgroup.then_some(memory),
    };
    Ok(Created {
        init,
        cgroup,
        resources,
        notes: Vec::from_iter(has_no_cgroup.then(|| WITHOUT_CGROUP.into())),
        state: crate::State::Gvisor(State { gvisor: sealing }),
        handover: crate::Handover::Gvisor(handover),
    })
}

fn ids_of(hardened: &HardenedSpec) -> Ids {
    let user = hardened
        .context()
        .outside_user(hardened.process().process().user());
    let mut groups = user.additional_gids().clone().unwrap_or_default();
    groups.sort_unstable();
    groups.dedup();
    groups.retain(|group| *group != user.gid());
    let may_set_groups = fs::read("/proc/self/setgroups").is_ok_and(|it| it != b"deny\n");
    Ids {
        uid: user.uid(),
        gid: user.gid(),
        other_groups: may_set_groups.then_some(groups),
    }
}

/// The workload reads this figure, and runtimes such as Java's size their heaps by it.
fn meminfo(limit: u64) -> String {
    let machine = rustix::system::sysinfo();
    let total = machine.totalram.saturating_mul(machine.mem_unit.into());
    format!("MemTotal: {} kB\n", limit.min(total) / 1024)
}
