//! User namespaces, and the mounts that show one owner's files as another's.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use agentrt_sys::namespace::user_namespace;
use agentrt_sys::process::fork;
use rustix::process::{Signal, WaitOptions, getpid, kill_process, waitpid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A uid and a gid.
pub type Owner = (u32, u32);

/// Makes idmapped mounts. It keeps the namespaces that describe them, as each costs a process.
#[derive(Default)]
pub struct Swaps(BTreeMap<(Owner, Owner), OwnedFd>);

impl Swaps {
    /// Shows the files of `stored` as those of `shown` through the detached `mount`. This fails
    /// where the kernel or the file system cannot.
    ///
    /// The two owners change places, and every other id maps to itself: a file whose owner had no
    /// mapping could not be written, renamed or removed (EOVERFLOW).
    pub fn apply(&mut self, mount: impl AsFd, stored: Owner, shown: Owner) -> io::Result<()> {
        if stored == shown {
            return Ok(());
        }
        let namespace = match self.0.entry((stored, shown)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(user_namespace(
                &map(stored.0, shown.0),
                &map(stored.1, shown.1),
            )?),
        };
        agentrt_sys::mount::idmap(mount.as_fd(), (*namespace).as_fd())
    }
}

/// The text of an id map in which `one` and `other` change places.
fn map(one: u32, other: u32) -> String {
    let low = one.min(other);
    let high = one.max(other);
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

/// The text of the uid and gid maps of a user `namespace`, with the outside ids as we number them.
/// The kernel shows them only for a process, so a child enters it.
pub fn maps_of(namespace: impl AsFd) -> io::Result<[String; 2]> {
    let child = fork(|| {
        let entered = move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User));
        let stopped = entered.and_then(|()| kill_process(getpid(), Signal::STOP));
        stopped.map_or_else(|errno| errno.raw_os_error(), |()| 0)
    })?;
    let status = waitpid(Some(child), WaitOptions::UNTRACED)?;
    if let Some(errno) = status.and_then(|(_, status)| status.exit_status()) {
        return Err(io::Error::from_raw_os_error(errno));
    }
    let [uids, gids] = ["uid_map", "gid_map"]
        .map(|file| fs::read_to_string(format!("/proc/{}/{file}", child.as_raw_nonzero())));
    kill_process(child, Signal::KILL)?;
    waitpid(Some(child), WaitOptions::empty())?;
    Ok([uids?, gids?])
}

/// For a process that has just entered a new user namespace: makes the ids that it had, `outside`,
/// the namespace's only ones, under the numbers `inside`.
pub fn map_self(inside: Owner, outside: Owner) -> io::Result<()> {
    // Without privileges outside, the kernel takes a group map only once `setgroups` is given up.
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write(
        "/proc/self/uid_map",
        format!("{} {} 1", inside.0, outside.0),
    )?;
    fs::write(
        "/proc/self/gid_map",
        format!("{} {} 1", inside.1, outside.1),
    )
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
