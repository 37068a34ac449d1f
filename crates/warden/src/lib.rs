//! The warden: one privileged process beside each container. It keeps the deadline and the other
//! limits, writes the audit log, runs the gate and answers the control socket.
//!
//! It is outside the container's cgroup and namespaces, and parses nothing that came from the
//! network. If it, the gate or the watchdog dies, the container is killed. It does not know which
//! backend runs the container, and reaches that only as an [`agentrt_backend::Monitor`].
//!
//! Its life is `setup`, then `supervise` until the container's first process exits, then `shutdown`.

mod control;
mod disk;
mod gate;
mod hooks;
mod journal;
mod late_files;
mod meter;
mod policy_file;
mod registry;
mod setup;
mod shared;
mod shutdown;
mod subscribers;
mod supervise;
mod waker;
mod watchdog;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use agentrt_protocol::Channel;
use agentrt_protocol::warden::FromWarden;

use shared::Warden;

/// The whole life of the warden process. `create` is at the other end of the channel.
pub fn run(create: Channel) -> io::Result<()> {
    let adopted = match detach().and_then(|()| setup::adopt(&create)) {
        Ok(Some(adopted)) => adopted,
        Ok(None) => return Ok(()),
        Err(error) => return create.send(&FromWarden::Failed(error.to_string())),
    };
    // If `create` has died, the container stays unstarted until `delete` comes.
    let _ = create.send(&FromWarden::Adopted);
    drop(create);
    agentrt_sys::process::give_back_free_memory();
    supervise::supervise(adopted)
}

/// Leaves behind what the engine's shim passed down.
fn detach() -> io::Result<()> {
    agentrt_sys::process::use_one_arena();
    rustix::process::setsid()?;
    agentrt_linux::fd::raise_limit()?;
    // The shim is all but immune to the OOM killer. Only lowering the score can be refused.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    Ok(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
