//! Records each command that a container runs, and each call that its filter denies.
//!
//! The filter has decided, so nothing that is read from the workload's memory can allow more. It
//! only fills in the record.
//!
//! Commands come from a fanotify group where the runtime could make one, since no signal can
//! interrupt the wait for its answer. Otherwise they come from the seccomp listener, like denials.

mod elf;
mod family;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod group;
mod kin;
mod listener;
mod loader;
mod origin;
mod request;
mod startup;

pub(crate) use group::follow_group;
pub use group::{cover_mounts, exec_group};
pub(crate) use listener::follow_listener;
pub(crate) use origin::{Origin, Origins};

use std::io;

/// A thread that was killed while it waited needs no answer.
fn unless_killed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => Ok(()),
        other => other,
    }
}
