//! What an operator's verbs say to a warden's control socket. One request a connection.

use agentrt_policy::Rule;
use serde::{Deserialize, Serialize};

use crate::Event;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Done` or `Refused`.
    Allow(Rule),
    /// Answered by `Done` or `Refused`.
    Revoke(Rule),
    /// Answered by `Done`, then by `Seen` and `Held` until the container ends.
    Watch,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    /// A network event, and how many times it happened.
    Seen(Event, u64),
    /// A denied attempt that waits for the operator. A lookup has no port.
    Held {
        host: String,
        port: Option<u16>,
    },
}
