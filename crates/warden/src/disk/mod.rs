//! Keeps a container to `limits.disk`, and from filling a file system that others need.
//!
//! Measuring takes a walk, which is slow in a large tree. But a container cannot have written more than
//! its file systems have lost, and that is quick to ask. So the loss says when a walk cannot wait.
//! Neighbours blur that figure, so the kernel's count of the container's own writes says so too.

mod freezer;
mod usage;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agentrt_policy::format_size;
use agentrt_protocol::warden::Disk;

pub use freezer::MEASURING;

use crate::members::Members;
use freezer::Frozen;
use usage::Usage;

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(5);
/// The looks are spaced so that a writer this fast gets no further than the limit between two.
const FASTEST_BYTES_A_SECOND: f64 = 2e9;
/// What is left for the others, on a file system of at least sixteen times this size.
const RESERVE: u64 = 256 << 20;
/// What a container that starts over its limit may add, since deleting files takes some room too.
const SLACK: u64 = 1 << 20;

pub(crate) struct DiskGuard {
    usage: Usage,
    state_dir: PathBuf,
    limit: u64,
    /// The limit, or more for a container that started over it and has not yet come down.
    allowance: u64,
    /// As last measured.
    used: u64,
    /// The file systems' free bytes at the last look, and what they have lost since the last walk.
    free: Option<u64>,
    lost: u64,
    /// The processes' count of written bytes at the last look, and its growth since the last walk.
    dirtied: u64,
    written: u64,
    /// The growth and the loss since a walk last found room to spare.
    squeeze: (u64, u64),
    next_walk: Instant,
    /// Until then the loss is taken for others' doing, so that a neighbour cannot keep this one frozen.
    calm_until: Instant,
}

impl DiskGuard {
    /// Before the workload runs.
    pub fn new(disk: Disk, members: &Members, limit: u64, state_dir: PathBuf) -> Self {
        let is_restart = disk.is_restart;
        let mut usage = Usage::new(disk);
        // If this fails, so does the first walk, which ends the container.
        let used = if is_restart {
            usage.measure(members, || {}).unwrap_or(0)
        } else {
            0
        };
        Self {
            usage,
            state_dir,
            limit,
            allowance: if used > limit { used + SLACK } else { limit },
            used,
            free: None,
            lost: 0,
            dirtied: 0,
            written: 0,
            squeeze: (0, 0),
            next_walk: Instant::now() + LONGEST_INTERVAL,
            calm_until: Instant::now(),
        }
    }

    /// Returns how long the next look can wait. If the container must go, `end` is told why, before
    /// the container thaws.
    pub fn look(&mut self, members: &Members, end: impl FnOnce(String)) -> io::Result<Duration> {
        let room = self.usage.room()?;
        let reserve = RESERVE.min(room.size / 16);
        self.lost += self
            .free
            .replace(room.free)
            .map_or(0, |before| before.saturating_sub(room.free));
        let is_tight = room.least_free < reserve;
        let began = Instant::now();
        let dirtied = usage::dirtied(members);
        self.written += dirtied.saturating_sub(std::mem::replace(&mut self.dirtied, dirtied));
        // Asking a thousand processes may take a tenth of one CPU.
        let shortest = (began.elapsed() * 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let may_be_over =
            self.used + self.lost > self.allowance || is_tight && self.lost > reserve / 4;
        let is_urgent =
            may_be_over && began >= self.calm_until || self.used + self.written > self.allowance;
        if is_urgent || began >= self.next_walk {
            let mut frozen = is_urgent.then(|| Frozen::new(members, &self.state_dir));
            let room_left = self.allowance.saturating_sub(self.used + self.written);
            let mut checked = began;
            // A writer may also start in the middle of a long walk.
            let used = self.usage.measure(members, || {
                if frozen.is_none() && checked.elapsed() > shortest {
                    checked = Instant::now();
                    if usage::dirtied(members) > dirtied + room_left {
                        frozen = Some(Frozen::new(members, &self.state_dir));
                    }
                }
            })?;
            let (grown, lost) = (
                used.saturating_sub(self.used),
                std::mem::take(&mut self.lost),
            );
            self.squeeze = match is_tight {
                true => (self.squeeze.0 + grown, self.squeeze.1 + lost),
                false => (0, 0),
            };
            if used > self.allowance {
                end(format!(
                    "{used} bytes were written, and the limit is {}; after a restart it may delete files, but add none",
                    format_size(self.limit)
                ));
            } else if self.squeeze.0 > (reserve / 4).max(self.squeeze.1 / 4) {
                end(format!(
                    "it was filling the disk, with {used} bytes; `agentrt discard` or `agentrt prune` makes room"
                ));
            }
            (self.used, self.written) = (used, 0);
            self.allowance = self.allowance.min(used + SLACK).max(self.limit);
            // A large tree may take a tenth of one CPU.
            let rest = began + began.elapsed() * 10;
            self.next_walk = rest.max(began + LONGEST_INTERVAL);
            if is_urgent && grown < lost / 4 {
                self.calm_until = rest;
            } else if frozen.is_some() && !is_urgent {
                // The walk may have passed that writer's file too early.
                return Ok(Duration::ZERO);
            }
        }
        let to_the_limit = self
            .allowance
            .saturating_sub(self.used + self.lost.max(self.written));
        let to_the_reserve = room.least_free.abs_diff(reserve).max(reserve / 4);
        let interval = Duration::from_secs_f64(
            to_the_limit.min(to_the_reserve) as f64 / FASTEST_BYTES_A_SECOND,
        );
        Ok(interval.clamp(shortest, LONGEST_INTERVAL))
    }
}
