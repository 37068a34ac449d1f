//! What this backend's parts say to each other.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use agentrt_harden::IdMap;
use agentrt_protocol::Fd;
use serde::{Deserialize, Serialize};

use super::initramfs::BootFiles;
use super::jail::Jail;
use super::link::FlowId;
use super::parts::Parts;
use super::size::Size;
use crate::Refusals;
use crate::native::elsewhere::{Command, Container};
use crate::stand_in::jail::Site;
use crate::stand_in::messages::{Invocation, Signal, Waiting};
use crate::stand_in::streams::Stream;

/// From the launcher to a new stand-in.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    First(Box<First>),
    Exec {
        jail: Jail,
        command: Box<Command>,
        /// The other end of its [`Attachment::control`].
        control: Fd,
        terminal: Option<Fd>,
    },
}

/// All that it takes to make the jail and the machine, and to hold the container's namespaces.
#[derive(Serialize, Deserialize)]
pub(crate) struct First {
    pub(super) site: Site,
    pub(super) parts: Parts,
    pub(super) boot_files: BootFiles,
    pub(super) size: Size,
    pub(super) id_map: Option<IdMap>,
    /// The staged mounts that the workload may write to.
    pub(super) writable: Vec<Fd>,
    /// The compiled seccomp filter of the processes on the host.
    pub(super) filter: Vec<(u16, u8, u8, u32)>,
    /// See [`listen_for_signals`](crate::stand_in::listen_for_signals).
    pub(super) signals: Fd,
    /// A listening socket, on which each connection brings an [`Attachment`].
    pub(super) execs: Fd,
    /// To the warden, for each [`Observation`].
    pub(super) observations: Fd,
    /// The ports that the gate leads to this container alone.
    pub(super) ingress: BTreeSet<u16>,
    pub(super) streams: [Stream; 3],
    pub(super) setup: Setup,
    pub(super) command: Command,
}

/// To the hub: lead these to a new command in the guest.
#[derive(Serialize, Deserialize)]
pub(super) struct Attachment {
    /// Its attendant is at the other end, and sends each [`ToCommand`].
    pub control: Fd,
    pub streams: [Stream; 3],
}

/// From `create` to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub(super) first: Waiting,
    pub(super) jail: Jail,
    pub(super) observations: Fd,
}

/// From the guest, by way of the hub, to the warden. A guest that has been taken over can forge these, and no other record.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Observation {
    Command(Invocation),
    /// Some of the fields of [`Event::Syscall`](agentrt_protocol::Event::Syscall).
    Denial {
        name: String,
        pid: u32,
        command: Option<u64>,
    },
    Refusals(Refusals),
}

/// On the link.
#[derive(Serialize, Deserialize)]
pub(super) enum ToGuest {
    Clock(SystemTime),
    /// A new command. Its flows open with this message.
    Attach(Flows),
    /// A message for the command whose standard input is the channel `to`. `None` closes that.
    Parcel {
        to: FlowId,
        parcel: Option<Parcel>,
    },
    Ports(Ports),
}

/// On the link.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromGuest {
    /// Before all else. A serial port takes nothing until its other end is connected, and only then can it be read.
    Hello,
    Observed(Observation),
    Ports(Ports),
}

/// Between the two sides' [mirrors](super::mirror).
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Ports {
    /// The sender's own servers have these.
    Listening(BTreeSet<u16>),
    /// Two flows open with this message, which are to lead to the receiver's server at `port`.
    Connect { flow: FlowId, port: u16 },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Flows {
    pub control: FlowId,
    pub input: FlowId,
    /// Whether the input is `sandbox`'s channel to its init. It then gets [`Parcel`]s, and its flow runs to the host.
    pub is_input_a_channel: bool,
    pub output: FlowId,
    /// `None` if the standard error is the standard output.
    pub errors: Option<FlowId>,
    /// The rows and columns of the terminal, if the output is one. What is typed on it has the flow `output`.
    pub terminal: Option<(u16, u16)>,
}

/// A message of a [`Channel`](agentrt_protocol::Channel). No descriptor can cross the link, so the content of each does.
#[derive(Serialize, Deserialize)]
pub(super) struct Parcel {
    pub body: Vec<u8>,
    pub enclosures: Vec<Enclosure>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Enclosure {
    pub flow: FlowId,
    /// Otherwise it is a pipe.
    pub is_file: bool,
}

/// From an attendant to the guest.
#[derive(Serialize, Deserialize)]
pub(super) enum ToCommand {
    /// The first thing that the first attendant says. Answered by `Ready`.
    Create(Box<Setup>, Box<Command>),
    /// The first thing that any other says. Answered by `Ready`.
    Exec(Box<Command>),
    /// Answered by `Running`.
    Go,
    Signal(Signal),
    Resize {
        rows: u16,
        columns: u16,
    },
    /// Kill the command with its descendants. So does the end of the channel.
    Kill,
}

/// From the guest to an attendant.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromCommand {
    /// With the `origin` of its records.
    Ready(u32),
    Running,
    /// In place of either of those.
    Failed(String),
    /// With its status, as a shell gives it. What it had written has reached the host's streams.
    Exited(u8),
}

/// What the guest must know to make the container.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub container: Container,
    /// Each mount of the share but its root, after those that it lies in.
    pub mounts: Vec<Mount>,
    /// The mounts that are only memory, by their place. The guest has its own in their place.
    pub in_memory: Vec<PathBuf>,
    /// The mounts that the workload may write to, by their place.
    pub writable: Vec<PathBuf>,
    pub has_sysfs: bool,
    pub pids: u64,
    /// How many files virtiofsd can keep open.
    pub most_files: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Mount {
    /// It need not be UTF-8.
    pub point: std::ffi::OsString,
    pub is_read_only: bool,
    pub is_noexec: bool,
}
