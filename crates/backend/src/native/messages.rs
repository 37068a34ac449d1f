//! What this backend's parts say to each other.

use std::collections::BTreeMap;

use agentrt_protocol::Fd;
use serde::{Deserialize, Serialize};

/// From `create` to the warden.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The channel on which the first process waits.
    pub(super) channel: Fd,
    pub(super) admission: Admission,
    /// The errno of each call that the filter may deny, by number. Any other gets `ENOSYS`.
    pub(super) errnos: BTreeMap<u32, i32>,
    /// The fanotify group that is to cover the container's mounts, if this host gives one.
    pub(super) fanotify: Option<Fd>,
}

/// From the warden to an exec, as its `Reply::Admitted`: all that it takes to enter the container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission {
    /// A pidfd of the first process, whose namespaces are the container's.
    pub init: Fd,
    pub inner_network: Fd,
    /// Landlock's.
    pub ruleset: Fd,
    pub user_namespace: Option<Fd>,
}

/// From an exec to the warden: this process is in the container, and waits to be sealed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entered {
    pub pid: i32,
    pub pidfd: Fd,
    /// The channel on which it waits.
    pub channel: Fd,
}
