//! The container's own command and each of the engine's execs, with all their descendants. Each
//! has a cgroup namespace to itself, which no workload can leave.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use agentrt_linux::proc;
use agentrt_linux::processes::{Processes, signal_listed};

use super::commands::Commands;
use super::identity::Identity;

#[derive(Default)]
pub(super) struct Origins {
    /// By their namespace's inode. One lives for as long as its seccomp listener has a process.
    known: Mutex<HashMap<u64, Weak<Origin>>>,
    execs: AtomicU32,
}

pub(in crate::native) struct Origin {
    /// 0 for the container's own command.
    pub number: u32,
    /// Holding it keeps its inode from being reused.
    cgroup_namespace: File,
    pid_namespace: File,
    commands: Mutex<Commands>,
}

impl Origins {
    pub fn add(&self, pid: i32, is_first: bool) -> io::Result<Arc<Origin>> {
        let origin = Arc::new(Origin {
            number: if is_first {
                0
            } else {
                self.execs.fetch_add(1, Ordering::Relaxed) + 1
            },
            cgroup_namespace: proc::namespace(pid, "cgroup")?,
            pid_namespace: proc::namespace(pid, "pid")?,
            commands: Mutex::default(),
        });
        let inode = origin.cgroup_namespace.metadata()?.ino();
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, origin| origin.strong_count() > 0);
        known.insert(inode, Arc::downgrade(&origin));
        Ok(origin)
    }

    /// `None` for a process of the host that runs one of the container's files.
    pub fn of(&self, thread: i32) -> Option<Arc<Origin>> {
        let namespace = fs::metadata(format!("/proc/{thread}/ns/cgroup")).ok()?;
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&namespace.ino())?.upgrade()
    }
}

impl Origin {
    /// The process of `thread`, and its pid in the container. A thread that was killed has neither.
    pub(super) fn identify(&self, thread: i32) -> (Option<Identity>, u32) {
        let process = Identity::of_thread(thread);
        (
            process,
            process.map_or(0, |it| it.number_in(&self.pid_namespace)),
        )
    }

    pub(super) fn commands(&self) -> MutexGuard<'_, Commands> {
        self.commands.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills those of the container's `processes` that come from this origin, until none is left.
    pub fn kill(&self, processes: &Processes) {
        let list = || {
            let mut pids = processes.list();
            pids.retain(|pid| proc::is_in(*pid, "cgroup", &self.cgroup_namespace));
            pids
        };
        while signal_listed(list, libc::SIGKILL) > 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
