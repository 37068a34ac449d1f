//! Showing one owner's files as the sandbox user's, with an idmapped mount.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use super::scan::Entry;

/// Shows the files of `stored` as those of `shown` through the detached `mount`. False if the
/// kernel or the file system cannot.
///
/// The two trade places and every other id maps to itself: a file whose owner had no mapping could
/// not be written, renamed or removed (EOVERFLOW).
pub fn trade(mount: &OwnedFd, stored: (u32, u32), shown: (u32, u32)) -> bool {
    stored == shown
        || agentrt_sys::namespace::user_namespace(&map(stored.0, shown.0), &map(stored.1, shown.1))
            .and_then(|mapping| agentrt_sys::mount::idmap(mount.as_fd(), mapping.as_fd()))
            .is_ok()
}

fn map(one: u32, other: u32) -> String {
    let (low, high) = (one.min(other), one.max(other));
    let between = (high - low).saturating_sub(1);
    let ranges = [
        (0, 0, low),
        (low, high, 1),
        (low.saturating_add(1), low.saturating_add(1), between),
        (high, low, u32::from(low != high)),
        (
            high.saturating_add(1),
            high.saturating_add(1),
            (u32::MAX - 1).saturating_sub(high),
        ),
    ];
    (ranges.iter().filter(|range| range.2 > 0))
        .map(|(inside, outside, count)| format!("{inside} {outside} {count}\n"))
        .collect()
}

/// The uid and gid that own the most entries.
pub fn commonest(entries: &[Entry]) -> Option<(u32, u32)> {
    let mut counts = HashMap::new();
    for run in entries.chunk_by(|one, next| one.owner == next.owner) {
        *counts.entry(run[0].owner).or_insert(0) += run.len();
    }
    let most = counts
        .into_iter()
        .max_by_key(|&(owner, count)| (count, owner));
    most.map(|(owner, _)| owner)
}

#[cfg(test)]
mod tests {
    use super::map;

    #[test]
    fn every_id_is_mapped_once() {
        assert_eq!(
            map(1000, 65532),
            "0 0 1000\n1000 65532 1\n1001 1001 64531\n65532 1000 1\n65533 65533 4294901762\n"
        );
        assert_eq!(map(1, 0), "0 1 1\n1 0 1\n2 2 4294967293\n");
        assert_eq!(map(7, 7), "0 0 7\n7 7 1\n8 8 4294967287\n");
    }
}
