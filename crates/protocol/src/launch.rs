//! Between a process on its way to the seal and whoever launches it.
//!
//! The channel closes on `execve`. So after `Sealed`, its end means that the command runs.

use serde::{Deserialize, Serialize};

use crate::Fd;

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// From a container's first process: only the seal is left. Each exec gets this Landlock ruleset too.
    Ready { ruleset: Fd },
    /// The supervising end of the process's seccomp filter.
    Sealed { listener: Fd },
    /// The text names cause and cure. The process exits.
    Failed(String),
}

/// Tells a process that waits to go on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Go;
