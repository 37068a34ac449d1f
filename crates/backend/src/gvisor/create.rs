//! A container's first process, and with it gVisor itself.

use std::time::{Duration, Instant};

use agentrt_harden::MountKind;
use agentrt_linux::Context;
use agentrt_protocol::Fd;
use agentrt_protocol::helper::{Helper, NOBODY};
use agentrt_seal::filter::{self, ExecNotice};
use agentrt_seal::syscall::Arch;
use tracing::debug;

use super::messages::{Built, First, Handover, Task};
use super::{Sealing, State, bundle, jail, recorder, runsc};
use crate::spawn::Spawn;
use crate::stand_in::jail::Site;
use crate::stand_in::{self, StandIn};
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
    let site = Site::of(&blueprint)?;
    let ids = &site.ids;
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
    let first = First {
        files: files.map(|(path, content)| (path.into(), content)),
        runsc: runsc::find(&blueprint.profile.gvisor)?,
        site,
        signals: stand_in::listen_for_signals(blueprint.state_dir)?,
        command: sealing.command(hardened.process(), blueprint.options, groups, has_syslog)?,
    };
    let task = stand_in::Task::Gvisor(Task::First(first.into()));
    let staged = &blueprint.root.mount_namespace;
    let (holder, cgroup) = StandIn::holder(spawn, blueprint.title, staged, task)?;
    let Built { jail, trace } = holder.await_jail()?;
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
    if !holder.reports_before(Instant::now() + PATIENCE) {
        return Err(Error::Reported(
            "runsc has not started the container in time; `agentrt doctor` tries it".into(),
        ));
    }
    let (init, first) = holder.await_command()?;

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

/// The workload reads this figure, and runtimes such as Java's size their heaps by it.
fn meminfo(limit: u64) -> String {
    format!(
        "MemTotal: {} kB\n",
        rlimits::at_most_the_hosts(limit) / 1024
    )
}
