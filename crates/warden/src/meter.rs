//! The limits that have to be polled: the kernel's counts of refusals, and the disk.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use agentrt_protocol::warden::Cgroup;

use crate::disk::DiskGuard;
use crate::{Warden, lock, readable};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Meter(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    oom_kills: u64,
    last_oom_kill: Option<Instant>,
    refused_forks: u64,
}

impl Meter {
    /// Until init exits.
    pub fn keep_measuring(&self, warden: &Warden, mut disk: DiskGuard) -> io::Result<()> {
        let mut next_check = Instant::now() + INTERVAL;
        loop {
            let pause = match disk.look(&warden.members, |why| warden.end("disk", why)) {
                Ok(pause) => pause,
                Err(_) if readable(warden.members.init(), Some(Instant::now())) => return Ok(()),
                Err(error) => {
                    warden.end(
                        "disk",
                        format!("what was written cannot be measured: {error}"),
                    );
                    INTERVAL
                }
            };
            if readable(warden.members.init(), Some(Instant::now() + pause)) {
                return Ok(());
            }
            if Instant::now() >= next_check {
                self.check_cgroup(warden);
                next_check = Instant::now() + INTERVAL;
            }
        }
    }

    /// Records what the kernel has refused since the last look. Returns whether it has just killed
    /// a process for lack of memory.
    pub fn check_cgroup(&self, warden: &Warden) -> bool {
        let Some(cgroup) = &warden.members.cgroup() else {
            return false;
        };
        let mut seen = lock(&self.0);
        let kills = oom_kills(cgroup);
        if kills > seen.oom_kills {
            warden.record_limit(
                "memory",
                format!(
                    "processes killed for lack of memory: {}",
                    kills - seen.oom_kills
                ),
            );
            (seen.oom_kills, seen.last_oom_kill) = (kills, Some(Instant::now()));
        }
        let refused = counter(cgroup, "pids", "pids.events", "max");
        if refused > seen.refused_forks {
            warden.record_limit(
                "pids",
                format!(
                    "new processes or threads refused: {}",
                    refused - seen.refused_forks
                ),
            );
            seen.refused_forks = refused;
        }
        seen.last_oom_kill
            .is_some_and(|time| time.elapsed() < 2 * INTERVAL)
    }
}

/// How many processes the kernel has killed in `cgroup` for lack of memory.
pub fn oom_kills(cgroup: &Cgroup) -> u64 {
    let file = match cgroup {
        Cgroup::V1(_) => "memory.oom_control",
        Cgroup::V2(_) => "memory.events",
    };
    counter(cgroup, "memory", file, "oom_kill")
}

fn counter(cgroup: &Cgroup, controller: &str, file: &str, key: &str) -> u64 {
    let read = || {
        let text = std::fs::read_to_string(cgroup.directory(controller)?.join(file)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
    };
    read().unwrap_or(0)
}
