//! The audit log, as all the warden's threads write to it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use agentrt_protocol::Event;
use agentrt_session::{Error, Log, Session};

use crate::lock;

pub(crate) struct Journal {
    log: Mutex<Log>,
    /// Tells the flushing thread that something is due sooner than it thought.
    due: Condvar,
    has_failed: AtomicBool,
}

impl Journal {
    pub fn open(session: &Session, limit: u64) -> io::Result<Self> {
        let log = Log::open(session, limit).map_err(io::Error::other)?;
        Ok(Self {
            log: Mutex::new(log),
            due: Condvar::new(),
            has_failed: false.into(),
        })
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn mark_failed(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// Returns once `events`, and all before them, are in the file.
    pub fn write_now(&self, events: &[Event]) -> io::Result<()> {
        let mut log = lock(&self.log);
        for event in events {
            log.append(event, 1).map_err(io::Error::other)?;
        }
        log.finish().map_err(io::Error::other)
    }

    /// `act` is called with the log locked, so that nothing which it leads to is recorded before `event`.
    pub fn append_after(
        &self,
        act: &mut dyn FnMut(),
        event: &Event,
        count: u64,
    ) -> Result<(), Error> {
        let mut log = lock(&self.log);
        act();
        let was_due = log.flush_due();
        let appended = log.append(event, count);
        if log.flush_due() != was_due {
            self.due.notify_one();
        }
        appended
    }

    /// Writes records as they fall due, until that fails.
    pub fn keep_flushing(&self) -> Error {
        let mut log = lock(&self.log);
        loop {
            if let Err(error) = log.flush() {
                return error;
            }
            log = match log.flush_due() {
                Some(time) => {
                    let waited = self
                        .due
                        .wait_timeout(log, time.saturating_duration_since(Instant::now()));
                    waited.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.due.wait(log).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}
