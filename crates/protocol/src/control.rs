//! What is said on a warden's control socket. One request a connection.

use agentrt_policy::{Network, Rule, Secret};
use serde::{Deserialize, Serialize};

use crate::Event;
use crate::gate::Loan;

/// Any request can be answered by `Refused`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Done`.
    Allow(Rule),
    /// Answered by `Done`.
    Revoke(Rule),
    /// Answered by `Done`, then by `Seen` and `Held` until the container ends.
    Watch,
    /// Answered by `Done`.
    Lend(Vec<Loan>),
    /// Carries a PEM file of the roots that a container's clients accept. Answered by `Done`.
    Trust,
    /// Seal init and run its command. Answered by `Done`, after its `execve`.
    Start,
    /// Brings the rewrites of an exec's process. Answered by `Admitted`, to which the caller
    /// says [`Follow`].
    Exec(Vec<Event>),
    /// Share the network. Answered by `Joined`, then by `Policy` at each change. The gate serves
    /// for as long as this connection, the lease, is open.
    Join,
    /// End the container. Answered by `Done`, once its log is complete.
    Stop,
}

/// Seal this exec and run its command. Carries its pidfd and the channel to it. Answered by `Done`,
/// after its `execve`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Follow {
    pub pid: i32,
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
    /// Carries a pidfd of init, the inner network namespace, the Landlock ruleset and, if the
    /// container has one, its user namespace.
    Admitted,
    /// Carries the inner network namespace.
    Joined(Box<Pair>),
    /// The text of the policy file.
    Policy(String),
}

/// What a container that joins a network must know of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pair {
    /// The session that made the pair.
    pub session: String,
    /// The policy as that session's profile had it.
    pub network: Network,
    pub secrets: Vec<Secret>,
    pub authority: Option<String>,
    /// The text of the policy file, live changes included.
    pub policy: String,
}
