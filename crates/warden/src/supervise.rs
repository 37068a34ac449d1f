//! The main thread. It keeps the deadline, so it waits for nothing that a workload can slow.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use agentrt_backend::Monitor;
use agentrt_linux::fd::wait;
use agentrt_policy::format_duration;
use agentrt_protocol::control::Reply;
use agentrt_protocol::{Channel, Limit};
use rustix::event::{PollFd, PollFlags};

use crate::meter::Meter;
use crate::setup::{Adopted, Held};
use crate::{Warden, control, late_files, shutdown};

/// Starts a thread for each guard, and returns when the container has ended and all is recorded.
pub(crate) fn supervise(adopted: Adopted) -> io::Result<()> {
    let Adopted {
        warden,
        monitor,
        disk,
        masked,
        lease,
        held,
    } = adopted;
    let gate_gone = follow_gate(&warden, lease);
    warden.guard(|warden| {
        warden.lose_log(warden.journal.keep_flushing());
        Ok(())
    });
    let meter = Arc::new(Meter::new(monitor.clone()));
    let threads_meter = meter.clone();
    warden.guard(move |warden| threads_meter.keep_measuring(warden, disk));
    if !masked.is_empty() {
        warden.guard(move |warden| late_files::keep_hiding(warden, masked));
    }

    if let Err(error) = await_exit(&warden, &monitor, &held) {
        warden.end(Limit::Helper, error);
    }
    shutdown::shut_down(&warden, monitor, held, &meter, &gate_gone)
}

/// Listens to our own gate, or on the `lease` to the warden that has it. The receiver hears when the
/// gate has gone, and all that it said has been recorded.
fn follow_gate(warden: &Arc<Warden>, lease: Option<Channel>) -> Receiver<()> {
    let (gone, gate_gone) = channel();
    warden.guard(move |warden| {
        let listened = match (&warden.gate, lease) {
            (Some(gate), _) => gate.listen(
                |event, count| warden.record(event, count),
                &warden.policy_file,
            ),
            (None, Some(lease)) => follow_lease(warden, &lease),
            (None, None) => Ok(()),
        };
        // Nobody listens once the main thread has finished.
        let _ = gone.send(());
        warden.waker.wake();
        listened?;
        let death = "the gate died";
        Err(io::Error::other(
            warden
                .gate
                .as_ref()
                .map_or(death.into(), |gate| gate.explain(death)),
        ))
    });
    gate_gone
}

fn follow_lease(warden: &Warden, lease: &Channel) -> io::Result<()> {
    while let Some(Reply::Policy(text)) = lease.receive::<Reply>()? {
        warden.policy_file.set_network(text);
    }
    Ok(())
}

/// Keeps the deadline and takes calls on the control socket, until the container's first process exits.
fn await_exit(warden: &Arc<Warden>, monitor: &Arc<dyn Monitor>, held: &Held) -> io::Result<()> {
    let timeout = warden.limits.timeout;
    loop {
        // A deadline that has passed and a watchdog that has died would each end every wait at once.
        let is_ending = warden.ended_by.get().is_some();
        let deadline = match warden.started.get() {
            Some(started) if held.has_deadline && !is_ending => started.checked_add(timeout),
            _ => None,
        };
        let sources = [
            warden.processes.init(),
            held.control.as_fd(),
            warden.waker.as_fd(),
            held.watchdog.as_fd(),
        ];
        let mut sources = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let watched = if is_ending { 3 } else { 4 };
        wait(&mut sources[..watched], deadline)?;

        let [has_exited, is_called, is_woken, watchdog_died] =
            sources.map(|fd| !fd.revents().is_empty());
        if has_exited {
            return Ok(());
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            warden.end(
                Limit::Timeout,
                format!("the deadline of {} passed", format_duration(timeout)),
            );
        }
        if watchdog_died {
            warden.end(Limit::Helper, "the watchdog died");
        }
        if is_woken {
            warden.waker.reset();
        }
        if is_called {
            control::accept(warden, monitor, &held.control)?;
        }
    }
}
