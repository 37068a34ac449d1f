//! Between a process on its way into the container and whoever launches it.
//!
//! The channel closes on `execve`. So after `Sealed`, its end means that the command runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Event;
use crate::warden::Lookout;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Comes before `Spawned`, once for each, with its descriptors.
    Lookout(Lookout),
    /// The process exists, under this pid.
    Spawned { pid: i32, staged: Staged },
    /// Only the seal is left. From a container's first process, carries the Landlock ruleset.
    Waiting,
    /// Carries the seccomp listener.
    Sealed,
    /// The text names cause and cure. The process exits.
    Failed(String),
}

/// The answer to `Waiting`: seal, and run the command.
#[derive(Debug, Serialize, Deserialize)]
pub struct Go;

/// What came of staging a container's mounts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Staged {
    /// A rewrite for each hidden file.
    pub events: Vec<Event>,
    pub notes: Vec<String>,
    /// The upper layers of the overlays, where writes pile up.
    pub uppers: Vec<PathBuf>,
}
