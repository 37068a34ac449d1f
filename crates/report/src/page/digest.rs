//! What the report says, gathered in one pass and within bounds.

use std::collections::BTreeMap;
use std::io;

use agentrt_protocol::{Event, Reason, Verdict};
use agentrt_session::Record;
use agentrt_session::text::shorten;
use jiff::Timestamp;

use crate::Tone;
use crate::describe::Line;
use crate::process_tree::ProcessTree;

/// No list is longer, and no text in one.
pub const ROWS: usize = 1000;
pub const CHARACTERS: usize = 600;
/// The tree has this many commands, and as many denied calls.
const COMMANDS: u64 = 20_000;

/// The first [`ROWS`] of a list, and how many more there were.
#[derive(Default)]
pub struct Bounded<T> {
    pub rows: T,
    pub omitted: u64,
}

/// How often each host, with its port, was asked for, and the first reason given.
pub type Hosts = Bounded<BTreeMap<String, (u64, String)>>;

#[derive(Default)]
pub struct Totals {
    pub commands: u64,
    pub connections: u64,
    pub requests: u64,
    pub refused_traffic: u64,
    pub refused_calls: u64,
    pub dropped: u64,
}

pub struct Digest {
    pub totals: Totals,
    /// The times of the first record and of the last.
    pub span: Option<(Timestamp, Timestamp)>,
    pub timeline: Bounded<Vec<Line>>,
    /// How many lines of the timeline have each tone, so that routine ones leave room for refusals.
    tones: [usize; 6],
    pub tree: ProcessTree,
    /// How many records of denied calls the tree was offered.
    denials: u64,
    pub omitted_from_tree: u64,
    pub allowed: Hosts,
    pub refused: Hosts,
    /// Path, old value, new value and reason. Each exec repeats some, and those count once.
    pub rewrites: Bounded<Vec<[String; 4]>>,
}

impl Digest {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            totals: Totals::default(),
            span: None,
            timeline: Bounded::default(),
            tones: [0; 6],
            tree: ProcessTree::new()?,
            denials: 0,
            omitted_from_tree: 0,
            allowed: Hosts::default(),
            refused: Hosts::default(),
            rewrites: Bounded::default(),
        })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.span.get_or_insert((record.time, record.time)).1 = record.time;
        self.total(record);
        let is_denial = matches!(record.event, Event::Syscall { .. });
        self.denials += u64::from(is_denial);
        if self.totals.commands <= COMMANDS && (!is_denial || self.denials <= COMMANDS) {
            self.tree.add(record)?;
        } else if is_denial || matches!(record.event, Event::Exec { .. }) {
            self.omitted_from_tree += 1;
        }
        match &record.event {
            Event::Rewrite {
                path,
                from,
                to,
                reason,
                ..
            } => self.add_rewrite([path, &from.to_string(), &to.to_string(), reason]),
            // The tree has those, and a connection says more than its lookup.
            Event::Exec {
                parent: Some(_), ..
            }
            | Event::Dns {
                verdict: Verdict::Allow,
                ..
            } => {}
            event => {
                self.add_to_timeline(Line::of(record));
                match event {
                    Event::Dns { host, reason, .. } => self.add_host(record, host.clone(), reason),
                    Event::Connect {
                        host, port, reason, ..
                    } => self.add_host(record, format!("{host}:{port}"), reason),
                    Event::Http {
                        verdict: Verdict::Deny,
                        method,
                        host,
                        path,
                        reason,
                        ..
                    } => {
                        self.add_host(record, format!("{method} {host}{path}"), reason);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn total(&mut self, record: &Record) {
        let totals = &mut self.totals;
        let (total, count) = match record.event {
            Event::Exec { .. } => (&mut totals.commands, record.count),
            Event::Syscall { .. } => (&mut totals.refused_calls, record.count),
            _ if record.is_refusal() => (&mut totals.refused_traffic, record.count),
            Event::Connect { .. } => (&mut totals.connections, record.count),
            Event::Http { .. } => (&mut totals.requests, record.count),
            Event::Dropped { records, .. } => (&mut totals.dropped, records),
            _ => return,
        };
        *total = total.saturating_add(count);
    }

    fn add_rewrite(&mut self, row: [&String; 4]) {
        let row = row.map(|text| shorten(text, CHARACTERS).into());
        if self.rewrites.rows.contains(&row) {
            return;
        }
        if self.rewrites.rows.len() < ROWS {
            self.rewrites.rows.push(row);
        } else {
            self.rewrites.omitted += 1;
        }
    }

    fn add_to_timeline(&mut self, mut line: Line) {
        line.text = shorten(&line.text, CHARACTERS).into();
        if self
            .timeline
            .rows
            .last_mut()
            .is_some_and(|last| last.absorb(&line))
        {
            return;
        }
        let room = if matches!(line.tone, Tone::Good | Tone::Plain) {
            ROWS / 4
        } else {
            ROWS
        };
        let used = &mut self.tones[line.tone as usize];
        if *used < room {
            *used += 1;
            self.timeline.rows.push(line);
        } else {
            self.timeline.omitted += 1;
        }
    }

    fn add_host(&mut self, record: &Record, host: String, reason: &Option<Reason>) {
        let hosts = if record.is_refusal() {
            &mut self.refused
        } else {
            &mut self.allowed
        };
        let host = shorten(&host, CHARACTERS).into_owned();
        if hosts.rows.len() == ROWS && !hosts.rows.contains_key(&host) {
            hosts.omitted += 1;
            return;
        }
        let reason = || shorten(reason.as_ref().map_or("", Reason::as_str), CHARACTERS).into();
        let (count, _) = hosts.rows.entry(host).or_insert_with(|| (0, reason()));
        *count = count.saturating_add(record.count);
    }
}
