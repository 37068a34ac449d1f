//! What a session's latest start was refused, in a few lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use agentrt_protocol::{Event, Reason};

use crate::advice;
use crate::error::Result;
use crate::session::Session;
use crate::text::{counted, plain, shorten};

/// This many different things of a sort are told apart, and this many of them named.
const COUNTED: usize = 1000;
const NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
struct Tally(BTreeMap<String, u64>);

impl Tally {
    fn add(&mut self, what: &str, count: u64) {
        let what = shorten(&plain(what), 100).into_owned();
        if self.0.len() < COUNTED || self.0.contains_key(&what) {
            let total = self.0.entry(what).or_default();
            *total = total.saturating_add(count);
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, noun: &str) -> fmt::Result {
        let mut names: Vec<_> = self.0.iter().collect();
        names.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let names: Vec<_> = names
            .iter()
            .take(NAMED)
            .map(|(name, _)| name.as_str())
            .collect();
        let at_least = if self.0.len() == COUNTED {
            "at least "
        } else {
            ""
        };
        let more = if self.0.len() > NAMED { ", ..." } else { "" };
        let total = counted(self.0.len() as u64, noun);
        let names = names.join(", ");
        writeln!(f, "agentrt: refused {at_least}{total}: {names}{more}")
    }
}

/// Displays as whole lines that are safe on a terminal, or as nothing if nothing was refused.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    session: String,
    hosts: Tally,
    requests: Tally,
    calls: Tally,
    /// Whether allowing a host would have helped.
    curable: bool,
}

impl Refusals {
    pub fn is_empty(&self) -> bool {
        self.hosts.0.is_empty() && self.requests.0.is_empty() && self.calls.0.is_empty()
    }
}

impl Session {
    pub fn refusals(&self) -> Result<Refusals> {
        let none = Refusals {
            session: self.short_id().into(),
            ..Refusals::default()
        };
        let mut refusals = none.clone();
        for entry in self.records() {
            let record = entry?.record;
            if let Event::Dns { reason, .. } | Event::Connect { reason, .. } = &record.event {
                refusals.curable |= *reason == Some(Reason::NotAllowed);
            }
            let (tally, what) = match &record.event {
                Event::Start { .. } => {
                    refusals = none.clone();
                    continue;
                }
                _ if !record.is_refusal() || record.is_harmless_probe() => continue,
                Event::Dns { host, .. }
                | Event::Connect {
                    host,
                    port: 80 | 443,
                    ..
                } => (&mut refusals.hosts, host.clone()),
                Event::Connect { host, port, .. } => {
                    (&mut refusals.hosts, format!("{host}:{port}"))
                }
                Event::Http {
                    method, host, path, ..
                } => (&mut refusals.requests, format!("{method} {host}{path}")),
                Event::Secret { env, host, .. } => {
                    (&mut refusals.requests, format!("{env} to {host}"))
                }
                Event::Syscall { name, .. } => (&mut refusals.calls, name.clone()),
                _ => continue,
            };
            tally.add(&what, record.count);
        }
        Ok(refusals)
    }
}

impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sorts = [
            (&self.hosts, "host"),
            (&self.requests, "request"),
            (&self.calls, "system call"),
        ];
        for (tally, noun) in sorts.into_iter().filter(|(tally, _)| !tally.0.is_empty()) {
            tally.write(f, noun)?;
        }
        let advice: BTreeSet<_> = self
            .calls
            .0
            .keys()
            .filter_map(|call| advice::about_call(call))
            .collect();
        for line in advice {
            writeln!(f, "agentrt: {line}")?;
        }
        let id = &self.session;
        if self.curable {
            writeln!(
                f,
                "agentrt: allow a host with --allow HOST; `agentrt learn {id}` drafts a profile"
            )?;
        } else if !self.is_empty() {
            writeln!(f, "agentrt: `agentrt log {id} --denied` has the details")?;
        }
        Ok(())
    }
}
