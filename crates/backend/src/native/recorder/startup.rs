//! Learns of a command from its first act, where no fanotify group can be had.
//!
//! A signal with a handler fails a call that waits for the seccomp listener, and no shell expects that
//! of `execve`. So the filter lets `execve` pass, and stops the call with which every C library and Go
//! set their thread pointer. A new program has no handlers yet, so that call is restarted.

use std::collections::HashSet;
use std::fs;

use super::invocation::Invocation;

/// How many programs are remembered, at least.
const REMEMBERED: usize = 1024;

/// A program may set its thread pointer again, and so may its forks.
#[derive(Default)]
pub(super) struct Programs {
    recent: HashSet<usize>,
    older: HashSet<usize>,
}

impl Programs {
    /// The command that `thread` runs, unless it has been seen.
    pub fn newly_run_by(&mut self, thread: i32) -> Option<Invocation> {
        let vector = fs::read(format!("/proc/{thread}/auxv")).unwrap_or_default();
        let (words, _) = vector.as_chunks();
        let value = |key: u64| {
            let pair = words
                .chunks_exact(2)
                .find(|pair| u64::from_ne_bytes(pair[0]) == key)?;
            Some(u64::from_ne_bytes(pair[1]) as usize)
        };
        let (invocation, random) =
            Invocation::of_running(thread, value(libc::AT_EXECFN), value(libc::AT_RANDOM))?;
        if self.recent.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.recent);
        }
        let is_known = random.is_some_and(|it| self.older.contains(&it) || !self.recent.insert(it));
        (!is_known).then_some(invocation)
    }
}
