//! A copy of the warden that does nothing until the warden dies, and then kills the container.
//! The gate could not: it has no privilege to signal init.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use agentrt_linux::fd::wait_readable;
use agentrt_linux::processes::{self, Processes, open_pidfd};
use agentrt_protocol::helper::Transcript;
use agentrt_protocol::{Event, Fd, Limit};
use agentrt_session::{Log, Session};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use crate::shutdown::KILLED;

/// A pidfd of the watchdog. Dropping it ends the watchdog.
pub(crate) struct Watchdog(OwnedFd);

impl Watchdog {
    /// `registered` are the warden's names in the registry, which it would leave behind.
    pub fn start<'a>(
        container: &Processes,
        session: &Session,
        log_limit: u64,
        session_lock: &Fd,
        registered: impl Iterator<Item = &'a Path>,
    ) -> io::Result<Self> {
        let warden = open_pidfd(std::process::id() as i32)?;
        let watch = || -> io::Result<()> {
            rustix::thread::set_name(c"agentrt-watch")?;
            // Others learn of the warden's death by its sockets closing, so hold none of them.
            container.release_all_files_but(&[warden.as_fd(), session_lock.as_fd()])?;
            agentrt_sys::process::give_back_free_memory();
            wait_readable(&warden, None);
            // The first call does not wait for the processes to be listed.
            container.kill();
            container.kill_and_wait();
            for entry in registered {
                // `delete` removes any that is left.
                let _ = std::fs::remove_file(entry);
            }
            // Our standard error is the warden's.
            let detail = Transcript::own()?.explain("the warden died");
            tracing::debug!(?detail, "the watchdog ended the container");
            record_death(session, log_limit, detail).map_err(io::Error::other)
        };
        let pid = agentrt_sys::process::fork(|| watch().is_err().into())?;
        Ok(Self(open_pidfd(pid.as_raw_nonzero().get())?))
    }
}

fn record_death(session: &Session, log_limit: u64, detail: String) -> agentrt_session::Result<()> {
    let mut log = Log::open(session, log_limit)?;
    log.append(&Event::limit(Limit::Helper, detail), 1)?;
    log.append(
        &Event::Exit {
            status: Some(KILLED),
            reason: Some(Limit::Helper),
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
        processes::kill(&self.0);
        // Nobody wants its status. This only sees that it has let go of the session's lock.
        let _ = waitid(WaitId::PidFd(self.as_fd()), WaitIdOptions::EXITED);
    }
}
