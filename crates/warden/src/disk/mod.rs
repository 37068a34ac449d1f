//! Keeps a container to `limits.disk`, and from filling a file system that others need.
//!
//! Measuring takes a walk, which is slow in a large tree. But a container cannot have written more than
//! its file systems have lost, and that is quick to ask. So the loss says when a walk cannot wait.
//! Neighbours blur that figure, so the kernel's count of the container's own writes says so too.

mod freezer;
mod ledger;
mod usage;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use agentrt_linux::processes::Processes;
use agentrt_protocol::warden::Disk;

use freezer::Frozen;
use ledger::{Ledger, Suspicion};
use usage::Usage;

const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(5);
/// The looks are spaced so that a writer this fast gets no further than the limit between two.
const FASTEST_BYTES_A_SECOND: f64 = 2e9;
/// Measuring may take one part in this many of a processor.
const SHARE_OF_A_PROCESSOR: u32 = 10;

pub(crate) struct DiskGuard {
    usage: Usage,
    ledger: Ledger,
    state_dir: PathBuf,
    next_walk: Instant,
    /// Until then the loss is taken for others' doing, so that a neighbour cannot keep this one frozen.
    calm_until: Instant,
}

impl DiskGuard {
    /// Before the workload runs.
    pub fn new(disk: Disk, processes: &Processes, limit: u64, state_dir: PathBuf) -> Self {
        let is_restart = disk.is_restart;
        let mut usage = Usage::new(disk);
        // If this fails, so does the first walk, which ends the container.
        let used = if is_restart {
            usage.measure(processes, || {}).unwrap_or(0)
        } else {
            0
        };
        Self {
            usage,
            ledger: Ledger::new(limit, used),
            state_dir,
            next_walk: Instant::now() + LONGEST_INTERVAL,
            calm_until: Instant::now(),
        }
    }

    /// Returns how long the next look can wait. If the container must go, `end` is told why, before
    /// the container thaws.
    pub fn look(
        &mut self,
        processes: &Processes,
        end: impl FnOnce(String),
    ) -> io::Result<Duration> {
        let room = self.usage.room()?;
        let began = Instant::now();
        self.ledger.observe(&room, usage::dirtied(processes));
        let shortest =
            (began.elapsed() * SHARE_OF_A_PROCESSOR).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let is_urgent = match self.ledger.suspicion(&room) {
            Suspicion::None => false,
            Suspicion::FromTheLoss => began >= self.calm_until,
            Suspicion::FromItsOwnWrites => true,
        };

        if is_urgent || began >= self.next_walk {
            let (used, frozen) = self.walk(processes, is_urgent, shortest)?;
            let settlement = self.ledger.settle(used, &room);
            if let Some(why) = settlement.must_end {
                end(why);
            }
            let rested = began + began.elapsed() * SHARE_OF_A_PROCESSOR;
            self.next_walk = rested.max(began + LONGEST_INTERVAL);
            if is_urgent && settlement.was_others_doing {
                self.calm_until = rested;
            } else if frozen.is_some() && !is_urgent {
                // A writer started in the middle of the walk, which may have passed its file too early.
                return Ok(Duration::ZERO);
            }
        }
        let interval =
            Duration::from_secs_f64(self.ledger.headroom(&room) as f64 / FASTEST_BYTES_A_SECOND);
        Ok(interval.clamp(shortest, LONGEST_INTERVAL))
    }

    /// Measures the container. It is frozen for that if `is_urgent`, or from the moment that it is seen,
    /// at this `interval`, to have written too much. The second value is `Some` if that was tried.
    fn walk(
        &mut self,
        processes: &Processes,
        is_urgent: bool,
        interval: Duration,
    ) -> io::Result<(u64, Option<Option<Frozen>>)> {
        let freeze = || Frozen::new(processes, &self.state_dir);
        let mut frozen = is_urgent.then(freeze);
        let mut checked = Instant::now();
        let used = self.usage.measure(processes, || {
            if frozen.is_none() && checked.elapsed() > interval {
                checked = Instant::now();
                frozen = self
                    .ledger
                    .would_pass_the_limit(usage::dirtied(processes))
                    .then(freeze);
            }
        })?;
        Ok((used, frozen))
    }
}
