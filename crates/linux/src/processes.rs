//! A first process with all that are confined together with it: listing and signalling them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use agentrt_sys::process::signal;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::cgroup::Cgroup;
use crate::proc;

/// A descriptor that names the process `pid`, and never a later one with that number.
pub fn open_pidfd(pid: i32) -> io::Result<OwnedFd> {
    Ok(pidfd_open(
        Pid::from_raw(pid).ok_or(Errno::SRCH)?,
        PidfdFlags::empty(),
    )?)
}

/// Kills the process behind `pidfd`. It does not wait.
pub fn kill(pidfd: impl AsFd) {
    // For a process of our own, this fails only if it has exited already.
    let _ = signal(pidfd.as_fd(), libc::SIGKILL);
}

pub struct Processes {
    init_pid: i32,
    init: OwnedFd,
    /// `None` once released: the cgroup's name may then be someone else's.
    boundary: RwLock<Option<Boundary>>,
}

/// What the processes have in common, and can neither leave nor share with others.
enum Boundary {
    Cgroup(Cgroup),
    /// For those without a cgroup: its members and their descendants. Holding it keeps its inode from being reused.
    MountNamespace(File),
}

impl Processes {
    /// `init` is a pidfd of `init_pid`, which is alive.
    pub fn new(init_pid: i32, init: OwnedFd, cgroup: Option<Cgroup>) -> io::Result<Self> {
        let boundary = match cgroup {
            Some(cgroup) => Boundary::Cgroup(cgroup),
            None => Boundary::MountNamespace(proc::namespace(init_pid, "mnt")?),
        };
        Ok(Self {
            init_pid,
            init,
            boundary: Some(boundary).into(),
        })
    }

    pub fn init_pid(&self) -> i32 {
        self.init_pid
    }

    /// A pidfd of the first process.
    pub fn init(&self) -> BorrowedFd<'_> {
        self.init.as_fd()
    }

    fn boundary(&self) -> RwLockReadGuard<'_, Option<Boundary>> {
        self.boundary.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cgroup(&self) -> Option<Cgroup> {
        match &*self.boundary() {
            Some(Boundary::Cgroup(cgroup)) => Some(cgroup.clone()),
            _ => None,
        }
    }

    pub fn list(&self) -> Vec<i32> {
        match &*self.boundary() {
            Some(Boundary::Cgroup(cgroup)) => cgroup.pids(),
            Some(Boundary::MountNamespace(namespace)) => in_mount_namespace(namespace),
            None => Vec::new(),
        }
    }

    /// Kills every process, frozen or not. It does not wait.
    pub fn kill(&self) {
        kill(&self.init);
        match &*self.boundary() {
            Some(Boundary::Cgroup(cgroup)) => cgroup.kill(),
            Some(Boundary::MountNamespace(namespace)) => {
                signal_listed(|| in_mount_namespace(namespace), libc::SIGKILL);
            }
            None => {}
        }
    }

    /// Kills every process, and returns once they are all dead or after ten seconds. Where the pid
    /// namespace is shared, they do not die with init, and can fork while they are being listed.
    pub fn kill_and_wait(&self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        while !self.list().is_empty() && Instant::now() < deadline {
            self.kill();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// For a forked copy of the caller: lets go of every open file but this value's and `others`.
    pub fn release_all_files_but(&self, others: &[BorrowedFd<'_>]) -> io::Result<()> {
        let boundary = self.boundary();
        let mut keep = [others, &[self.init()]].concat();
        if let Some(Boundary::MountNamespace(namespace)) = &*boundary {
            keep.push(namespace.as_fd());
        }
        agentrt_sys::fd::release_all_but(&keep)
    }

    /// Lets go of the cgroup or the mounts, once all the processes are dead.
    pub fn release(&self) {
        *self
            .boundary
            .write()
            .unwrap_or_else(PoisonError::into_inner) = None;
    }
}

fn in_mount_namespace(namespace: &File) -> Vec<i32> {
    let mut members: Vec<_> = proc::all()
        .filter(|pid| proc::is_in(*pid, "mnt", namespace))
        .collect();
    // gVisor's processes have mounts of their own.
    let mut known = BTreeSet::from_iter(members.iter().copied());
    while let Some(pid) = members.pop() {
        members.extend(proc::children(pid).filter(|child| known.insert(*child)));
    }
    Vec::from_iter(known)
}

/// Signals the processes that `list` gives, and never a stranger that has taken over a pid.
/// Returns how many there were.
pub fn signal_listed(list: impl Fn() -> Vec<i32>, number: i32) -> usize {
    let pids = list();
    // Only some are opened at a time, as each takes a descriptor.
    for some in pids.chunks(512) {
        let opened: Vec<_> = some
            .iter()
            .filter_map(|&pid| Some((pid, open_pidfd(pid).ok()?)))
            .collect();
        // A pid that is still listed after it was opened was not a stranger's when it was opened.
        let still_listed = list();
        for (pid, pidfd) in opened {
            if still_listed.contains(&pid) {
                // One that has exited since needs no signal.
                let _ = signal(pidfd.as_fd(), number);
            }
        }
    }
    pids.len()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_process_that_is_no_longer_listed_gets_no_signal() {
        let [mut stays, mut leaves] =
            [(); 2].map(|()| Command::new("sleep").arg("600").spawn().unwrap());
        let pids = [stays.id() as i32, leaves.id() as i32];
        let listed = Cell::new(2);
        assert_eq!(
            signal_listed(|| pids[..listed.replace(1)].to_vec(), libc::SIGKILL),
            2
        );
        assert_eq!(stays.wait().unwrap().signal(), Some(libc::SIGKILL));
        signal_listed(|| vec![pids[1]], libc::SIGTERM);
        assert_eq!(leaves.wait().unwrap().signal(), Some(libc::SIGTERM));
    }
}
