//! The main thread. It keeps the deadline, so it waits for nothing that a workload can slow.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use agentrt_policy::format_duration;
use agentrt_protocol::control::Reply;
use agentrt_protocol::gate::ToGate;
use agentrt_protocol::{Channel, Event};
use agentrt_session::Store;
use agentrt_sys::fanotify::ExecGroup;
use rustix::event::{PollFd, PollFlags};

use crate::disk::DiskGuard;
use crate::lookout::{self, Post};
use crate::meter::Meter;
use crate::registry::Entry;
use crate::watchdog::Watchdog;
use crate::{Warden, control, gate, helper, lock, proc, readable, wait, watch};

const KILLED: i32 = 128 + libc::SIGKILL;

/// What only the main thread holds.
pub(crate) struct Duties {
    pub control: UnixListener,
    pub session_lock: OwnedFd,
    /// On another container's gate.
    pub lease: Option<Channel>,
    pub watchdog: Watchdog,
    pub has_deadline: bool,
    pub disk: Option<DiskGuard>,
    /// Where the container's writes pile up.
    pub uppers: Vec<PathBuf>,
    pub posts: Vec<Post>,
    pub exec_group: Option<ExecGroup>,
    pub data_dir: PathBuf,
    pub id: String,
    /// The container's, if held changes are to be told of there.
    pub stderr: Option<OwnedFd>,
    pub entries: Vec<Entry>,
    /// These stay for as long as the gate does.
    pub network_entries: Vec<Entry>,
}

pub(crate) fn supervise(warden: &Arc<Warden>, mut duties: Duties) -> io::Result<()> {
    let meter = Arc::new(Meter::default());
    let gate_gone = start_threads(warden, &mut duties, &meter);
    if let Err(error) = await_exit(warden, &duties) {
        warden.end("helper", error);
    }
    let status = exit_status(warden);
    lock(&warden.seal).take();
    warden.members.exterminate();
    let ran_out_of_memory = meter.check_cgroup(warden) && status.is_none_or(|it| it == KILLED);
    warden.members.release();
    drop(warden.answering.write());
    drop((duties.watchdog, duties.entries));

    let is_shared = || {
        warden
            .gate
            .as_ref()
            .is_some_and(|gate| !gate.leases.is_empty())
    };
    let lingers = is_shared();
    let reason = warden.ended_by.get().cloned();
    if !lingers {
        duties.network_entries.clear();
        finish_gate(warden, &gate_gone);
    }
    let exit = Event::Exit {
        status: status.or(reason.as_ref().map(|_| KILLED)),
        reason: reason
            .as_ref()
            .map(|it| it.0)
            .or(ran_out_of_memory.then_some("memory"))
            .map(Into::into),
    };
    let limit = reason.map(|(reason, detail)| Event::Limit {
        reason: reason.into(),
        detail: Some(detail),
    });
    let written = warden
        .journal
        .write_now(&limit.into_iter().chain([exit.clone()]).collect::<Vec<_>>());
    drop(duties.session_lock);
    if let Some(stderr) = duties.stderr.take() {
        tell_of_changes(stderr, &duties.uppers, &duties.data_dir, &duties.id);
    }

    for stopper in lock(&warden.stoppers).take().unwrap_or_default() {
        let _ = stopper.send(&Reply::Done);
    }
    if lingers || warden.journal.hooks.has_work() {
        let control = duties.control;
        warden.spawn(move |warden| {
            loop {
                serve(warden, control.accept()?.0);
            }
        });
        warden.journal.hooks.exited(&exit);
    }
    if lingers {
        // What the gate does for the others must still be recorded.
        while is_shared() && gate_gone.try_recv().is_err() && warden.journal.is_sound() {
            readable(&warden.bell.0, None);
            warden.bell.silence();
        }
        duties.network_entries.clear();
        finish_gate(warden, &gate_gone);
        warden.journal.write_now(&[])?;
    }
    // Last, as the kernel takes a while to close the gate's sockets, and `delete` need not wait.
    warden.gate.iter().for_each(gate::Gate::stop);
    expire_sessions(&duties.data_dir);
    written
}

/// Starts the process that says whether changes are held, unless nothing at all was written.
fn tell_of_changes(stderr: OwnedFd, uppers: &[PathBuf], data_dir: &Path, id: &str) {
    let is_written = |upper: &PathBuf| upper.read_dir().is_ok_and(|mut it| it.next().is_some());
    if uppers.iter().any(is_written) {
        // Without it, `agentrt sessions` still shows the changes.
        let _ = helper("notice", data_dir).arg(id).stderr(stderr).spawn();
    }
}

/// Becomes the process that removes old sessions, if that is due. Now no container's end can cut
/// it short, and as a new program it holds none of this session's sockets and locks.
fn expire_sessions(data_dir: &Path) {
    if Store::new(data_dir).expiry_is_due() {
        // If this fails, the next container's warden tries.
        let _ = helper("expire", data_dir).exec();
    }
}

/// The receiver hears when the gate has exited, and all that it said has been recorded.
fn start_threads(warden: &Arc<Warden>, duties: &mut Duties, meter: &Arc<Meter>) -> Receiver<()> {
    let (gone, gate_gone) = channel();
    let lease = duties.lease.take();
    warden.spawn(move |warden| {
        let listened = match (&warden.gate, lease) {
            (Some(gate), _) => gate.listen(warden),
            (None, Some(lease)) => follow_lease(warden, &lease),
            (None, None) => Ok(()),
        };
        let _ = gone.send(());
        warden.bell.ring();
        listened.and(Err(io::Error::other("the gate died")))
    });
    warden.spawn(|warden| {
        warden.keep_flushing();
        Ok(())
    });
    if let Some(group) = duties.exec_group.take() {
        warden.spawn(move |warden| watch::follow_group(warden, &group));
    }
    if let (meter, Some(disk)) = (Arc::clone(meter), duties.disk.take()) {
        warden.spawn(move |warden| meter.keep_measuring(warden, disk));
    }
    let posts = std::mem::take(&mut duties.posts);
    if !posts.is_empty() {
        warden.spawn(move |warden| lookout::keep_watching(warden, posts));
    }
    gate_gone
}

fn follow_lease(warden: &Warden, lease: &Channel) -> io::Result<()> {
    while let Some(Reply::Policy(text)) = lease.receive()? {
        warden.policy_file.set_network(text);
    }
    Ok(())
}

fn await_exit(warden: &Arc<Warden>, duties: &Duties) -> io::Result<()> {
    let timeout = warden.limits.timeout;
    loop {
        let ending = warden.ended_by.get().is_some();
        let started = warden
            .started
            .get()
            .filter(|_| duties.has_deadline && !ending);
        let deadline = started.and_then(|started| started.checked_add(timeout));
        let fds = [
            warden.members.init(),
            duties.control.as_fd(),
            warden.bell.0.as_fd(),
            duties.watchdog.as_fd(),
        ];
        let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        wait(&mut fds[..if ending { 3 } else { 4 }], deadline)?;
        let [exited, called, rung, unwatched] = fds.map(|fd| !fd.revents().is_empty());
        if exited {
            return Ok(());
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            warden.end(
                "timeout",
                format!("the deadline of {} passed", format_duration(timeout)),
            );
        }
        if unwatched {
            warden.end("helper", "the watchdog died");
        }
        if rung {
            warden.bell.silence();
        }
        if called {
            serve(warden, duties.control.accept()?.0);
        }
    }
}

fn serve(warden: &Arc<Warden>, client: UnixStream) {
    warden.spawn(move |warden| {
        control::serve(warden, client.into());
        Ok(())
    });
}

/// Init is the shim's child, so its status is ours only while it is a zombie, or by a recent
/// kernel's leave.
fn exit_status(warden: &Warden) -> Option<i32> {
    let zombie = proc::stat(warden.members.pid())
        .ok()
        .filter(|stat| stat.is_dead);
    // Signal 0 reaches a zombie. If it does, the pid was still init's when it was read.
    let zombie = zombie.filter(|_| agentrt_sys::process::signal(warden.members.init(), 0).is_ok());
    let status = zombie.map(|stat| stat.status);
    let status = status.or_else(|| agentrt_sys::process::reaped_status(warden.members.init()))?;
    Some(match status & 0x7f {
        0 => status >> 8,
        signal => 128 + signal,
    })
}

fn finish_gate(warden: &Warden, gone: &Receiver<()>) {
    if let Some(gate) = &warden.gate {
        let _ = gate.send(&ToGate::Finish);
        if gone.recv_timeout(Duration::from_secs(2)).is_err() {
            gate.stop();
        }
    }
}
