//! Shares a log's size and rate among the kinds of record, so that a flood harms only its own kind.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use agentrt_protocol::{Event, Verdict};

use crate::record::MAX_FIELDS;

/// Each of the lanes has this part of the log for itself.
const RESERVE_DIVISOR: u64 = 32;
const LANES: u64 = 12;
/// A lane takes this many bytes at once (a hundred thousand short commands), then so many a second.
const BURST: f64 = (32 << 20) as f64;
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
/// Once the shared part is used up, records are cut to this, so that more of them fit.
pub(super) const SHORT_FIELDS: usize = 1024;
/// So many different limits always have room for their first record.
const LIMIT_REASONS: usize = 64;

/// Records that share one budget: a kind, with its refusals apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Lane {
    pub kind: &'static str,
    denied: bool,
}

impl Lane {
    pub fn of(event: &Event) -> Self {
        let has_both = matches!(
            event,
            Event::Dns { .. } | Event::Connect { .. } | Event::Http { .. }
        );
        Self {
            kind: event.kind(),
            denied: has_both && event.verdict() == Some(Verdict::Deny),
        }
    }

    pub fn name(self) -> String {
        format!("{}{}", self.kind, if self.denied { "-denied" } else { "" })
    }
}

/// Bytes by lane name.
pub(super) type Usage = BTreeMap<String, u64>;

struct Account {
    used: u64,
    tokens: f64,
    refilled: Instant,
}

pub(super) struct Budget {
    reserve: u64,
    /// While the log is smaller than this, any lane may add to it.
    shared: u64,
    size: u64,
    /// What [`Self::admit_last`] has booked.
    last: u64,
    /// What earlier starts used.
    inherited: Usage,
    accounts: BTreeMap<Lane, Account>,
    limits_seen: HashSet<String>,
}

impl Budget {
    pub fn new(max_bytes: u64) -> Self {
        let reserve = max_bytes / RESERVE_DIVISOR;
        Self {
            reserve,
            // One more reserve is left for the records that always have room.
            shared: max_bytes - (LANES + 1) * reserve,
            size: 0,
            last: 0,
            inherited: Usage::new(),
            accounts: BTreeMap::new(),
            limits_seen: HashSet::new(),
        }
    }

    /// Takes over the figures of the file, which other writers add to as well.
    pub fn settle(&mut self, size: u64, usage: &Usage) {
        self.size = size;
        self.inherited.clone_from(usage);
        for (lane, account) in &mut self.accounts {
            account.used = usage.get(&lane.name()).copied().unwrap_or_default();
        }
    }

    /// Whether the event is written whatever the bounds. The workload cannot cause many of these.
    pub fn exempts(&mut self, event: &Event) -> bool {
        match event {
            Event::Start { .. } | Event::Exit { .. } | Event::Policy { .. } => true,
            Event::Limit { reason, .. } => {
                self.limits_seen.len() < LIMIT_REASONS
                    && self.limits_seen.insert(reason.to_string())
            }
            _ => false,
        }
    }

    pub fn fields_limit(&self) -> usize {
        let room = self.shared.saturating_sub(self.size);
        usize::try_from(room / 4)
            .unwrap_or(MAX_FIELDS)
            .clamp(SHORT_FIELDS, MAX_FIELDS)
    }

    /// Books one of the last commands of a start. Together they get half of a reserve.
    pub fn admit_last(&mut self, bytes: u64) -> bool {
        let fits = self.last + bytes <= self.reserve / 2
            && self.size + bytes <= self.shared + LANES * self.reserve;
        if fits {
            self.last += bytes;
            self.size += bytes;
        }
        fits
    }

    /// Books a record, or names the bound that it would break.
    pub fn admit(&mut self, lane: Lane, bytes: u64, now: Instant) -> Result<(), &'static str> {
        let account = self.accounts.entry(lane).or_insert_with(|| Account {
            used: self
                .inherited
                .get(&lane.name())
                .copied()
                .unwrap_or_default(),
            tokens: BURST,
            refilled: now,
        });
        let earned = now.duration_since(account.refilled).as_secs_f64() * BYTES_PER_SECOND;
        account.tokens = BURST.min(account.tokens + earned);
        account.refilled = now;
        if self.size + bytes > self.shared && account.used.saturating_add(bytes) > self.reserve {
            return Err("size");
        }
        if account.tokens < bytes as f64 {
            return Err("rate");
        }
        account.tokens -= bytes as f64;
        account.used += bytes;
        self.size += bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lane_past_its_rate_waits_and_holds_up_no_other() {
        let lane = |kind| Lane {
            kind,
            denied: false,
        };
        let mut budget = Budget::new(1 << 30);
        let start = Instant::now();
        assert_eq!(budget.admit(lane("exec"), 32 << 20, start), Ok(()));
        assert_eq!(budget.admit(lane("exec"), 1 << 20, start), Err("rate"));
        assert_eq!(budget.admit(lane("dns"), 1 << 20, start), Ok(()));
        let later = start + Duration::from_secs(1);
        assert_eq!(budget.admit(lane("exec"), 4 << 20, later), Ok(()));
        assert_eq!(budget.admit(lane("exec"), 1, later), Err("rate"));
    }
}
