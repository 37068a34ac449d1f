//! What a stand-in says and is told.

use agentrt_protocol::{Event, Fd};
use serde::{Deserialize, Serialize};

/// From the warden.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToAttendant {
    /// Answered by `Running`.
    Go,
    /// Kill the command with its descendants.
    Kill,
}

/// To the launcher, and later to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromAttendant<Built = ()> {
    /// From the holder, before all else.
    Built(Built),
    /// The command waits to be let go. It has this [`Waiting::id`].
    Ready(u32),
    Running,
    /// The text names cause and cure. The process exits.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Signal {
    pub number: i32,
    pub to_all: bool,
}

/// From the warden to an exec, as its `Reply::Admitted`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission<Jail> {
    /// A pidfd.
    pub holder: Fd,
    pub jail: Jail,
}

/// A command that waits to be let go. An exec sends this to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waiting {
    /// Under gVisor its pid there. In a virtual machine, the `origin` of its records.
    pub id: u32,
    /// Of the process that stands for it on the host.
    pub pidfd: Fd,
    /// To its attendant.
    pub channel: Fd,
}

/// The fields of [`Event::Exec`]. A process that could send any event could forge any record.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub argv: Vec<String>,
    pub path: String,
    pub cwd: String,
    pub pid: u32,
    pub id: u64,
    pub parent: Option<u64>,
    pub origin: u32,
}

impl From<Invocation> for Event {
    fn from(command: Invocation) -> Self {
        Self::Exec {
            argv: command.argv,
            path: command.path,
            cwd: command.cwd,
            pid: command.pid,
            id: command.id,
            parent: command.parent,
            origin: command.origin,
        }
    }
}
