//! Writes a session's audit log: buffered, with repeats grouped, and within its bounds.

mod budget;
mod file;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use agentrt_protocol::Event;

use self::budget::{Budget, Lane, SHORT_FIELDS};
use self::file::{FRAMING, LogFile};
use crate::error::Result;
use crate::record::{MAX_FIELDS, fields, time_member};
use crate::session::Session;
use crate::text::shorten;

/// A record waits at most this long, or until this many bytes wait.
const BUFFER_TIME: Duration = Duration::from_millis(20);
const BUFFER_BYTES: usize = 64 << 10;
/// So many repeats of an event get records of their own. Further ones get one record a window.
const SINGLE_REPEATS: u32 = 3;
const WINDOW: Duration = Duration::from_secs(1);
/// So many events, of at most this size, are remembered at once.
const GROUPS: usize = 512;
const GROUPED_BYTES: usize = 1024;
/// So many pairs of kind and reason are told apart in `dropped` records.
const DROP_CAUSES: usize = 32;
/// So many of the latest commands that found no room are written at the exit.
const LATEST_COMMANDS: usize = 100;

struct Group {
    lane: Lane,
    singles: u32,
    /// Repeats in this window that have no record yet.
    held: u64,
}

/// Records of one kind that were left out for one reason.
struct Drops {
    count: u64,
    due: Instant,
    /// Doubles with each report, so that the reports are no flood themselves.
    interval: Duration,
}

/// After an error the log is incomplete, and the container must be stopped.
pub struct Log {
    file: LogFile,
    budget: Budget,
    buffer: Vec<(Lane, String)>,
    buffered_bytes: usize,
    buffer_due: Option<Instant>,
    groups: HashMap<String, Group>,
    window_end: Option<Instant>,
    drops: BTreeMap<(String, String), Drops>,
    /// Each with the bound that it would have broken.
    latest_commands: VecDeque<(Lane, String, &'static str)>,
    has_ended: bool,
}

impl Log {
    /// `max_bytes` bounds the session's whole log, across its restarts.
    pub fn open(session: &Session, max_bytes: u64) -> Result<Self> {
        let file = LogFile::open(session)?;
        let mut budget = Budget::new(max_bytes);
        budget.settle(file.size(), file.usage());
        Ok(Self {
            file,
            budget,
            buffer: Vec::new(),
            buffered_bytes: 0,
            buffer_due: None,
            groups: HashMap::new(),
            window_end: None,
            drops: BTreeMap::new(),
            latest_commands: VecDeque::new(),
            has_ended: false,
        })
    }

    /// Records that `event` happened `count` times. Call [`Log::flush`] at [`Log::flush_due`].
    pub fn append(&mut self, event: &Event, count: u64) -> Result<()> {
        let now = Instant::now();
        if self.buffered_bytes >= BUFFER_BYTES {
            self.write()?;
        }
        let lane = Lane::of(event);
        if let Event::Dropped {
            of,
            records,
            reason,
        } = event
        {
            self.count_drops(of, reason, records.saturating_mul(count), now);
        } else if self.budget.exempts(event) {
            // What happened before one of these stands before it.
            self.end_window(now);
            let is_exit = matches!(event, Event::Exit { .. });
            self.has_ended |= is_exit;
            if is_exit {
                self.write_latest_commands(now);
            }
            self.report_drops(now, is_exit);
            self.push(
                lane,
                members(&fields(event, self.budget.fields_limit()), count),
                now,
            );
        } else if let Event::Exec { .. } = event {
            self.admit_command(event, now);
        } else {
            let fields = fields(event, self.budget.fields_limit());
            if !self.hold(lane, &fields, count, now) {
                self.admit(lane, &fields, count, now);
            }
        }
        Ok(())
    }

    pub fn flush_due(&self) -> Option<Instant> {
        let drops = self.drops.values().filter(|drops| drops.count > 0);
        drops
            .map(|drops| drops.due)
            .chain(self.buffer_due)
            .chain(self.window_end)
            .min()
    }

    /// Writes what is due. It is cheap when nothing is.
    pub fn flush(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.flush_due().is_none_or(|due| due > now) {
            return Ok(());
        }
        if self.window_end.is_some_and(|end| end <= now) {
            self.end_window(now);
        }
        self.report_drops(now, false);
        self.write()
    }

    /// Writes everything now. More may be appended afterwards.
    pub fn finish(&mut self) -> Result<()> {
        let now = Instant::now();
        self.end_window(now);
        self.report_drops(now, true);
        let written = self.write();
        if self.has_ended {
            self.file.trim();
        }
        written
    }

    /// The hash of the last record that reached the file.
    pub fn head(&self) -> String {
        self.file.head().into()
    }

    /// Whether the event is a repeat, and now counted in its group.
    fn hold(&mut self, lane: Lane, fields: &str, count: u64, now: Instant) -> bool {
        let has_room = self.groups.len() < GROUPS && fields.len() <= GROUPED_BYTES;
        match self.groups.get_mut(fields) {
            Some(group) if group.singles == SINGLE_REPEATS => {
                group.held = group.held.saturating_add(count);
                return true;
            }
            Some(group) => group.singles += 1,
            None if has_room => {
                self.groups.insert(
                    fields.into(),
                    Group {
                        lane,
                        singles: 1,
                        held: 0,
                    },
                );
                self.window_end.get_or_insert(now + WINDOW);
            }
            None => {}
        }
        false
    }

    fn end_window(&mut self, now: Instant) {
        let mut groups = std::mem::take(&mut self.groups);
        groups.retain(|_, group| group.held > 0);
        for (fields, group) in &mut groups {
            self.admit(group.lane, fields, std::mem::take(&mut group.held), now);
        }
        self.window_end = (!groups.is_empty()).then(|| now + WINDOW);
        self.groups = groups;
    }

    fn admit(&mut self, lane: Lane, fields: &str, count: u64, now: Instant) {
        let members = members(fields, count);
        match self.budget.admit(lane, members.len() as u64 + FRAMING, now) {
            Ok(()) => self.push(lane, members, now),
            Err(bound) => self.count_drops(lane.kind, bound, count, now),
        }
    }

    /// Each command has a number of its own, so none is a repeat.
    fn admit_command(&mut self, event: &Event, now: Instant) {
        let lane = Lane::of(event);
        let whole = members(&fields(event, self.budget.fields_limit()), 1);
        match self.budget.admit(lane, whole.len() as u64 + FRAMING, now) {
            Ok(()) => {
                self.forget_commands(self.latest_commands.len(), now);
                self.push(lane, whole, now);
            }
            Err(bound) => {
                let short = members(&fields(event, SHORT_FIELDS), 1);
                self.latest_commands.push_back((lane, short, bound));
                self.forget_commands(
                    self.latest_commands.len().saturating_sub(LATEST_COMMANDS),
                    now,
                );
            }
        }
    }

    /// Counts the oldest of the latest commands as left out.
    fn forget_commands(&mut self, count: usize, now: Instant) {
        for (lane, _, bound) in self.latest_commands.drain(..count).collect::<Vec<_>>() {
            self.count_drops(lane.kind, bound, 1, now);
        }
    }

    /// Writes as many as there is room for, after the record of the gap before them.
    fn write_latest_commands(&mut self, now: Instant) {
        let latest_first = self.latest_commands.iter().rev();
        let fitting = latest_first
            .take_while(|(_, members, _)| self.budget.admit_last(members.len() as u64 + FRAMING));
        let too_many = self.latest_commands.len() - fitting.count();
        self.forget_commands(too_many, now);
        self.report_drops(now, true);
        for (lane, members, _) in std::mem::take(&mut self.latest_commands) {
            self.push(lane, members, now);
        }
    }

    fn count_drops(&mut self, kind: &str, reason: &str, count: u64, now: Instant) {
        let mut cause = (shorten(kind, 20).into(), shorten(reason, 100).into());
        if self.drops.len() >= DROP_CAUSES && !self.drops.contains_key(&cause) {
            cause = ("other".into(), "other".into());
        }
        let first = Drops {
            count: 0,
            due: now + BUFFER_TIME,
            interval: WINDOW,
        };
        let drops = self.drops.entry(cause).or_insert(first);
        drops.count = drops.count.saturating_add(count);
    }

    fn report_drops(&mut self, now: Instant, all: bool) {
        let mut reports = Vec::new();
        for ((of, reason), drops) in &mut self.drops {
            if drops.count > 0 && (all || drops.due <= now) {
                let of = of.clone();
                let reason = reason.clone();
                reports.push(Event::Dropped {
                    of,
                    records: std::mem::take(&mut drops.count),
                    reason,
                });
                drops.due = now + drops.interval;
                drops.interval = (drops.interval * 2).min(Duration::from_secs(86_400));
            }
        }
        for report in reports {
            self.push(
                Lane::of(&report),
                members(&fields(&report, MAX_FIELDS), 1),
                now,
            );
        }
    }

    fn push(&mut self, lane: Lane, members: String, now: Instant) {
        self.buffered_bytes += members.len();
        self.buffer.push((lane, members));
        self.buffer_due.get_or_insert(now + BUFFER_TIME);
    }

    fn write(&mut self) -> Result<()> {
        // Cleared first, so that a failure does not have the caller try again at once, for ever.
        self.buffer_due = None;
        if !self.buffer.is_empty() {
            self.file.write(&self.buffer)?;
            self.file.reserve();
            self.buffer.clear();
            self.buffered_bytes = 0;
            self.budget.settle(self.file.size(), self.file.usage());
        }
        Ok(())
    }
}

fn members(fields: &str, count: u64) -> String {
    match count {
        1 => format!("{},{fields}", time_member()),
        _ => format!("{},{fields},\"count\":{count}", time_member()),
    }
}
