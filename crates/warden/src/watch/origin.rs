//! The container's own command and each of the engine's execs, with all their descendants. Each
//! has a cgroup namespace to itself, which no workload can leave.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use agentrt_policy::format_duration;
use agentrt_protocol::{Event, Verdict};

use super::family::Family;
use super::kin::Kin;
use super::request::Request;
use crate::members::signal_listed;
use crate::{Warden, lock, proc, readable};

#[derive(Default)]
pub(crate) struct Origins {
    /// By their namespace's inode. One lives for as long as its seccomp listener has a process.
    known: Mutex<HashMap<u64, Weak<Origin>>>,
    execs: AtomicU32,
    commands: AtomicU64,
}

pub(crate) struct Origin {
    /// 0 for the container's own command.
    number: u32,
    /// Holding it keeps its inode from being reused.
    namespace: File,
    pid_namespace: File,
    family: Mutex<Family>,
}

impl Origins {
    pub fn first(&self, pid: i32) -> io::Result<Arc<Origin>> {
        self.add(pid, 0)
    }

    pub fn exec(&self, pid: i32) -> io::Result<Arc<Origin>> {
        self.add(pid, self.execs.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn add(&self, pid: i32, number: u32) -> io::Result<Arc<Origin>> {
        let died = |_| io::Error::other("the process died before its command ran");
        let namespace = proc::namespace(pid, "cgroup").map_err(died)?;
        let pid_namespace = proc::namespace(pid, "pid").map_err(died)?;
        let inode = namespace.metadata()?.ino();
        let origin = Arc::new(Origin {
            number,
            namespace,
            pid_namespace,
            family: Mutex::default(),
        });
        let mut known = lock(&self.known);
        known.retain(|_, origin| origin.strong_count() > 0);
        known.insert(inode, Arc::downgrade(&origin));
        Ok(origin)
    }

    /// `None` for a process of the host that runs one of the container's files.
    pub(super) fn of(&self, thread: u32) -> Option<Arc<Origin>> {
        let inode = fs::metadata(format!("/proc/{thread}/ns/cgroup"))
            .ok()?
            .ino();
        lock(&self.known).get(&inode)?.upgrade()
    }
}

impl Origin {
    /// The process of `thread`, and its pid in the container.
    fn identify(&self, thread: u32) -> (Option<Kin>, u32) {
        let process = Kin::of_thread(thread);
        (
            process,
            process.map_or(0, |it| it.number_in(&self.pid_namespace)),
        )
    }

    /// Calls `let_go` as soon as `thread` has told all.
    pub(super) fn record_command<T>(
        &self,
        warden: &Warden,
        thread: u32,
        request: Request,
        let_go: impl FnOnce() -> T,
    ) -> T {
        let Request { path, argv, cwd } = request;
        let (process, pid) = self.identify(thread);
        let id = warden.origins.commands.fetch_add(1, Ordering::Relaxed) + 1;
        let parent = lock(&self.family).begin(process, id);
        warden.record_after(
            let_go,
            &Event::Exec {
                argv,
                path,
                cwd,
                pid,
                id,
                parent,
                origin: self.number,
            },
            1,
        )
    }

    pub(super) fn record_denial(&self, warden: &Warden, thread: u32, name: String) {
        let (process, pid) = self.identify(thread);
        let command = lock(&self.family).command_of(process);
        warden.record(
            &Event::Syscall {
                verdict: Verdict::Deny,
                name,
                pid,
                command,
            },
            1,
        );
    }

    /// Kills all its processes if the first, `pidfd`, still runs after `allowed`. An exec that
    /// ends in time may leave a server behind.
    pub fn limit(&self, warden: &Warden, pidfd: &OwnedFd, allowed: Duration) {
        if readable(pidfd, Instant::now().checked_add(allowed)) {
            return;
        }
        warden.record_limit(
            "exec-timeout",
            format!("exec {} ran for {}", self.number, format_duration(allowed)),
        );
        let is_ours = |pid: &i32| proc::is_in(*pid, "cgroup", &self.namespace);
        let list = || warden.members.list().into_iter().filter(is_ours).collect();
        while signal_listed(list, libc::SIGKILL) > 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
