//! A copy of the warden that does nothing until the warden dies, and then kills the container.
//! The gate could not: it has no privilege to signal init.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use agentrt_protocol::Event;
use agentrt_session::{Log, Session};
use rustix::process::{PidfdFlags, WaitId, WaitIdOptions, getpid, pidfd_open, waitid};

use crate::members::Members;

/// Dropping it ends the watchdog.
pub(crate) struct Watchdog(OwnedFd);

impl Watchdog {
    pub fn start<'a>(
        members: &Members,
        session: &Session,
        log_limit: u64,
        session_lock: &OwnedFd,
        registered: impl Iterator<Item = &'a Path>,
    ) -> io::Result<Self> {
        let warden = pidfd_open(getpid(), PidfdFlags::empty())?;
        let pid = agentrt_sys::process::fork(|| {
            let _ = rustix::thread::set_name(c"agentrt-watch");
            // Others learn of the warden's death by its sockets closing, so hold none of them.
            if members
                .close_all_but(&[warden.as_fd(), session_lock.as_fd()])
                .is_err()
            {
                return 1;
            }
            crate::readable(&warden, None);
            members.kill();
            members.exterminate();
            registered.for_each(|entry| _ = std::fs::remove_file(entry));
            record(session, log_limit).is_err().into()
        })?;
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }
}

fn record(session: &Session, log_limit: u64) -> agentrt_session::Result<()> {
    let (reason, detail) = ("helper".to_owned(), Some("the warden died".into()));
    let mut log = Log::open(session, log_limit)?;
    log.append(
        &Event::Limit {
            reason: reason.clone(),
            detail,
        },
        1,
    )?;
    log.append(
        &Event::Exit {
            status: Some(128 + libc::SIGKILL),
            reason: Some(reason),
        },
        1,
    )?;
    log.finish()
}

impl AsFd for Watchdog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = agentrt_sys::process::signal(self.as_fd(), libc::SIGKILL);
        let _ = waitid(WaitId::PidFd(self.as_fd()), WaitIdOptions::EXITED);
    }
}
