//! What this backend's parts say to each other.

use std::path::PathBuf;

use agentrt_protocol::Fd;
use serde::{Deserialize, Serialize};

use super::jail::Jail;
use crate::stand_in::jail::Site;
use crate::stand_in::messages::Waiting;
use crate::stand_in::streams::Stream;

/// From the launcher to a new process that is to stand for a command.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    First(Box<First>),
    Exec { jail: Jail, command: Command },
}

/// All that it takes to make the jail, and to hold the container's namespaces.
#[derive(Serialize, Deserialize)]
pub(crate) struct First {
    /// What runsc reads, by its path in the jail.
    pub files: [(String, String); 3],
    pub runsc: PathBuf,
    pub site: Site,
    /// See [`listen_for_signals`](crate::stand_in::listen_for_signals).
    pub signals: Fd,
    pub command: Command,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Command {
    /// Its first argument, for messages.
    pub name: String,
    /// The stub's.
    pub order: Fd,
    pub streams: [Stream; 3],
    /// Its other groups, as gVisor numbers them.
    pub groups: Vec<u32>,
}

/// From the holder to `create`.
#[derive(Serialize, Deserialize)]
pub(super) struct Built {
    pub jail: Jail,
    /// The socket at which runsc looks for the recorder.
    pub trace: Fd,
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
