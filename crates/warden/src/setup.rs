//! The warden's side of `create`. It has one thread until this is over.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, OnceLock};

use agentrt_protocol::Channel;
use agentrt_protocol::warden::{Adoption, Attachment, FromWarden, Setup};
use agentrt_session::Store;
use agentrt_sys::fanotify::ExecGroup;

use crate::disk::DiskGuard;
use crate::gate::Gate;
use crate::hooks::Hooks;
use crate::journal::Journal;
use crate::lookout::Post;
use crate::members::Members;
use crate::policy_file::PolicyFile;
use crate::supervise::Duties;
use crate::watchdog::Watchdog;
use crate::{Bell, Warden, registry};

/// The descriptors of a message, taken in their order.
struct Received(std::vec::IntoIter<OwnedFd>);

impl Received {
    fn next(&mut self) -> io::Result<OwnedFd> {
        self.0
            .next()
            .ok_or_else(|| io::Error::other("a descriptor did not reach the warden"))
    }

    fn next_if(&mut self, sent: bool) -> io::Result<Option<OwnedFd>> {
        sent.then(|| self.next()).transpose()
    }
}

/// `None` if `create` gave up.
pub(crate) fn converse(create: &Channel) -> io::Result<Option<(Arc<Warden>, Duties)>> {
    let Some((setup, fds)) = create.receive_with::<Setup>()? else {
        return Ok(None);
    };
    let mut fds = Received(fds.into_iter());
    let (control, session_lock, inner) =
        (UnixListener::from(fds.next()?), fds.next()?, fds.next()?);
    let lease = fds.next_if(setup.gate.is_none())?.map(Channel::from);
    let stderr = fds.next_if(setup.tells_of_changes)?;
    let Some((sent, fds)) = create.receive_with::<Attachment>()? else {
        return Ok(None);
    };
    let mut fds = Received(fds.into_iter());
    let outer = fds.next_if(sent.outer)?;
    let (resolv_conf, hosts) = (fds.next_if(sent.resolv_conf)?, fds.next_if(sent.hosts)?);
    let open = |config| Gate::open(config, &setup.id, inner.try_clone()?);
    let gate = setup.gate.map(open).transpose()?;
    let authority = gate.as_ref().and_then(|gate| gate.pair().authority);
    // `create` reads this only if it needs the authority, and may have gone by now.
    let _ = create.send(&FromWarden::Opened { authority });

    if let Some(gate) = &gate {
        gate.attach(outer.as_ref().map(AsFd::as_fd), resolv_conf, hosts)?;
    }

    let store = Store::new(&setup.data_dir);
    let session = store.session(&setup.id).map_err(io::Error::other)?;
    store.spare_if_new();
    let hooks = Hooks::new(setup.hooks, &setup.id, &setup.data_dir);
    let journal = Journal::open(&session, setup.limits.log, hooks)?;

    let Some((mut adoption, fds)) = create.receive_with::<Adoption>()? else {
        return Ok(None);
    };
    let mut fds = Received(fds.into_iter());
    let (init, unstarted, ruleset) = (fds.next()?, Channel::from(fds.next()?), fds.next()?);
    let exec_group = fds.next_if(adoption.exec_group)?.map(ExecGroup::from);
    let user_namespace = fds.next_if(adoption.user_namespace)?;
    let mut posts = Vec::new();
    for _ in 0..adoption.lookouts {
        let Some((lookout, fds)) = create.receive_with()? else {
            return Ok(None);
        };
        let mut fds = Received(fds.into_iter());
        posts.push(Post::new(lookout, [fds.next()?, fds.next()?]));
    }
    let namespace = |kind| File::open(format!("/proc/{}/ns/{kind}", adoption.pid));
    let enter = |namespace| registry::enter(&setup.registry, &session.meta().control, namespace);

    let mut network_entries = Vec::new();
    if let Some(gate) = &gate {
        for namespace in outer.into_iter().chain([inner.try_clone()?]) {
            network_entries.extend(enter(namespace.into())?);
        }
        gate.note_fallback(&mut adoption.events);
    }
    let mut entries = Vec::new();
    for kind in ["pid", "ipc", "uts"] {
        entries.extend(enter(namespace(kind)?)?);
    }
    let members = Members::new(adoption.pid, init.try_clone()?, adoption.cgroup)?;
    let registered = entries
        .iter()
        .chain(&network_entries)
        .map(registry::Entry::path);
    let watchdog = Watchdog::start(
        &members,
        &session,
        setup.limits.log,
        &session_lock,
        registered,
    )?;
    let policy_file = PolicyFile::new(setup.policy_file, setup.policy);
    let events = policy_file.add_withheld(adoption.events);
    journal.write_now(&[session.owed_records(), events].concat())?;
    let uppers = adoption.disk.uppers.clone();
    let state_dir = setup.registry.join(&setup.id);
    let disk = DiskGuard::new(adoption.disk, &members, setup.limits.disk, state_dir);
    if let Some(gate) = &gate {
        gate.await_ready(setup.loans)?;
    }

    let warden = Warden {
        members,
        journal,
        gate,
        policy_file,
        limits: setup.limits,
        errnos: adoption.errnos,
        unstarted: Mutex::new(Some(unstarted)),
        seal: Mutex::new(Some(
            [init, inner, ruleset]
                .into_iter()
                .chain(user_namespace)
                .collect(),
        )),
        answering: Default::default(),
        started: OnceLock::new(),
        ended_by: OnceLock::new(),
        stoppers: Mutex::new(Some(Vec::new())),
        bell: Bell::new()?,
        origins: Default::default(),
    };
    let duties = Duties {
        control,
        session_lock,
        lease,
        watchdog,
        has_deadline: setup.has_deadline,
        disk: Some(disk),
        uppers,
        posts,
        exec_group,
        data_dir: setup.data_dir,
        id: setup.id,
        stderr,
        entries,
        network_entries,
    };
    Ok(Some((Arc::new(warden), duties)))
}
