//! The processes of one container: listing and signalling them.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::path::Path;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use agentrt_protocol::warden::Cgroup;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::proc;

pub struct Members {
    pid: i32,
    init: OwnedFd,
    /// `None` once released: the cgroup's name may then be another container's.
    mark: RwLock<Option<Mark>>,
}

/// What a workload can neither leave nor enter.
enum Mark {
    Cgroup(Cgroup),
    /// For a rootless container without a cgroup. Holding it keeps its inode from being reused.
    MountNamespace(File),
}

impl Members {
    /// `init` is a pidfd of `pid`, which is alive.
    pub fn new(pid: i32, init: OwnedFd, cgroup: Option<Cgroup>) -> io::Result<Self> {
        let mark = match cgroup {
            Some(cgroup) => Mark::Cgroup(cgroup),
            None => Mark::MountNamespace(proc::namespace(pid, "mnt")?),
        };
        Ok(Self {
            pid,
            init,
            mark: Some(mark).into(),
        })
    }

    pub fn pid(&self) -> i32 {
        self.pid
    }

    pub fn init(&self) -> BorrowedFd<'_> {
        self.init.as_fd()
    }

    fn mark(&self) -> RwLockReadGuard<'_, Option<Mark>> {
        self.mark.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn cgroup(&self) -> Option<Cgroup> {
        match &*self.mark() {
            Some(Mark::Cgroup(cgroup)) => Some(cgroup.clone()),
            _ => None,
        }
    }

    pub fn list(&self) -> Vec<i32> {
        match &*self.mark() {
            Some(Mark::Cgroup(cgroup)) => in_cgroup(cgroup),
            Some(Mark::MountNamespace(namespace)) => in_mount_namespace(namespace),
            None => Vec::new(),
        }
    }

    /// Kills every process, paused or not. It does not wait.
    pub fn kill(&self) {
        let _ = agentrt_sys::process::signal(self.init(), libc::SIGKILL);
        match &*self.mark() {
            Some(Mark::Cgroup(cgroup)) => kill_cgroup(cgroup),
            Some(Mark::MountNamespace(namespace)) => {
                _ = signal_listed(|| in_mount_namespace(namespace), libc::SIGKILL)
            }
            None => {}
        }
    }

    /// Kills every process, and returns once they are all dead or after ten seconds. Where the pid
    /// namespace is shared, they do not die with init, and can fork while they are being listed.
    pub fn exterminate(&self) {
        let patience = Instant::now() + Duration::from_secs(10);
        while !self.list().is_empty() && Instant::now() < patience {
            self.kill();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// For a forked copy: closes every descriptor but ours and `others`.
    pub(crate) fn close_all_but(&self, others: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mark = self.mark();
        let mut keep = [others, &[self.init()]].concat();
        if let Some(Mark::MountNamespace(namespace)) = &*mark {
            keep.push(namespace.as_fd());
        }
        agentrt_sys::fd::close_all_but(&keep)
    }

    /// Lets go of the container's cgroup and mounts, once all its processes are dead.
    pub(crate) fn release(&self) {
        *self.mark.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

fn in_mount_namespace(namespace: &File) -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| proc::is_in(*pid, "mnt", namespace))
        .collect()
}

pub fn in_cgroup(cgroup: &Cgroup) -> Vec<i32> {
    fn collect(directory: &Path, pids: &mut Vec<i32>) {
        let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        pids.extend(
            listed
                .lines()
                .filter_map(|pid| pid.parse::<i32>().ok())
                .filter(|pid| *pid > 0),
        );
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                collect(&entry.path(), pids);
            }
        }
    }
    let mut pids = Vec::new();
    if let Some(directory) = cgroup.directory("pids") {
        collect(directory, &mut pids);
    }
    pids
}

pub fn kill_cgroup(cgroup: &Cgroup) {
    match cgroup {
        Cgroup::V2(directory) => _ = fs::write(directory.join("cgroup.kill"), "1"),
        Cgroup::V1(_) => {
            signal_listed(|| in_cgroup(cgroup), libc::SIGKILL);
            // A frozen process of cgroup v1 does not even die.
            if let Some(freezer) = cgroup.directory("freezer") {
                let _ = fs::write(freezer.join("freezer.state"), "THAWED");
            }
        }
    }
}

/// Signals the processes that `list` gives, and never a stranger that has taken over a pid.
/// Returns how many there were.
pub fn signal_listed(list: impl Fn() -> Vec<i32>, signal: i32) -> usize {
    let pids = list();
    // A few at a time, as each holds a descriptor.
    for some in pids.chunks(512) {
        let open = |pid: &i32| {
            Some((
                *pid,
                pidfd_open(Pid::from_raw(*pid)?, PidfdFlags::empty()).ok()?,
            ))
        };
        let opened: Vec<_> = some.iter().filter_map(open).collect();
        let still = list();
        for (_, pidfd) in opened.iter().filter(|(pid, _)| still.contains(pid)) {
            let _ = agentrt_sys::process::signal(pidfd.as_fd(), signal);
        }
    }
    pids.len()
}
