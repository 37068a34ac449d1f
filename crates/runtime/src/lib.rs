//! The container's lifecycle, on libcontainer: gathers the facts for `harden`, stages the mounts,
//! launches the processes, and keeps the state.
//!
//! It decides no policy, and launches only what `harden` returned. Whatever forks must be called
//! from a process with one thread.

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
mod greeting;
mod hooks;
pub mod host;
mod launch;
mod network;
mod prepare;
pub mod sandbox;
mod stage;
mod state;
mod trust;
pub mod volumes;

pub use container::{Container, Status};
pub use create::{Options, create};
pub use delete::delete;
pub use error::{Error, Result};
pub use launch::Streams;
pub use prepare::{Settings, explain};

/// `BYTES` random bytes, in hexadecimal.
fn random_hex<const BYTES: usize>() -> Result<String> {
    use error::Context;
    let mut bytes = [0; BYTES];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .or_cannot("get random bytes")?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
