//! Who a process is. A command waits while this is found out, so it takes the kernel's quickest way.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::LazyLock;

use agentrt_sys::pidfd::{number_in, process_and_parent};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::proc;

const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);

/// Settled once, as the two ways give births that cannot be compared.
static PIDFDS_TELL: LazyLock<bool> =
    LazyLock::new(|| Kin::by_pidfd(std::process::id() as i32).is_some());

/// A process, as we number it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Kin {
    pub process: i32,
    pub parent: i32,
    /// Tells it from every other that has had its pid.
    pub birth: u64,
}

impl Kin {
    /// `None` if the thread has been killed.
    pub fn of_thread(thread: u32) -> Option<Self> {
        match *PIDFDS_TELL {
            true => Self::by_pidfd(thread as i32),
            false => Self::by_proc(proc::process_of(thread).ok()?.0),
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
        let listed = || Some(proc::process_of(self.process as u32).ok()?.1);
        number_in(namespace.as_fd(), self.process)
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
            process,
            parent,
            birth,
        })
    }

    fn by_proc(process: i32) -> Option<Self> {
        let stat = proc::stat(process).ok()?;
        Some(Self {
            process,
            parent: stat.parent,
            birth: stat.start_time,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_known_by_its_process_as_proc_has_it() {
        let pid = std::process::id();
        let from_thread = || Kin::of_thread(rustix::thread::gettid().as_raw_nonzero().get() as u32);
        let kin = std::thread::spawn(from_thread).join().unwrap().unwrap();
        let listed = Kin::by_proc(pid as i32).unwrap();
        assert_eq!((kin.process, kin.parent), (listed.process, listed.parent));
        assert_eq!(Kin::of_process(pid as i32), Some(kin));
        assert_eq!(
            kin.number_in(&proc::namespace(kin.process, "pid").unwrap()),
            pid
        );
    }
}
