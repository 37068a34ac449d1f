//! `create`: from a bundle to a container whose command waits for `start`.

mod layer;
mod plan;
mod warden;

use std::cell::OnceCell;

use agentrt_backend::{Blueprint, CgroupEntry, ProcessOptions};
use agentrt_harden::Engine;
use agentrt_linux::{Context, cpus, fd, proc};
use oci_spec::runtime::Hooks;
use rustix::fs::Mode;
use tracing::debug;

use crate::bundle::Bundle;
use crate::container::Container;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::options::{Options, write_pid_file};
use crate::prepare::Settings;
use crate::state::{State, StateDir};
use crate::{flags, greeting, hooks};
use plan::Plan;

/// Makes the container, whose first process then waits for [`Container::start`] as our child.
pub fn create(
    id: &str,
    bundle: &Bundle,
    options: Options,
    settings: &Settings,
) -> Result<Container> {
    let caller = Caller::of(bundle);
    let settings = match caller.engine {
        Engine::Podman => &flags::recall(&bundle.dir, settings)?,
        _ => settings,
    };
    create_for(caller, id, bundle, options, settings)
}

/// As [`create`], for a caller that is known. A failure leaves no container behind.
pub(crate) fn create_for(
    caller: Caller,
    id: &str,
    bundle: &Bundle,
    options: Options,
    settings: &Settings,
) -> Result<Container> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Usage(
            "only root runs a bundle; as an ordinary user, use `agentrt sandbox` or Podman".into(),
        ));
    }
    // The workload must be able to read the files that we make for it, whatever the engine's umask.
    rustix::process::umask(Mode::from_raw_mode(0o022));
    // Each writable mount is held open until the seal.
    fd::raise_limit().or_cannot("raise the limit on open files")?;

    let dir = StateDir::at(&settings.root, id)?;
    let lock = dir.make()?;
    let outcome = pipeline(caller, &dir, bundle, options, settings);
    drop(lock);
    if outcome.is_err()
        && let Err(error) = crate::delete(&settings.root, id, true)
    {
        // The first failure is the one to report, and the engine's own `delete` will try again.
        debug!(%error, "cannot remove the unfinished container");
    }
    Ok(Container::new(dir, outcome?))
}

/// The four steps of `create`. Nothing of the workload's runs in any of them, and after a failure
/// the first process dies with its handle, and the warden with its channel.
fn pipeline(
    caller: Caller,
    dir: &StateDir,
    bundle: &Bundle,
    options: Options,
    settings: &Settings,
) -> Result<State> {
    // 1. Prepare: harden the spec, and claim a session, a cgroup and a network for it. The warden
    // sets up that network while the next two steps run.
    let (plan, warden) = Plan::prepare(caller, dir, bundle, settings)?;
    let hardened = &plan.prepared.hardened;
    let process = hardened.process().process();
    options.streams.check(process)?;
    plan.write_files()?;
    warden.set_up(&plan, settings)?;

    // 2. Stage: build the container's root in a mount namespace of its own. This process is not in
    // the container's cgroup, so what staging reads does not count against the container's memory.
    let cgroup_v1 = plan.make_cgroup_v1()?;
    let (root, layer, report) = plan.stage(cgroup_v1)?;
    debug!(withheld = report.events.len(), "staged the root");

    // 3. Backend: make the first process in that root. It stops short of its command.
    let manager = OnceCell::new();
    let make_around;
    let created = plan.prepared.backend().create(Blueprint {
        id: &dir.id,
        bundle: &bundle.dir,
        annotations: &plan.annotations,
        state_dir: &dir.path,
        data_dir: &settings.data_dir,
        owns_gate: plan.network.joined.is_none(),
        hardened,
        profile: &plan.prepared.profile,
        title: plan.prepared.command(),
        rootless: plan.prepared.rootless,
        root,
        network: plan.network.pair(&plan.prepared),
        joined: plan.prepared.joined_namespaces(),
        cgroup: match (cgroup_v1, &plan.placement) {
            (Some(cgroup), _) => CgroupEntry::Existing(cgroup),
            (None, Some(placement)) => {
                make_around = |pid| placement.make_v2_around(pid, &manager);
                CgroupEntry::Around(&make_around)
            }
            (None, None) => CgroupEntry::NoCgroup,
        },
        options: ProcessOptions {
            streams: options.streams,
            oom_score_adj: process.oom_score_adj(),
            new_keyring: !options.keep_keyring,
            // An engine's own affinity is no wish for its containers. That of a person's shell is.
            cpus: (plan.prepared.caller.engine != Engine::Sandbox).then(cpus::all),
            sub_cgroups: Vec::new(),
            plain_newlines: options.plain_newlines,
            greeting: greeting::for_first_process(&plan.prepared, plan.session.short_id(), &report),
        },
        run_hooks: &|pid| plan.run_early_hooks(pid),
    })?;
    let pid = created.init.pid;
    debug!(pid, "made the first process");

    // 4. Adopt: give it into the warden's care, and finish what needs a process or the gate.
    warden.hand_over(
        &plan,
        &created.init,
        created.cgroup.clone(),
        created.notes,
        report,
        created.handover,
    );
    // The limits come only now, as the device rules would have kept the backend from making devices.
    if let (Some(placement), Some(cgroup)) = (&plan.placement, &created.cgroup) {
        placement.limit(cgroup, manager.into_inner(), &created.resources)?;
    }
    let authority = warden.await_authority()?;
    let shared = plan.share_trust_and_secrets(pid, authority);
    // If the warden has failed, the process has gone with it, and the warden's reason is the one to give.
    warden.await_adoption()?;
    shared?;
    plan.store_files(layer)?;

    // `start` reads the state, so nothing can start the container before this is written.
    let state = State {
        agentrt: State::VERSION,
        id: dir.id.clone(),
        pid,
        start_time: proc::stat(pid)
            .or_cannot("examine the container's process")?
            .starttime,
        bundle: bundle.dir.clone(),
        rootfs: plan.prepared.rootfs.clone(),
        created: jiff::Timestamp::now().to_string(),
        annotations: plan.annotations.clone(),
        cgroup: created.cgroup,
        poststart: hooks::listed(hardened.spec(), Hooks::poststart),
        poststop: hooks::listed(hardened.spec(), Hooks::poststop),
        gate: plan.gate_socket(),
        limits: plan.prepared.profile.limits.clone(),
        swap_is_ours: !agentrt_harden::has_swap_limit(&bundle.spec),
        checks_before_update: hardened
            .resources()
            .memory()
            .and_then(|it| it.check_before_update())
            == Some(true),
        process: process.clone(),
        context: hardened.context().clone(),
    };
    dir.write_state(&state, &created.state)?;
    write_pid_file(options.pid_file.as_deref(), pid)?;
    created.init.release();
    debug!("created the container");
    Ok(state)
}
