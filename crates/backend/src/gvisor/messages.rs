//! What this backend's parts say to each other.

use std::path::PathBuf;

use agentrt_protocol::Fd;
use serde::{Deserialize, Serialize};

use super::jail::{Ids, Jail};
use super::streams::Stream;

/// From the launcher to a new process that is to stand for a command.
#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    First(Box<First>),
    Exec { jail: Jail, command: Command },
}

/// All that it takes to make the jail, and to hold the container's namespaces.
#[derive(Serialize, Deserialize)]
pub(super) struct First {
    /// What runsc reads, by its path in the jail.
    pub files: [(String, String); 3],
    pub runsc: PathBuf,
    /// Where the staged root is, in the mount namespace that the process starts in.
    pub staged_root: PathBuf,
    pub is_root_writable: bool,
    pub ids: Ids,
    pub inner_network: Fd,
    pub outer_network: Option<Fd>,
    pub hostname: String,
    /// A listening socket, on which each connection brings a [`Signal`].
    pub signals: Fd,
    pub command: Command,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Command {
    /// Its first argument, for messages.
    pub name: String,
    /// The stub's.
    pub order: Fd,
    pub streams: [Stream; 3],
    /// Its other groups, as gVisor numbers them.
    pub groups: Vec<u32>,
}

/// From the warden.
#[derive(Serialize, Deserialize)]
pub(super) enum ToAttendant {
    /// Answered by `Running`.
    Go,
    /// Kill the command with its descendants.
    Kill,
}

/// To the launcher, and later to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromAttendant {
    /// From the holder, before all else.
    Built {
        jail: Jail,
        /// The socket at which runsc looks for the recorder.
        trace: Fd,
    },
    /// The command is sealed. It has this pid in gVisor.
    Ready(u32),
    Running,
    /// The text names cause and cure. The process exits.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Signal {
    pub number: i32,
    pub to_all: bool,
}

/// From `create` to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub(super) first: Waiting,
    pub(super) jail: Jail,
    pub(super) recorder: Fd,
    /// Where the recorder's crash would leave its reason.
    pub(super) recorders_transcript: Fd,
    /// The limit on memory, where no cgroup keeps it.
    pub(super) memory: Option<u64>,
}

/// From the warden to an exec, as its `Reply::Admitted`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Admission {
    /// A pidfd.
    pub holder: Fd,
    pub jail: Jail,
}

/// A command that is sealed, and waits to be let go. An exec sends this to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Waiting {
    /// As gVisor numbers it.
    pub pid: u32,
    /// Of the process that stands for it on the host.
    pub pidfd: Fd,
    /// To its attendant.
    pub channel: Fd,
}
