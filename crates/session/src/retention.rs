//! Removes old sessions, so that the store cannot grow without end.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use jiff::Timestamp;

use crate::error::{Context, Error, Result, if_present};
use crate::lock::Subject;
use crate::session::{Session, modified, private_file};
use crate::store::Store;

/// Locked during an expiry and rewritten after it, so that its age says when the next is due.
const STAMP: &str = "expired";
const TRASH: &str = "trash";
const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

/// A session goes once it is past any one of these.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// Since its last record.
    pub age: Duration,
    /// How many are kept.
    pub sessions: usize,
    /// What their logs may take together.
    pub log_bytes: u64,
}

impl Retention {
    pub const STANDARD: Self = Self {
        age: Duration::from_secs(30 * 86_400),
        sessions: 5000,
        log_bytes: 10 << 30,
    };
}

/// Why a session that was due to go has stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    InUse,
    HoldsChanges,
}

#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<Session>,
    pub spared: Vec<(Session, Spared)>,
}

pub(crate) fn age(time: Timestamp) -> Duration {
    Timestamp::now()
        .duration_since(time)
        .try_into()
        .unwrap_or_default()
}

impl Store {
    /// Whether the standard retention has not been applied in the last ten minutes.
    pub fn expiry_is_due(&self) -> bool {
        let path = self.root.join(STAMP);
        let done = fs::metadata(&path).is_ok_and(|stamp| stamp.len() > 0);
        !done || modified(&path).is_none_or(|time| age(time) >= EXPIRY_INTERVAL)
    }

    /// Counts a store that has only its first session as just expired. Then nothing is written after
    /// the end of a container whose data directory is a temporary one, about to be removed.
    pub fn spare_if_new(&self) {
        let path = self.root.join(STAMP);
        if !path.exists() && self.latest(1).is_ok_and(|(_, more)| more == 0) {
            // Failing that, an expiry comes early.
            let _ = private_file()
                .open(path)
                .and_then(|mut stamp| stamp.write_all(b"\n"));
        }
    }

    /// Applies the standard retention, if that is due. It spares a session that `holds_changes`.
    pub fn expire(&self, holds_changes: impl Fn(&Session) -> bool) -> Result<()> {
        if !self.expiry_is_due() {
            return Ok(());
        }
        let path = self.root.join(STAMP);
        let mut stamp = private_file().open(&path).cannot("write", &path)?;
        if stamp.try_lock().is_ok() {
            let expired = self.expired(Retention::STANDARD);
            let removed = expired.and_then(|expired| self.remove(expired, holds_changes));
            // After a failure too, or every container would pay for trying again.
            stamp.write_all(b"\n").cannot("write", &path)?;
            removed?;
        }
        Ok(())
    }

    /// The sessions that `retention` does not keep.
    pub fn expired(&self, retention: Retention) -> Result<Vec<Session>> {
        let mut sessions: Vec<_> = self
            .list()?
            .into_iter()
            .map(|session| {
                (
                    modified(&session.log_path()).unwrap_or(session.started()),
                    session,
                )
            })
            .collect();
        sessions.sort_by_key(|(active, _)| std::cmp::Reverse(*active));

        let mut expired = Vec::new();
        let mut shared_networks = HashSet::new();
        let mut bytes = 0;
        for (index, (active, session)) in sessions.into_iter().enumerate() {
            bytes += fs::metadata(session.log_path()).map_or(0, |log| log.len());
            let over = index >= retention.sessions || (index > 0 && bytes > retention.log_bytes);
            if over || age(active) >= retention.age {
                expired.push(session);
            } else {
                shared_networks.extend(session.meta().network.clone());
            }
        }
        // A kept session's traffic is in the log of its network's owner.
        expired.retain(|session| !shared_networks.contains(&session.meta().id));
        Ok(expired)
    }

    /// Removes these, except any that is in use, or that `holds_changes`.
    pub fn remove(
        &self,
        sessions: Vec<Session>,
        holds_changes: impl Fn(&Session) -> bool,
    ) -> Result<Pruned> {
        // The lock is on a directory, so that making room needs none.
        let path = &self.root;
        let Some(root) = if_present(File::open(path)).cannot("read", path)? else {
            return Ok(Pruned::default());
        };
        root.lock().cannot("lock", path)?;
        let trash = self.root.join(TRASH);
        agentrt_linux::tree::remove(&trash).cannot("remove", &trash)?;

        let mut pruned = Pruned::default();
        for session in sessions
            .into_iter()
            .filter(|session| session.dir().exists())
        {
            let locks =
                [Subject::Container, Subject::Log].map(|subject| session.lock(subject, true));
            // On a full disk a missing lock file cannot be made. Then nobody holds it, either.
            let is_missing = |lock: &Result<_>| matches!(lock, Err(error) if error.is_full());
            match locks
                .into_iter()
                .filter(|lock| !is_missing(lock))
                .collect::<Result<Vec<_>>>()
            {
                Err(error @ Error::Io { .. }) => return Err(error),
                Err(_) => pruned.spared.push((session, Spared::InUse)),
                Ok(_held) if holds_changes(&session) => {
                    pruned.spared.push((session, Spared::HoldsChanges));
                }
                Ok(_held) => {
                    // It leaves the store in one step, so an interruption leaves no half of it.
                    fs::rename(session.dir(), &trash).cannot("remove", session.dir())?;
                    agentrt_linux::tree::remove(&trash).cannot("remove", &trash)?;
                    pruned.removed.push(session);
                }
            }
        }
        Ok(pruned)
    }
}
