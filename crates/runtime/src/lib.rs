//! A container's lifecycle, and the state that lasts between an engine's calls. Start at [`create()`].
//!
//! It decides no policy, mounts nothing and starts no workload: it gathers facts, and calls `harden`,
//! `stage` and a backend in turn. Whatever forks must be called from a process with one thread.

pub mod build_step;
pub mod bundle;
mod cgroup;
mod container;
mod create;
mod delete;
mod error;
mod exec;
mod files;
mod flags;
pub mod foreground;
mod gate;
mod greeting;
mod guide;
mod hooks;
pub mod host;
mod layout;
mod network;
mod options;
mod prepare;
pub mod sandbox;
mod state;
mod trust;

pub use agentrt_backend::Streams;
pub use container::{Container, Status};
pub use create::create;
pub use delete::delete;
pub use error::{Error, Result};
pub use options::Options;
pub use prepare::{Settings, explain};

/// `BYTES` random bytes, in hexadecimal.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    use agentrt_linux::Context;
    let mut bytes = [0; BYTES];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .or_cannot("get random bytes")?;
    Ok(hex::encode(bytes))
}
