//! What the warden's threads share, and what any of them can do: record, and end the container.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::Instant;

use agentrt_backend::{Supervisor, Work};
use agentrt_linux::processes::Processes;
use agentrt_policy::Limits;
use agentrt_protocol::{Channel, Event, Limit, Verdict};

use crate::gate::Gate;
use crate::hooks::Hooks;
use crate::journal::Journal;
use crate::policy_file::PolicyFile;
use crate::waker::Waker;

pub(crate) struct Warden {
    pub processes: Processes,
    pub journal: Journal,
    pub hooks: Hooks,
    /// `None` in a container that joined another's network.
    pub gate: Option<Gate>,
    pub policy_file: PolicyFile,
    pub limits: Limits,
    /// Held for reading from letting a process go until its caller has been told. A quick command can
    /// end the container before that, and the warden must not exit with the answer unsent.
    pub answering: RwLock<()>,
    /// When the first process was let go, from which the deadline counts.
    pub started: OnceLock<Instant>,
    /// The limit that ends the container, with the details.
    pub ended_by: OnceLock<(Limit, String)>,
    /// The connections of those who wait for the end. `None` after it.
    pub stoppers: Mutex<Option<Vec<Channel>>>,
    /// Has the main thread look at the deadline and the leases again.
    pub waker: Waker,
}

impl Warden {
    /// Kills the container because of `limit`.
    pub fn end(&self, limit: Limit, detail: impl ToString) {
        // The first limit is the one that is recorded: the others follow from it.
        self.ended_by.get_or_init(|| (limit, detail.to_string()));
        self.processes.kill();
    }

    /// Runs `work` on a thread of its own. A guard that cannot run, or fails, ends the container.
    pub fn guard(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> io::Result<()> + Send + 'static,
    ) {
        let warden = Arc::clone(self);
        let spawned = std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn(move || {
                if let Err(error) = work(&warden) {
                    warden.end(Limit::Helper, error);
                }
            });
        if let Err(error) = spawned {
            self.end(
                Limit::Helper,
                format!("the warden cannot start a thread: {error}"),
            );
        }
    }

    /// Records that `event` happened `count` times. What cannot be recorded must not go on.
    pub fn record(&self, event: &Event, count: u64) {
        self.append(&mut || (), event, count);
    }

    /// What was withheld before, as each exec's variables are, gets no second record.
    pub fn record_rewrites(&self, rewrites: Vec<Event>) {
        for rewrite in self.policy_file.add_withheld(rewrites) {
            self.record(&rewrite, 1);
        }
    }

    fn append(&self, act: &mut dyn FnMut(), event: &Event, count: u64) {
        if let Err(error) = self.journal.append_after(act, event, count) {
            self.lose_log(error);
        }
        let is_the_workloads = !matches!(event, Event::Policy { .. } | Event::Rewrite { .. });
        if is_the_workloads && event.verdict() == Some(Verdict::Deny) {
            self.hooks.denied(event);
        }
    }

    pub fn lose_log(&self, error: impl ToString) {
        self.journal.mark_failed();
        self.end(Limit::Log, error);
        self.waker.wake();
    }
}

impl Supervisor for Warden {
    fn processes(&self) -> &Processes {
        &self.processes
    }

    fn record_after(&self, act: &mut dyn FnMut(), event: &Event) {
        self.append(act, event, 1);
    }

    fn end(&self, limit: Limit, detail: String) {
        Self::end(self, limit, detail);
    }

    fn spawn(self: Arc<Self>, work: Work) {
        self.guard(|_| work());
    }
}
