//! Records each command that a container runs, and each call that its filter denies.
//!
//! The filter has decided, so nothing that is read from the workload's memory can allow more. It
//! only fills in the record.
//!
//! Commands come from a fanotify group where the runtime could make one, since no signal can
//! interrupt the wait for its answer. Otherwise they come from the seccomp listener, like denials.

mod commands;
mod elf;
mod fanotify;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod identity;
mod invocation;
mod listener;
mod loader;
mod origin;
mod startup;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use agentrt_linux::processes::Processes;
use agentrt_protocol::{Event, Fd, Verdict};

pub(super) use fanotify::new_group;
use invocation::Invocation;
pub(super) use origin::Origin;
use origin::Origins;

use crate::Supervisor;

pub(super) struct Recorder {
    supervisor: Arc<dyn Supervisor>,
    /// The errno of each call that the filter may deny, by number.
    errnos: BTreeMap<u32, i32>,
    origins: Origins,
    /// How many commands have been recorded.
    commands: AtomicU64,
}

impl Recorder {
    pub fn new(supervisor: Arc<dyn Supervisor>, errnos: BTreeMap<u32, i32>) -> Self {
        Self {
            supervisor,
            errnos,
            origins: Origins::default(),
            commands: AtomicU64::new(0),
        }
    }

    pub fn processes(&self) -> &Processes {
        self.supervisor.processes()
    }

    /// For the process `pid`, before it is let go.
    pub fn add_origin(&self, pid: i32, is_first: bool) -> io::Result<Arc<Origin>> {
        self.origins.add(pid, is_first)
    }

    /// Covers the container's mounts with `group`, and from then on records what is run from them.
    pub fn follow_fanotify(self: &Arc<Self>, group: Fd) -> io::Result<()> {
        let group =
            agentrt_sys::fanotify::adopt(group.take()?).ok_or(io::ErrorKind::InvalidData)?;
        fanotify::cover_mounts(&group, self.processes().init_pid())?;
        let recorder = self.clone();
        self.supervisor
            .clone()
            .spawn(Box::new(move || fanotify::follow(&recorder, &group)));
        Ok(())
    }

    /// From now on, answers the seccomp `listener` of `origin`'s filter.
    pub fn follow_seccomp(self: &Arc<Self>, listener: OwnedFd, origin: Arc<Origin>) {
        let recorder = self.clone();
        self.supervisor.clone().spawn(Box::new(move || {
            listener::follow(&recorder, listener, &origin)
        }));
    }

    /// Calls `let_go` as soon as all has been read from `thread`, which waits for that.
    fn record_command(
        &self,
        origin: &Origin,
        thread: i32,
        invocation: Invocation,
        let_go: &mut dyn FnMut(),
    ) {
        let Invocation { path, argv, cwd } = invocation;
        let (process, pid) = origin.identify(thread);
        let id = self.commands.fetch_add(1, Ordering::Relaxed) + 1;
        let parent = origin.commands().begin(process, id);
        let event = Event::Exec {
            argv,
            path,
            cwd,
            pid,
            id,
            parent,
            origin: origin.number,
        };
        self.supervisor.record_after(let_go, &event);
    }

    fn record_denial(&self, origin: &Origin, thread: i32, name: String) {
        let (process, pid) = origin.identify(thread);
        let command = origin.commands().command_of(process);
        let event = Event::Syscall {
            verdict: Verdict::Deny,
            name,
            pid,
            command,
        };
        self.supervisor.record_after(&mut || (), &event);
    }
}

/// A thread that was killed while it waited needs no answer.
fn unless_killed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => Ok(()),
        other => other,
    }
}
