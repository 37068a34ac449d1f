//! Who a process is. A command waits while this is found out, so it takes the kernel's quickest way.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use agentrt_linux::proc;
use agentrt_sys::pidfd::{number_in, process_and_parent};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// Settled once, as the two ways give births that cannot be compared.
static PIDFDS_TELL: LazyLock<bool> =
    LazyLock::new(|| Identity::by_pidfd(std::process::id() as i32).is_some());

/// A process, as we number it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Identity {
    pub pid: i32,
    pub parent: i32,
    /// Tells it from every other that has had its pid.
    pub birth: u64,
}

impl Identity {
    /// `None` if the thread has been killed.
    pub fn of_thread(thread: i32) -> Option<Self> {
        match *PIDFDS_TELL {
            true => Self::by_pidfd(thread),
            false => Self::by_proc(proc::status(thread).ok()?.tgid),
        }
    }

    pub fn of_process(process: i32) -> Option<Self> {
        match *PIDFDS_TELL {
            true => Self::by_pidfd(process),
            false => Self::by_proc(process),
        }
    }

    /// Its pid in the container, whose pid namespace is `namespace`.
    pub fn number_in(&self, namespace: &File) -> u32 {
        let listed = || {
            proc::status(self.pid)
                .ok()?
                .nstgid?
                .last()
                .map(|pid| *pid as u32)
        };
        number_in(namespace.as_fd(), self.pid)
            .or_else(listed)
            .unwrap_or(0)
    }

    fn by_pidfd(thread: i32) -> Option<Self> {
        let open = |pid| pidfd_open(Pid::from_raw(pid)?, PIDFD_THREAD).ok();
        let mut pidfd = open(thread)?;
        let (process, parent) = process_and_parent(pidfd.as_fd())?;
        if process != thread {
            pidfd = open(process)?;
        }
        let birth = rustix::fs::fstat(pidfd).ok()?.st_ino;
        Some(Self {
            pid: process,
            parent,
            birth,
        })
    }

    fn by_proc(process: i32) -> Option<Self> {
        let stat = proc::stat(process).ok()?;
        Some(Self {
            pid: process,
            parent: stat.ppid,
            birth: stat.starttime,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_known_by_its_process_as_proc_has_it() {
        let pid = std::process::id();
        let from_thread = || Identity::of_thread(rustix::thread::gettid().as_raw_nonzero().get());
        let process = std::thread::spawn(from_thread).join().unwrap().unwrap();
        let listed = Identity::by_proc(pid as i32).unwrap();
        assert_eq!((process.pid, process.parent), (listed.pid, listed.parent));
        assert_eq!(Identity::of_process(pid as i32), Some(process));
        assert_eq!(
            process.number_in(&proc::namespace(process.pid, "pid").unwrap()),
            pid
        );
    }
}
