//! The limits that have to be polled: the kernel's counts of refusals, and the disk.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrt_backend::{Monitor, Refusals};
use agentrt_linux::fd::{is_readable, wait_readable};
use agentrt_protocol::{Event, Limit};

use crate::disk::DiskGuard;
use crate::{Warden, lock};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Meter {
    monitor: Arc<dyn Monitor>,
    counts: Mutex<Counts>,
}

/// The kernel's counters, as far as they have been recorded.
#[derive(Default)]
struct Counts {
    oom_kills: u64,
    last_oom_kill: Option<Instant>,
    refused_forks: u64,
}

impl Meter {
    pub fn new(monitor: Arc<dyn Monitor>) -> Self {
        Self {
            monitor,
            counts: Mutex::default(),
        }
    }

    /// Until init exits.
    pub fn keep_measuring(&self, warden: &Warden, mut disk: DiskGuard) -> io::Result<()> {
        let init = warden.processes.init();
        let mut next_check = Instant::now() + INTERVAL;
        loop {
            let pause = match disk.look(&warden.processes, |why| warden.end(Limit::Disk, why)) {
                Ok(pause) => pause,
                // The engine may have removed the container's files already.
                Err(_) if is_readable(init) => return Ok(()),
                Err(error) => {
                    warden.end(
                        Limit::Disk,
                        format!("what was written cannot be measured: {error}"),
                    );
                    INTERVAL
                }
            };
            if wait_readable(init, Some(Instant::now() + pause)) {
                return Ok(());
            }
            if Instant::now() >= next_check {
                self.check_refusals(warden);
                next_check = Instant::now() + INTERVAL;
            }
        }
    }

    /// Records what the kernel has refused since the last look. Returns whether it has just killed
    /// a process for lack of memory.
    pub fn check_refusals(&self, warden: &Warden) -> bool {
        let hosts = warden.processes.cgroup();
        let hosts = hosts.as_ref().map(Refusals::of).unwrap_or_default();
        let guests = self.monitor.refusals();
        let mut counts = lock(&self.counts);
        let oom_kills = hosts.oom_kills.saturating_add(guests.oom_kills);
        for event in counts.update(oom_kills, hosts.forks.saturating_add(guests.forks)) {
            warden.record(&event, 1);
        }
        counts
            .last_oom_kill
            .is_some_and(|time| time.elapsed() < 2 * INTERVAL)
    }
}

impl Counts {
    /// Returns a record for each counter that has risen.
    fn update(&mut self, oom_kills: u64, refused_forks: u64) -> Vec<Event> {
        let mut events = Vec::new();
        if oom_kills > self.oom_kills {
            let new = oom_kills - self.oom_kills;
            events.push(Event::limit(
                Limit::Memory,
                format!("processes killed for lack of memory: {new}"),
            ));
            self.oom_kills = oom_kills;
            self.last_oom_kill = Some(Instant::now());
        }
        if refused_forks > self.refused_forks {
            let new = refused_forks - self.refused_forks;
            events.push(Event::limit(
                Limit::Pids,
                format!("new processes or threads refused: {new}"),
            ));
            self.refused_forks = refused_forks;
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_is_recorded_once() {
        let mut counts = Counts::default();
        assert_eq!(counts.update(1, 4).len(), 2);
        assert_eq!(counts.update(1, 4), []);
        // A cgroup that is gone reads as zeros.
        assert_eq!(counts.update(0, 0), []);
        assert_eq!(
            counts.update(3, 4),
            [Event::limit(
                Limit::Memory,
                "processes killed for lack of memory: 2"
            )]
        );
    }
}
