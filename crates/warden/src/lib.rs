//! The warden: one privileged process beside each container. It keeps the deadline and the other
//! limits, writes the audit log, watches the workload's calls and answers the control socket.
//!
//! It is outside the container's cgroup and namespaces, and parses nothing that came from the
//! network. If it, the gate or the watchdog dies, the container is killed.

mod audience;
mod control;
mod disk;
mod gate;
mod hooks;
mod journal;
mod lookout;
pub mod members;
mod meter;
mod policy_file;
pub mod proc;
mod quota;
mod registry;
mod setup;
mod supervise;
mod watch;
mod watchdog;

pub use disk::MEASURING;
pub use meter::oom_kills;
#[cfg(feature = "fuzz")]
pub use watch::fuzz;
pub use watch::{cover_mounts, exec_group};

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::time::Instant;

use agentrt_policy::Limits;
use agentrt_protocol::Channel;
use agentrt_protocol::warden::FromWarden;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::process::{Resource, getrlimit, setrlimit};

/// What the warden's threads share.
struct Warden {
    members: members::Members,
    journal: journal::Journal,
    /// `None` in a container that joined another's network.
    gate: Option<gate::Gate>,
    policy_file: policy_file::PolicyFile,
    limits: Limits,
    errnos: BTreeMap<u32, i32>,
    /// The channel to init, until `start` takes it.
    unstarted: Mutex<Option<Channel>>,
    /// What an exec is sealed with, until the container ends. In the order of `Reply::Admitted`.
    seal: Mutex<Option<Vec<OwnedFd>>>,
    /// Held for reading from letting a process go to saying so. A quick command can end the
    /// container before that.
    answering: RwLock<()>,
    /// When the first process was let go, from which the deadline counts.
    started: OnceLock<Instant>,
    /// The limit that ends the container, with the details.
    ended_by: OnceLock<(&'static str, String)>,
    /// The connections of those who wait for the end. `None` after it.
    stoppers: Mutex<Option<Vec<Channel>>>,
    /// Wakes the main thread, to look at the deadline and the leases again.
    bell: Bell,
    origins: watch::Origins,
}

/// The whole life of the warden process. `create` is at the other end of `channel`.
pub fn run(channel: Channel) -> io::Result<()> {
    match detach(&channel).and_then(|()| setup::converse(&channel)) {
        Ok(Some((warden, duties))) => {
            // If `create` has died, init stays unstarted until `delete` comes.
            let _ = channel.send(&FromWarden::Adopted);
            drop(channel);
            supervise::supervise(&warden, duties)
        }
        Ok(None) => Ok(()),
        Err(error) => channel.send(&FromWarden::Failed(error.to_string())),
    }
}

/// Starts this program again as `agentrt ROLE ID`, with a channel as its standard input. It holds
/// none of our streams, which an engine waits on, and none of our variables.
pub fn spawn_helper(role: &str, id: &str) -> io::Result<(Child, Channel)> {
    let (ours, theirs) = Channel::pair()?;
    let child = helper(role, id).stdin(OwnedFd::from(theirs)).spawn()?;
    Ok((child, ours))
}

fn helper(role: &str, argument: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("agentrt")
        .args([role, "--"])
        .arg(argument)
        .env_clear()
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// Leaves behind what the engine's shim passed down.
fn detach(channel: &Channel) -> io::Result<()> {
    agentrt_sys::fd::close_all_but(&[channel.as_fd()])?;
    agentrt_sys::process::use_one_arena();
    rustix::process::setsid()?;
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    // The shim is all but immune to the OOM killer. Only lowering the score can be refused.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    Ok(())
}

impl Warden {
    /// Kills the container because of the limit `reason`. The first reason is the one recorded.
    fn end(&self, reason: &'static str, detail: impl ToString) {
        let _ = self.ended_by.set((reason, detail.to_string()));
        self.members.kill();
    }

    /// Runs `work` on a thread of its own. A guard that cannot run, or fails, ends the container.
    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) -> io::Result<()> + Send + 'static) {
        let warden = Arc::clone(self);
        let spawned = std::thread::Builder::new()
            .stack_size(256 << 10)
            .spawn(move || {
                if let Err(error) = work(&warden) {
                    warden.end("helper", error);
                }
            });
        if let Err(error) = spawned {
            self.end(
                "helper",
                format!("the warden cannot start a thread: {error}"),
            );
        }
    }
}

struct Bell(OwnedFd);

impl Bell {
    fn new() -> io::Result<Self> {
        Ok(Self(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?))
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until `fd` can be read, which for a pidfd means that its process has ended, or until
/// `limit`. Returns whether it can.
pub fn readable(fd: impl AsFd, limit: Option<Instant>) -> bool {
    let mut fds = [PollFd::new(&fd, PollFlags::IN)];
    wait(&mut fds, limit).is_ok() && !fds[0].revents().is_empty()
}

fn wait(fds: &mut [PollFd<'_>], limit: Option<Instant>) -> io::Result<usize> {
    let left = || {
        limit?
            .saturating_duration_since(Instant::now())
            .try_into()
            .ok()
    };
    Ok(rustix::io::retry_on_intr(|| poll(fds, left().as_ref()))?)
}
