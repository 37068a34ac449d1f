//! One write to the host. The journal stores these, so their shape is part of its format.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::fs::{Kind, Stamp, path};
use crate::git::split_git_dir;
use crate::parser::{Spool, Spooled};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub path: Vec<u8>,
    /// What the host must still have there.
    pub old: Option<Stamp>,
    /// Whose that is, if it is a directory that goes away.
    pub old_owner: Option<(u32, u32)>,
    pub put: Put,
    pub phase: Phase,
}

/// Each phase is on the disk before the next begins. So no ref names an object that is not there,
/// and a branch moves only when its files have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// These only add, and are never taken back.
    Objects,
    Files,
    /// The index, and the git directory's other files.
    GitFiles,
    /// `undo` takes these back by what they mean, as git may have packed them since.
    Refs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Put {
    Nothing,
    /// Nothing is written, but the plan holds only while `old` is there.
    AsItIs,
    /// With no owner, it is the workspace's owner's.
    Directory {
        mode: u32,
        owner: Option<(u32, u32)>,
    },
    /// Of a directory that is there.
    Mode(u32),
    /// Of a file that is there, in nanoseconds since 1970.
    Time(i64),
    Entry(Entry),
    /// What the step with this number in the journal replaced, with a new time if one is given.
    Kept(usize, Option<i64>),
}

/// A file, a link or a FIFO.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    /// `None` is the time of writing.
    pub time: Option<i64>,
    pub source: Source,
    /// Another name of the same file, on the host or of an earlier step.
    pub same_as: Option<Vec<u8>>,
    /// For an index, the digest of what it stages.
    pub staged: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// The workload's entry at this path.
    Workload(Vec<u8>),
    /// The file that is replaced.
    Host,
    /// With its SHA-256, by which `undo` knows it again.
    Made(Spooled, Vec<u8>),
}

impl Source {
    pub fn made(spool: &Spool, bytes: &[u8]) -> Result<Self> {
        Ok(Self::Made(spool.add(bytes)?, Self::digest(bytes)))
    }

    pub fn digest(bytes: &[u8]) -> Vec<u8> {
        digest(&SHA256, bytes).as_ref().into()
    }
}

impl Step {
    /// A step of the phase that suits `at`.
    pub fn new(at: &[u8], old: Option<Stamp>, put: Put) -> Self {
        let is_state = split_git_dir(at).is_some_and(|(_, inner)| {
            !path::components(inner).any(|name| name == b"objects")
                && !matches!(put, Put::Directory { .. })
        });
        Self {
            path: at.into(),
            old,
            old_owner: None,
            put,
            phase: if is_state {
                Phase::GitFiles
            } else {
                Phase::Files
            },
        }
    }

    /// Writes `bytes`, as a file of git's.
    pub fn made(
        at: &[u8],
        old: Option<Stamp>,
        mode: u32,
        bytes: &[u8],
        spool: &Spool,
    ) -> Result<Self> {
        let entry = Entry {
            kind: Kind::File,
            mode,
            time: None,
            source: Source::made(spool, bytes)?,
            same_as: None,
            staged: None,
        };
        Ok(Self::new(at, old, Put::Entry(entry)))
    }

    pub fn in_phase(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    /// Whether this takes away a file, a link or a FIFO, which must be kept first.
    pub fn displaces_a_file(&self) -> bool {
        self.old.is_some_and(|old| !old.is_dir()) && !matches!(self.put, Put::AsItIs | Put::Time(_))
    }
}

/// Within a phase of files, removals come first and from the inside out, and then the rest from the
/// outside in. Objects and refs keep the order in which they were planned.
pub fn sort(steps: &mut [Step]) {
    let class = |step: &Step| {
        let is_table = path::name(path::parent(&step.path)) == b"reftable";
        match step.put {
            _ if matches!(step.phase, Phase::Objects | Phase::Refs) => None,
            // A reftable's list must name only tables that are there.
            Put::Nothing if is_table => Some(3),
            Put::Nothing => Some(0),
            _ if is_table && step.old.is_some() => Some(2),
            _ => Some(1),
        }
    };
    steps.sort_by(|one, other| {
        let order = (one.phase, class(one)).cmp(&(other.phase, class(other)));
        order.then_with(|| match class(one) {
            None => std::cmp::Ordering::Equal,
            Some(0) => other.path.cmp(&one.path),
            Some(_) => one.path.cmp(&other.path),
        })
    });
}

/// New times for files that had the times `old`, in the same order, and none earlier than now. A
/// file's own time might be older than a build on the host, which would then pass for up to date.
pub struct Clock {
    old: Vec<i64>,
    now: i64,
}

impl Clock {
    /// Many programs read times to the microsecond.
    const TICK: i64 = 1000;

    pub fn new(old: impl Iterator<Item = i64>) -> Self {
        let mut old: Vec<_> = old.collect();
        old.sort_unstable();
        old.dedup();
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        let now = now.tv_sec * 1_000_000_000 + now.tv_nsec;
        Self { old, now }
    }

    pub fn now(&self) -> i64 {
        self.now
    }

    pub fn time_for(&self, old: i64) -> i64 {
        self.now + Self::TICK * self.old.partition_point(|&earlier| earlier < old) as i64
    }
}
