//! Between the warden and a backend's part in it. The warden keeps the limits and the log, and the
//! backend knows how its commands are let go and observed.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::processes::Processes;
use agentrt_protocol::control::{Refusal, Reply};
use agentrt_protocol::{Channel, Event, Limit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What a thread does. If it fails, a guard has failed.
pub type Work = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// The warden, as a backend sees it.
pub trait Supervisor: Send + Sync {
    fn processes(&self) -> &Processes;

    /// Records `event`, and calls `act` without keeping it waiting for that. The record still comes
    /// before any that `act` leads to.
    fn record_after(&self, act: &mut dyn FnMut(), event: &Event);

    /// Kills the container because of `limit`.
    fn end(&self, limit: Limit, detail: String);

    /// Runs `work` on a thread of its own, and ends the container if that fails.
    fn spawn(self: Arc<Self>, work: Work);
}

/// A backend, as the warden sees it.
pub trait Monitor: Send + Sync {
    /// The container's own command. It is given out once.
    fn first(&self) -> Result<Arc<dyn Execution>, Refusal>;

    /// Talks with the [`Instance::exec`](crate::Instance::exec) at the other end of `client`, until
    /// its process is in the container. The first thing that it sends is `Reply::Admitted`.
    fn admit_exec(&self, client: &Channel) -> Result<Arc<dyn Execution>, Refusal>;

    /// What a kernel of the container's own has refused, which the host's cgroup does not count.
    fn refusals(&self) -> Refusals {
        Refusals::default()
    }

    /// The container has ended: admit nothing more, record what is left, and let go of its namespaces.
    fn close(&self);
}

/// What a kernel has refused a container so far, because of its limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Refusals {
    pub oom_kills: u64,
    pub forks: u64,
}

impl Refusals {
    pub fn of(cgroup: &Cgroup) -> Self {
        Self {
            oom_kills: cgroup.oom_kills(),
            forks: cgroup.refused_forks(),
        }
    }
}

/// The container's own command, or one of the engine's execs.
pub trait Execution: Send + Sync {
    /// The `origin` of its records: 0 for the container's own command, and then counting up.
    fn number(&self) -> u32;

    /// Lets it go, and returns once its command runs.
    fn run(&self) -> Result<(), Refusal>;

    /// Whether its command ends before `deadline`. It may leave a server behind.
    fn ends_before(&self, deadline: Option<Instant>) -> bool;

    /// Kills it with all its descendants.
    fn kill(&self);
}

/// Sends `client` what it takes to enter the container, unless that has ended. Returns its answer.
pub(crate) fn admit<Entered: DeserializeOwned>(
    client: &Channel,
    admission: &Mutex<Option<impl Clone + Serialize>>,
) -> Result<Entered, Refusal> {
    let admission = lock(admission).clone();
    client.send(&Reply::Admitted(admission.ok_or(Refusal::NotRunning)?))?;
    let entered = client.receive()?;
    Ok(entered.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
