//! Puts records on the chain and in the file. Two wardens may do so for one session.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

use super::budget::{Lane, Usage};
use crate::FORMAT_VERSION;
use crate::chain::{HASH_MEMBER, Link};
use crate::error::{Context, Result, explain};
use crate::lock::{Lock, Subject};
use crate::read::{MAX_LINE, tail};
use crate::session::{HEAD, Session, private_file};
use crate::text::shorten;

/// At least what [`LogFile::write`] adds around a record's members.
pub(super) const FRAMING: u64 = 112;
/// The head file always has this size, so that one write replaces it, also on a full disk.
const HEAD_BYTES: usize = 1024;

/// Room that is set aside beyond the log's end, so that another's filling the disk does not end this
/// container.
const RESERVE: u64 = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    v: u32,
    #[serde(flatten)]
    link: Link,
    used: Usage,
    /// Why the log stops here, until it goes on. It cannot say so itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
}

impl Head {
    fn write(&self, file: &File) -> io::Result<()> {
        let mut json = serde_json::to_vec(self)?;
        json.resize(HEAD_BYTES - 1, b' ');
        json.push(b'\n');
        file.write_all_at(&json, 0)
    }
}

impl Session {
    fn head(&self) -> Option<Head> {
        serde_json::from_slice(&std::fs::read(self.dir().join(HEAD)).ok()?).ok()
    }

    /// Why the end of the log is missing, if a write to it failed.
    pub fn log_failure(&self) -> Option<String> {
        self.head()?.failure
    }

    /// Whether records were left out to keep the log within its bounds.
    pub fn has_gaps(&self) -> bool {
        self.head()
            .is_some_and(|head| head.used.contains_key("dropped"))
    }
}

pub(super) struct LogFile {
    path: PathBuf,
    log: File,
    head_file: File,
    head: Head,
    size: u64,
    /// Where the room that was set aside ends.
    reserved: u64,
    /// Keeps the session from being pruned.
    _open: Lock,
}

impl LogFile {
    pub fn open(session: &Session) -> Result<Self> {
        let open = |path: &PathBuf| private_file().open(path).cannot("write", path);
        let path = session.log_path();
        let mut file = Self {
            _open: session.lock(Subject::Log, false)?,
            log: open(&path)?,
            head_file: open(&session.dir().join(HEAD))?,
            head: Head {
                v: FORMAT_VERSION,
                link: Link::origin(session),
                used: Usage::new(),
                failure: None,
            },
            // No file is this long, so the first write looks at what is there.
            size: u64::MAX,
            reserved: 0,
            path,
        };
        file.write(&[])?;
        Ok(file)
    }

    pub fn head(&self) -> &str {
        &self.head.link.hash
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn usage(&self) -> &Usage {
        &self.head.used
    }

    /// Appends all of these, each the members of one record, or none.
    pub fn write(&mut self, records: &[(Lane, String)]) -> Result<()> {
        self.log.lock().cannot("lock", &self.path)?;
        let written = self.catch_up().and_then(|()| self.append(records));
        written.and(self.log.unlock()).cannot("write", &self.path)
    }

    /// Tops the reserve up once half of it is used. Where that fails, the log goes on without.
    pub fn reserve(&mut self) {
        if self.reserved < self.size + RESERVE / 2 {
            // On a small disk it would crowd out what it is meant to protect.
            let disk = rustix::fs::fstatvfs(&self.log).map_or(0, |it| it.f_blocks * it.f_frsize);
            let _ = fallocate(
                &self.log,
                FallocateFlags::KEEP_SIZE,
                self.size,
                RESERVE.min(disk / 64),
            );
            self.reserved = self.size + RESERVE.min(disk / 64);
        }
    }

    /// Gives the reserve back.
    pub fn trim(&mut self) {
        // A failure only leaves the reserve in place, and closing the file unlocks it too.
        if self.log.lock().is_ok() {
            let _ = self
                .log
                .metadata()
                .and_then(|it| self.log.set_len(it.len()));
            let _ = self.log.unlock();
        }
        self.reserved = u64::MAX;
    }

    /// Picks up after another writer, or after a crash.
    fn catch_up(&mut self) -> io::Result<()> {
        let metadata = self.log.metadata()?;
        if metadata.nlink() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        if metadata.len() == self.size {
            return Ok(());
        }
        let tail = tail(&self.log, metadata.len(), 2 * MAX_LINE)?;
        let mut lines = tail.rsplit(|&byte| byte == b'\n');
        let torn = lines.next().unwrap_or_default().len() as u64;
        self.size = metadata.len() - torn;
        if torn > 0 {
            self.log.set_len(self.size)?;
        }

        let mut json = [0; HEAD_BYTES];
        let length = self.head_file.read_at(&mut json, 0)?;
        let stored = serde_json::from_slice::<Head>(&json[..length]).ok();
        // Going on from the furthest link keeps a cut-off end visible, as a gap.
        if let Some(stored) = stored.filter(|stored| stored.link.seq >= self.head.link.seq) {
            self.head = stored;
        }
        let last = lines.find_map(Link::of_line).map(|(link, _)| link);
        if let Some(last) = last.filter(|last| last.seq > self.head.link.seq) {
            self.head.link = last;
        }
        Ok(())
    }

    fn append(&mut self, records: &[(Lane, String)]) -> io::Result<()> {
        let mut head = self.head.clone();
        head.failure.take_if(|_| !records.is_empty());
        let mut lines = String::new();
        for run in records.chunk_by(|a, b| a.0 == b.0) {
            let before = lines.len();
            for (_, members) in run {
                let start = lines.len();
                let seq = head.link.seq.saturating_add(1);
                lines += &format!("{{\"v\":{FORMAT_VERSION},\"seq\":{seq},{members}");
                head.link = head.link.next(&lines.as_bytes()[start..]);
                lines.extend([HASH_MEMBER, &head.link.hash, "\"}\n"]);
            }
            let used = head.used.entry(run[0].0.name()).or_default();
            *used = used.saturating_add((lines.len() - before) as u64);
        }
        let written = self.log.write_all_at(lines.as_bytes(), self.size);
        if let Err(error) = written.and_then(|()| head.write(&self.head_file)) {
            let failure = Some(shorten(&explain(&error), 120).into());
            // The caller gets the first error, whether or not the head can tell of it too.
            let _ = Head {
                failure,
                ..self.head.clone()
            }
            .write(&self.head_file);
            self.log.set_len(self.size)?;
            return Err(error);
        }
        self.size += lines.len() as u64;
        self.head = head;
        Ok(())
    }
}
