//! The disk guard's arithmetic, in bytes. It reads no clock and no file.

use agentrt_policy::format_size;

use super::usage::Room;

/// What is left for the others, on a file system of at least sixteen times this size.
const RESERVE: u64 = 256 << 20;
/// What a container that starts over its limit may add, since deleting files takes some room too.
const SLACK: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Ledger {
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
    /// The container's growth, and the file systems' loss, since a walk last found room to spare.
    grown_while_tight: u64,
    lost_while_tight: u64,
}

/// Why the container may have passed a limit since the last walk.
#[derive(Debug, PartialEq)]
pub(super) enum Suspicion {
    None,
    /// That may as well be a neighbour's doing.
    FromTheLoss,
    FromItsOwnWrites,
}

/// What a walk has shown.
pub(super) struct Settlement {
    /// Why the container must end, if it must.
    pub must_end: Option<String>,
    /// Whether most of the loss since the walk before was not this container's.
    pub was_others_doing: bool,
}

impl Room {
    fn reserve(&self) -> u64 {
        RESERVE.min(self.size / 16)
    }

    fn is_tight(&self) -> bool {
        self.least_free < self.reserve()
    }
}

impl Ledger {
    /// For a container that starts with `used`.
    pub fn new(limit: u64, used: u64) -> Self {
        let allowance = if used > limit { used + SLACK } else { limit };
        Self {
            limit,
            allowance,
            used,
            ..Self::default()
        }
    }

    /// Takes the figures that are quick to get. Only their rises count, so that neither a neighbour
    /// who frees room nor a process that exits can cover for a writer.
    pub fn observe(&mut self, room: &Room, dirtied: u64) {
        if let Some(free_before) = self.free.replace(room.free) {
            self.lost += free_before.saturating_sub(room.free);
        }
        self.written += dirtied.saturating_sub(self.dirtied);
        self.dirtied = dirtied;
    }

    pub fn suspicion(&self, room: &Room) -> Suspicion {
        if self.used + self.written > self.allowance {
            Suspicion::FromItsOwnWrites
        } else if self.used + self.lost > self.allowance
            || room.is_tight() && self.lost > room.reserve() / 4
        {
            Suspicion::FromTheLoss
        } else {
            Suspicion::None
        }
    }

    /// Whether the processes may have passed the limit, if their count has risen to `dirtied` since the last look.
    pub fn would_pass_the_limit(&self, dirtied: u64) -> bool {
        dirtied > self.dirtied + self.allowance.saturating_sub(self.used + self.written)
    }

    /// Takes the result of a walk.
    pub fn settle(&mut self, used: u64, room: &Room) -> Settlement {
        let grown = used.saturating_sub(self.used);
        let lost = std::mem::take(&mut self.lost);
        if room.is_tight() {
            self.grown_while_tight += grown;
            self.lost_while_tight += lost;
        } else {
            self.grown_while_tight = 0;
            self.lost_while_tight = 0;
        }
        let must_end = if used > self.allowance {
            Some(format!(
                "{used} bytes were written, and the limit is {}; after a restart it may delete files, but add none",
                format_size(self.limit)
            ))
        } else if self.grown_while_tight > room.reserve().max(self.lost_while_tight) / 4 {
            Some(format!(
                "it was filling the disk, with {used} bytes; `agentrt discard` or `agentrt prune` makes room"
            ))
        } else {
            None
        };
        self.used = used;
        self.written = 0;
        self.allowance = self.allowance.min(used + SLACK).max(self.limit);
        Settlement {
            must_end,
            was_others_doing: grown < lost / 4,
        }
    }

    /// How much may be written before the next look.
    pub fn headroom(&self, room: &Room) -> u64 {
        let to_the_limit = self
            .allowance
            .saturating_sub(self.used + self.lost.max(self.written));
        let to_the_reserve = room
            .least_free
            .abs_diff(room.reserve())
            .max(room.reserve() / 4);
        to_the_limit.min(to_the_reserve)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn room(free_mib: u64) -> Room {
        Room {
            free: free_mib * MIB,
            least_free: free_mib * MIB,
            size: 100_000 * MIB,
        }
    }

    #[test]
    fn a_neighbours_writes_are_a_reason_to_look_and_not_to_end() {
        let mut ledger = Ledger::new(100 * MIB, 0);
        ledger.observe(&room(9000), 0);
        assert_eq!(ledger.suspicion(&room(9000)), Suspicion::None);
        ledger.observe(&room(10), 0);
        assert_eq!(ledger.suspicion(&room(10)), Suspicion::FromTheLoss);
        let settlement = ledger.settle(70 * MIB, &room(10));
        assert!(settlement.was_others_doing && settlement.must_end.is_none());
    }

    #[test]
    fn a_neighbour_who_frees_room_does_not_cover_for_a_writer() {
        let mut ledger = Ledger::new(100 * MIB, 0);
        ledger.observe(&room(9000), 0);
        ledger.observe(&room(9500), 60 * MIB);
        assert_eq!(ledger.headroom(&room(9500)), 40 * MIB);
        assert!(ledger.would_pass_the_limit(101 * MIB) && !ledger.would_pass_the_limit(99 * MIB));
        ledger.observe(&room(9900), 101 * MIB);
        assert_eq!(ledger.suspicion(&room(9900)), Suspicion::FromItsOwnWrites);
        assert!(
            ledger
                .settle(101 * MIB, &room(9900))
                .must_end
                .unwrap()
                .contains("100MiB")
        );
    }

    #[test]
    fn whoever_eats_into_the_reserve_ends_below_its_own_limit() {
        let mut ledger = Ledger::new(10_000 * MIB, 0);
        ledger.observe(&room(250), 0);
        ledger.observe(&room(150), 0);
        assert!(
            ledger
                .settle(100 * MIB, &room(150))
                .must_end
                .unwrap()
                .contains("filling the disk")
        );
    }

    #[test]
    fn a_restart_over_the_limit_may_only_shrink() {
        let mut ledger = Ledger::new(100 * MIB, 300 * MIB);
        let mut ends_at = |used_mib| {
            ledger
                .settle(used_mib * MIB, &room(9000))
                .must_end
                .is_some()
        };
        assert_eq!([300, 200, 202].map(&mut ends_at), [false, false, true]);
    }
}
