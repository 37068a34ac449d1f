//! Reads logs a line at a time, also while they grow. Memory does not depend on their length.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use agentrt_protocol::{Event, Limit};

use crate::FORMAT_VERSION;
use crate::error::{Context, Result, if_present, refuse_newer};
use crate::lock::Subject;
use crate::record::{MAX_FIELDS, Record};
use crate::session::Session;

/// No record is longer.
pub(crate) const MAX_LINE: u64 = MAX_FIELDS as u64 + 1024;

pub(crate) struct Lines {
    path: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    number: u64,
    /// Where the next line starts.
    offset: u64,
}

impl Lines {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            line: Vec::new(),
            number: 0,
            offset: 0,
        }
    }

    /// The next whole line and its number. After `None`, a later call finds what was added.
    pub fn next_line(&mut self) -> Result<Option<(u64, &[u8])>> {
        let whole = self.advance().cannot("read", &self.path)?;
        Ok(whole.then_some((self.number, &self.line)))
    }

    fn advance(&mut self) -> io::Result<bool> {
        if self.file.is_none() {
            let file = if_present(File::open(&self.path))?;
            self.file = file.map(|file| BufReader::with_capacity(64 << 10, file));
        }
        let Some(file) = &mut self.file else {
            return Ok(false);
        };
        self.line.clear();
        let mut length = file.take(MAX_LINE).read_until(b'\n', &mut self.line)? as u64;
        if self.line.pop_if(|last| *last == b'\n').is_none() {
            if length < MAX_LINE {
                // The writer will finish this line, or the next one will cut it away.
                file.seek(SeekFrom::Start(self.offset))?;
                return Ok(false);
            }
            length += file.skip_until(b'\n')? as u64;
        }
        self.offset += length;
        self.number += 1;
        Ok(true)
    }

    /// At the end: whether an unfinished line follows.
    pub fn is_torn(&self) -> bool {
        !self.line.is_empty()
    }
}

/// The last `limit` bytes of a file that is `size` long.
pub(crate) fn tail(file: &File, size: u64, limit: u64) -> io::Result<Vec<u8>> {
    let length = size.min(limit);
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, size - length)?;
    Ok(bytes)
}

/// A record, and the line that it was read from.
#[derive(Clone, Debug)]
pub struct Entry {
    pub record: Record,
    pub line: String,
}

struct Source {
    lines: Lines,
    network_only: bool,
    next: Option<Entry>,
    unreadable: u64,
}

impl Source {
    fn new(session: &Session, network_only: bool) -> Self {
        Self {
            lines: Lines::new(session.log_path()),
            network_only,
            next: None,
            unreadable: 0,
        }
    }

    fn fill(&mut self) -> Result<()> {
        while self.next.is_none() && self.lines.next_line()?.is_some() {
            let line = String::from_utf8_lossy(&self.lines.line);
            match serde_json::from_str::<Record>(&line) {
                Ok(record) if record.v == FORMAT_VERSION => {
                    let wanted = !self.network_only || record.is_network();
                    self.next = wanted.then(|| Entry {
                        record,
                        line: line.into(),
                    });
                }
                _ => {
                    refuse_newer(&self.lines.line, &self.lines.path)?;
                    self.unreadable += 1;
                }
            }
        }
        Ok(())
    }
}

/// A session's records, with the network records of the network's owner merged in by time.
/// After `None`, a later call yields what was written since.
pub struct Records(Vec<Source>);

impl Records {
    /// How many lines were passed over because they are not records.
    pub fn unreadable(&self) -> u64 {
        self.0.iter().map(|source| source.unreadable).sum()
    }

    /// How many bytes have been read, and how many there are.
    pub fn progress(&self) -> (u64, u64) {
        let lines = self.0.iter().map(|source| &source.lines);
        let size = |lines: &Lines| lines.path.metadata().map_or(0, |file| file.len());
        (
            lines.clone().map(|lines| lines.offset).sum(),
            lines.map(size).sum(),
        )
    }
}

impl Iterator for Records {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Err(error) = self.0.iter_mut().try_for_each(Source::fill) {
            return Some(Err(error));
        }
        let waiting = self
            .0
            .iter_mut()
            .map(|source| &mut source.next)
            .filter(|next| next.is_some());
        waiting
            .min_by_key(|next| next.as_ref().map(|entry| entry.record.time))?
            .take()
            .map(Ok)
    }
}

/// How a start ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub status: Option<i32>,
    /// The limit that ended it, if one did.
    pub reason: Option<Limit>,
}

impl Session {
    pub fn records(&self) -> Records {
        let shared = self.network_owner().map(|owner| Source::new(&owner, true));
        Records(
            [Source::new(self, false)]
                .into_iter()
                .chain(shared)
                .collect(),
        )
    }

    /// Whether more records may come without a restart.
    pub fn is_recording(&self) -> bool {
        self.is_running() || self.is_held(Subject::Log)
    }

    /// How the latest start ended, if that is known.
    pub fn ending(&self) -> Option<Ending> {
        self.recorded_ending()
            .or_else(|| Some(self.unrecorded_ending()?.0))
    }

    /// The records that a failed write kept from closing the latest start, if any.
    pub fn owed_records(&self) -> Vec<Event> {
        let owed = self
            .unrecorded_ending()
            .filter(|_| self.recorded_ending().is_none());
        owed.map_or(Vec::new(), |(Ending { status, reason }, why)| {
            let limit = Event::Limit {
                reason: Limit::Log,
                detail: Some(format!("{why}; recorded at the next start")),
            };
            vec![limit, Event::Exit { status, reason }]
        })
    }

    /// Whether nothing at all is recorded, as after a first start that failed.
    pub fn is_blank(&self) -> bool {
        !self.log_path().metadata().is_ok_and(|log| log.len() > 0)
    }

    fn unrecorded_ending(&self) -> Option<(Ending, String)> {
        let why = self.log_failure().filter(|_| !self.is_blank())?;
        let ending = Ending {
            status: Some(128 + libc::SIGKILL),
            reason: Some(Limit::Log),
        };
        Some((ending, why))
    }

    fn recorded_ending(&self) -> Option<Ending> {
        let file = File::open(self.log_path()).ok()?;
        let tail = tail(&file, file.metadata().ok()?.len(), 16 << 10).ok()?;
        let lines = tail.rsplit(|&byte| byte == b'\n');
        let mut records = lines.filter_map(|line| serde_json::from_slice::<Record>(line).ok());
        match records
            .find(|record| !record.is_network() && !matches!(record.event, Event::Limit { .. }))?
            .event
        {
            Event::Exit { status, reason } => Some(Ending { status, reason }),
            _ => None,
        }
    }
}
