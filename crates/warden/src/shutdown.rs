//! From the exit of the container's first process to the warden's own.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use agentrt_backend::Monitor;
use agentrt_linux::child::shell_status;
use agentrt_linux::fd::wait_readable;
use agentrt_linux::proc;
use agentrt_linux::processes::Processes;
use agentrt_protocol::control::Reply;
use agentrt_protocol::{Event, Fd, Limit, helper};
use agentrt_session::Store;
use tracing::debug;

use crate::meter::Meter;
use crate::setup::Held;
use crate::{Warden, control, lock};

/// The status of a process that `SIGKILL` ended, as a shell gives it.
pub(crate) const KILLED: i32 = 128 + libc::SIGKILL;

pub(crate) fn shut_down(
    warden: &Arc<Warden>,
    monitor: Arc<dyn Monitor>,
    mut held: Held,
    meter: &Meter,
    gate_gone: &Receiver<()>,
) -> io::Result<()> {
    // Leave no process behind. The cgroup's counters are read before its name can be another's.
    let status = exit_status(&warden.processes);
    debug!(status, "the container's first process has exited");
    monitor.close();
    warden.processes.kill_and_wait();
    let had_oom_kill = meter.check_refusals(warden);
    warden.processes.release();
    drop(warden.answering.write());
    drop((held.watchdog, held.registrations));

    // The gate goes too, unless other containers use it. Stopping it is no reason for the container's end.
    let ended_by = warden.ended_by.get().cloned();
    if let Some((limit, detail)) = &ended_by {
        debug!(%limit, ?detail, "a limit ended the container");
    }
    let gate = warden.gate.as_ref();
    let is_shared = || gate.is_some_and(|gate| !gate.leases.is_empty());
    let mut finish_gate = || {
        held.network_registrations.clear();
        if let Some(gate) = gate {
            gate.finish(gate_gone);
        }
    };
    let gate_stays = is_shared();
    if !gate_stays {
        finish_gate();
    }

    // Close the log and free the session, so that `apply` can follow a `delete` at once.
    let (limit, exit) = last_records(status, ended_by, had_oom_kill);
    let written = warden
        .journal
        .write_now(&Vec::from_iter(limit.into_iter().chain([exit.clone()])));
    drop(held.session_lock);
    if let Some(stderr) = held.stderr {
        announce_changes(stderr, &held.uppers, &held.data_dir, &held.id);
    }
    if let Some(Err(error)) = held
        .restore_at_exit
        .as_ref()
        .map(agentrt_stage::restore_owners)
    {
        debug!(%error, "leaving the owners to `delete`");
    }
    for stopper in lock(&warden.stoppers).take().unwrap_or_default() {
        // One that has stopped waiting needs no answer.
        let _ = stopper.send(&Reply::<()>::Done);
    }

    // What follows can take long, and the control socket is answered meanwhile.
    if gate_stays || warden.hooks.has_work() {
        warden.guard(move |warden| {
            loop {
                control::accept(warden, &monitor, &held.control)?;
            }
        });
        warden.hooks.exited(&exit);
    }
    if gate_stays {
        debug!("keeping the gate for the containers that share it");
        while is_shared() && gate_gone.try_recv().is_err() && !warden.journal.has_failed() {
            wait_readable(&warden.waker, None);
            warden.waker.reset();
        }
        finish_gate();
        warden.journal.write_now(&[])?;
    }
    // This comes last, as the kernel takes a while to close the gate's sockets, and `delete` need not wait.
    if let Some(gate) = gate {
        gate.stop();
    }
    expire_sessions(&held.data_dir);
    written
}

/// The record of the limit that ended the container, if one did, and that of its exit.
fn last_records(
    status: Option<i32>,
    ended_by: Option<(Limit, String)>,
    had_oom_kill: bool,
) -> (Option<Event>, Event) {
    if let Some((limit, detail)) = ended_by {
        let exit = Event::Exit {
            status: status.or(Some(KILLED)),
            reason: Some(limit.clone()),
        };
        return (Some(Event::limit(limit, detail)), exit);
    }
    // The kernel may have killed another process, and the command then exited by itself.
    let ran_out_of_memory = had_oom_kill && status.is_none_or(|status| status == KILLED);
    (
        None,
        Event::Exit {
            status,
            reason: ran_out_of_memory.then_some(Limit::Memory),
        },
    )
}

/// Init is the engine's child, so we can have its status only while it is a zombie, or by a recent
/// kernel's leave.
fn exit_status(processes: &Processes) -> Option<i32> {
    let of_zombie = || {
        let stat = proc::stat(processes.init_pid()).ok()?;
        // Signal 0 reaches a zombie. If it does, the pid was still init's when it was read.
        agentrt_sys::process::signal(processes.init(), 0).ok()?;
        stat.exit_code.filter(|_| matches!(stat.state, 'Z' | 'X'))
    };
    let status = of_zombie().or_else(|| agentrt_sys::pidfd::reaped_status(processes.init()))?;
    Some(shell_status(status).into())
}

/// Starts the process that says whether changes are held, unless nothing at all was written.
fn announce_changes(stderr: Fd, uppers: &[PathBuf], data_dir: &Path, id: &str) {
    let is_written = |upper: &PathBuf| upper.read_dir().is_ok_and(|mut it| it.next().is_some());
    if uppers.iter().any(is_written)
        && let Ok(stderr) = stderr.take::<OwnedFd>()
    {
        // Without it, `agentrt sessions` still shows the changes.
        let _ = helper::command("notice", data_dir)
            .arg(id)
            .stderr(stderr)
            .spawn();
    }
}

/// Becomes the process that removes old sessions, if that is due. Now no container's end can cut
/// it short, and as a new program it holds none of this session's sockets and locks.
fn expire_sessions(data_dir: &Path) {
    if Store::new(data_dir).expiry_is_due() {
        // If this fails, the next container's warden tries.
        let _ = helper::command("expire", data_dir).exec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_names_the_limit_that_caused_it_and_no_other() {
        let exit = |status, reason| Event::Exit { status, reason };
        let late = || Some((Limit::Timeout, "late".into()));
        assert_eq!(
            last_records(None, late(), true),
            (
                Some(Event::limit(Limit::Timeout, "late")),
                exit(Some(KILLED), Some(Limit::Timeout))
            )
        );
        assert_eq!(
            last_records(Some(KILLED), None, true),
            (None, exit(Some(KILLED), Some(Limit::Memory)))
        );
        assert_eq!(
            last_records(Some(KILLED), None, false),
            (None, exit(Some(KILLED), None))
        );
        assert_eq!(
            last_records(Some(3), None, true),
            (None, exit(Some(3), None))
        );
    }

    #[test]
    fn the_status_of_a_zombie_is_read_without_reaping_it() {
        for (script, status) in [("read _; exit 3", 3), ("read _; kill -TERM $$", 143)] {
            let mut shell = std::process::Command::new("sh");
            let mut child = shell
                .args(["-c", script])
                .stdin(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            let pid = child.id() as i32;
            let processes = Processes::new(
                pid,
                agentrt_linux::processes::open_pidfd(pid).unwrap(),
                None,
            )
            .unwrap();
            assert_eq!(exit_status(&processes), None);
            drop(child.stdin.take());
            wait_readable(processes.init(), None);
            assert_eq!(exit_status(&processes), Some(status));
            child.wait().unwrap();
        }
    }
}
