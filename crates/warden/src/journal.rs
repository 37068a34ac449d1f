//! The audit log, as all the warden's threads write to it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use agentrt_protocol::{Event, Verdict};
use agentrt_session::{Log, Session};

use crate::hooks::Hooks;
use crate::{Warden, lock};

pub(crate) struct Journal {
    log: Mutex<Log>,
    /// Tells the flushing thread that something is due sooner than it thought.
    due: Condvar,
    has_failed: AtomicBool,
    pub hooks: Hooks,
}

impl Journal {
    pub fn open(session: &Session, limit: u64, hooks: Hooks) -> io::Result<Self> {
        let log = Log::open(session, limit).map_err(io::Error::other)?;
        Ok(Self {
            log: Mutex::new(log),
            due: Condvar::new(),
            has_failed: false.into(),
            hooks,
        })
    }

    pub fn is_sound(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }

    /// Returns once `events`, and all before them, are in the file.
    pub fn write_now(&self, events: &[Event]) -> io::Result<()> {
        let mut log = lock(&self.log);
        let appended = events.iter().try_for_each(|event| log.append(event, 1));
        appended
            .and_then(|()| log.finish())
            .map_err(io::Error::other)
    }
}

impl Warden {
    /// Records that `event` happened `count` times. What cannot be recorded must not go on.
    pub(crate) fn record(&self, event: &Event, count: u64) {
        self.record_after(|| (), event, count);
    }

    /// What was withheld before, as each exec's variables are, gets no second record.
    pub(crate) fn record_rewrites(&self, rewrites: Vec<Event>) {
        for rewrite in self.policy_file.add_withheld(rewrites) {
            self.record(&rewrite, 1);
        }
    }

    /// Does not keep `act` waiting for the record, which still comes before any that `act` leads to.
    pub(crate) fn record_after<T>(&self, act: impl FnOnce() -> T, event: &Event, count: u64) -> T {
        let mut log = lock(&self.journal.log);
        let outcome = act();
        let was_due = log.flush_due();
        let appended = log.append(event, count);
        if log.flush_due() != was_due {
            self.journal.due.notify_one();
        }
        drop(log);
        if let Err(error) = appended {
            self.lose_log(error);
        }
        if event.verdict() == Some(Verdict::Deny)
            && !matches!(event, Event::Policy { .. } | Event::Rewrite { .. })
        {
            self.journal.hooks.denied(event);
        }
        outcome
    }

    pub(crate) fn lose_log(&self, error: impl ToString) {
        self.journal.has_failed.store(true, Ordering::Relaxed);
        self.end("log", error);
        self.bell.ring();
    }

    pub(crate) fn record_limit(&self, reason: &str, detail: String) {
        self.record(
            &Event::Limit {
                reason: reason.into(),
                detail: Some(detail),
            },
            1,
        );
    }

    /// Writes records as they fall due, until that fails.
    pub(crate) fn keep_flushing(&self) {
        let Journal { log, due, .. } = &self.journal;
        let mut log = lock(log);
        loop {
            if let Err(error) = log.flush() {
                drop(log);
                return self.lose_log(error);
            }
            log = match log.flush_due() {
                Some(time) => {
                    let waited =
                        due.wait_timeout(log, time.saturating_duration_since(Instant::now()));
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
                None => due.wait(log).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
