//! The limit on lookups a second.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::limits;

const SECOND: Duration = Duration::from_secs(1);

/// The start of the present second, and the queries in it.
#[derive(Default)]
pub struct Rate(Cell<Option<(Instant, u32)>>);

impl Rate {
    pub fn admits(&self, now: Instant) -> bool {
        let current = self.0.get().filter(|(start, _)| now - *start < SECOND);
        let (start, count) = current.unwrap_or((now, 0));
        self.0.set(Some((start, count.saturating_add(1))));
        count < limits::QUERIES_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_limit_lifts_after_a_second() {
        let rate = Rate::default();
        let start = Instant::now();
        assert!((0..limits::QUERIES_A_SECOND).all(|_| rate.admits(start)));
        assert!(!rate.admits(start + SECOND / 2));
        assert!(rate.admits(start + SECOND));
    }
}
