//! What init sees to for as long as the machine runs: the clock, the servers, the limits and virtiofsd's descriptors.

use std::fs;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_settime};

use super::Guest;
use crate::vm::{link, mirror};

/// A clock that is off by less is left alone, as the host's word may have been that long on its way.
const TOLERANCE: Duration = Duration::from_millis(250);

/// Sets the guest's clock by the host's.
#[derive(Default)]
pub(super) struct Clock {
    is_set: bool,
    /// How many of the host's words in a row have been behind our clock.
    times_ahead: u32,
}

impl Clock {
    pub fn hear(&mut self, hosts: SystemTime) -> io::Result<()> {
        if self.is_to_be_set(SystemTime::now(), hosts) {
            let time = hosts
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default();
            clock_settime(
                ClockId::Realtime,
                time.try_into().map_err(io::Error::other)?,
            )?;
        }
        Ok(())
    }

    /// A word that waited out a pause is long past, and a clock that jumps back confuses `make`. So that takes several.
    fn is_to_be_set(&mut self, ours: SystemTime, hosts: SystemTime) -> bool {
        self.times_ahead = if ours > hosts + TOLERANCE {
            self.times_ahead + 1
        } else {
            0
        };
        let is_first = !std::mem::replace(&mut self.is_set, true);
        is_first || hosts > ours + TOLERANCE || self.times_ahead >= 10
    }
}

/// `most_files` is how many virtiofsd can keep open.
pub(super) fn begin(guest: Arc<Guest>, most_files: u64) -> io::Result<()> {
    link::spawn(move || {
        loop {
            std::thread::sleep(mirror::INTERVAL);
            if let Some(container) = guest.container.get() {
                container.reporter.report_refusals();
            }
            let done = guest.mirror.look().and_then(|()| forget_files(most_files));
            done.unwrap_or_else(|error| super::give_up(error));
        }
    })
}

/// virtiofsd keeps a descriptor for each file that the guest has in its cache, and fails every lookup once it has no
/// more. The kernel would empty that cache only for lack of memory.
fn forget_files(most: u64) -> io::Result<()> {
    let counts = fs::read_to_string("/proc/sys/fs/inode-nr")?;
    let cached = counts
        .split_whitespace()
        .next()
        .and_then(|it| it.parse().ok());
    match cached.is_some_and(|count: u64| count > most / 2) {
        true => fs::write("/proc/sys/vm/drop_caches", "2"),
        false => Ok(()),
    }
}

#[test]
fn the_clock_goes_forward_at_once_and_back_only_after_many_words() {
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let mut clock = Clock::default();
    assert!(clock.is_to_be_set(at(100), at(100)));
    assert!(!clock.is_to_be_set(at(101), at(101)));
    assert!(clock.is_to_be_set(at(102), at(160)));
    assert!((0..9).all(|_| !clock.is_to_be_set(at(300), at(161))));
    assert!(clock.is_to_be_set(at(300), at(161)));
}
