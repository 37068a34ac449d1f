//! The warden's side of `create`.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use agentrt_backend::{Handover, Monitor};
use agentrt_linux::proc;
use agentrt_linux::processes::Processes;
use agentrt_protocol::warden::{
    Adoption, EngineLayer, FromWarden, MaskedDirectory, NetworkSetup, Setup,
};
use agentrt_protocol::{Channel, Event, Fd};
use agentrt_session::Store;
use tracing::debug;

use crate::Warden;
use crate::disk::DiskGuard;
use crate::gate::Gate;
use crate::hooks::Hooks;
use crate::journal::Journal;
use crate::policy_file::PolicyFile;
use crate::registry::Registration;
use crate::waker::Waker;
use crate::watchdog::Watchdog;

/// A container that is in the warden's care, and has not been started.
pub(crate) struct Adopted {
    pub warden: Arc<Warden>,
    pub monitor: Arc<dyn Monitor>,
    pub disk: DiskGuard,
    pub masked: Vec<MaskedDirectory>,
    /// On another container's gate.
    pub lease: Option<Channel>,
    pub held: Held,
}

/// What the main thread holds until the container has ended.
pub(crate) struct Held {
    pub id: String,
    pub data_dir: PathBuf,
    pub has_deadline: bool,
    pub control: UnixListener,
    pub session_lock: Fd,
    pub watchdog: Watchdog,
    /// The container's, if held changes are to be announced there.
    pub stderr: Option<Fd>,
    /// Where the container's writes pile up.
    pub uppers: Vec<PathBuf>,
    pub restore_at_exit: Option<EngineLayer>,
    pub registrations: Vec<Registration>,
    /// These stay for as long as the gate does.
    pub network_registrations: Vec<Registration>,
}

/// `None` if `create` gave up.
pub(crate) fn adopt(create: &Channel) -> io::Result<Option<Adopted>> {
    // While `create` stages the mounts, set up the inner network and open the log.
    let Some(setup) = create.receive::<Setup>()? else {
        return Ok(None);
    };
    let mut networks = Vec::new();
    let (gate, lease) = match setup.network {
        NetworkSetup::Own {
            config,
            sides,
            loans,
        } => {
            networks.extend(sides.outer.clone());
            networks.push(sides.inner.clone());
            (Some(Gate::new(&setup.id, *config, sides, loans)?), None)
        }
        NetworkSetup::Joined { lease } => (None, Some(lease.take()?)),
    };
    let store = Store::new(&setup.data_dir);
    let session = store.session(&setup.id).map_err(io::Error::other)?;
    store.spare_if_new();
    let journal = Journal::open(&session, setup.limits.log)?;
    let authority = gate.as_ref().and_then(|it| it.shared_network().authority);
    create.send(&FromWarden::Prepared { authority })?;
    debug!(has_gate = gate.is_some(), "waiting for the container");

    // Once the container exists, see that it cannot outlive this process.
    let Some(mut adoption) = create.receive::<Adoption<Handover>>()? else {
        return Ok(None);
    };
    let processes = Processes::new(adoption.pid, adoption.pidfd.take()?, adoption.cgroup)?;
    let socket = &session.meta().control;
    let network_registrations =
        register(&setup.registry, socket, networks.into_iter().map(Fd::take))?;
    let shareable = ["ipc", "uts"].map(|kind| proc::namespace(adoption.pid, kind));
    let mut registrations = register(&setup.registry, socket, shareable)?;
    let pids = proc::namespace(adoption.pid, "pid")?;
    registrations.extend(Registration::of_pids(
        &setup.registry,
        socket,
        pids,
        adoption.pid_namespace,
    )?);
    let registered = registrations
        .iter()
        .chain(&network_registrations)
        .map(Registration::path);
    // It is forked, so it comes before the first thread.
    let watchdog = Watchdog::start(
        &processes,
        &session,
        setup.limits.log,
        &setup.session_lock,
        registered,
    )?;

    let uppers = adoption.disk.uppers.clone();
    let state_dir = setup.registry.join(&setup.id);
    let disk = DiskGuard::new(adoption.disk, &processes, setup.limits.disk, state_dir);
    let warden = Arc::new(Warden {
        processes,
        journal,
        hooks: Hooks::new(setup.hooks, &setup.id, &setup.data_dir),
        gate,
        policy_file: PolicyFile::new(setup.policy_file, setup.policy, setup.guide),
        limits: setup.limits,
        answering: Default::default(),
        started: OnceLock::new(),
        ended_by: OnceLock::new(),
        stoppers: Mutex::new(Some(Vec::new())),
        waker: Waker::new()?,
    });
    let monitor = adoption
        .backend
        .monitor(warden.clone())
        .map_err(io::Error::other)?;

    if let (Some(gate), Some(Event::Start { notes, .. })) =
        (&warden.gate, adoption.events.first_mut())
    {
        notes.extend(gate.note.clone());
    }
    let events = warden.policy_file.add_withheld(adoption.events);
    warden
        .journal
        .write_now(&[session.owed_records(), events].concat())?;
    debug!(pid = adoption.pid, "adopted the container");

    let held = Held {
        id: setup.id,
        data_dir: setup.data_dir,
        has_deadline: setup.has_deadline,
        control: setup.control.take()?,
        session_lock: setup.session_lock,
        watchdog,
        stderr: setup.stderr,
        uppers,
        restore_at_exit: adoption.restore_at_exit,
        registrations,
        network_registrations,
    };
    Ok(Some(Adopted {
        warden,
        monitor,
        disk,
        masked: adoption.masked,
        lease,
        held,
    }))
}

fn register(
    registry: &Path,
    socket: &Path,
    namespaces: impl IntoIterator<Item = io::Result<File>>,
) -> io::Result<Vec<Registration>> {
    let mut registrations = Vec::new();
    for namespace in namespaces {
        registrations.extend(Registration::new(registry, socket, namespace?)?);
    }
    Ok(registrations)
}
