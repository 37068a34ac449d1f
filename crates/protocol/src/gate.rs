//! Between the warden and the gate, over the gate's standard input.
//!
//! The set-up goes `Open`, `Opened`, `Ready`. The gate exits when the channel closes.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use agentrt_policy::{Network, Rule, Secret};
use serde::{Deserialize, Serialize};

use crate::{Event, Fd};

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGate {
    Open(Box<GateConfig>, Sides),
    /// Answered by `Applied`.
    Allow(Rule),
    /// Answered by `Applied`, once the connections that it cuts are closed.
    Revoke(Rule),
    /// Answered by `Applied`. A placeholder that the gate knows already is replaced.
    Lend(Vec<Loan>),
    /// A PEM file of the roots that a container's own clients would have accepted. They never
    /// vouch for a host that gets a secret. Answered by `Applied`.
    Trust(Fd),
    /// Whether an operator is watching, so that a denied attempt is worth holding.
    Hold(bool),
    /// Answers `WantHostAddresses`.
    HostAddresses(Vec<IpAddr>),
    /// Send every event still held back, then exit.
    Finish,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromGate {
    Opened {
        /// The session's authority, as PEM.
        authority: String,
        /// Why transparent capture is off, if it is.
        no_capture: Option<String>,
    },
    /// The gate is confined, and serving.
    Ready,
    /// The set-up failed; the text names cause and cure. The gate exits.
    Failed(String),
    /// Events, each with the number of times that it happened.
    Events(Vec<(Event, u64)>),
    /// A denied attempt is being held for the operator. A lookup has no port.
    Held {
        host: String,
        port: Option<u16>,
    },
    /// The network policy now in force, or why the change was refused.
    Applied(Result<Box<Network>, String>),
    WantHostAddresses,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GateConfig {
    /// What a denial tells the operator to pass to `agentrt allow`.
    pub session: String,
    /// The container's own name, which leads to its own servers.
    pub hostname: String,
    pub network: Network,
    /// The bindings. Their values arrive by `Lend`, if at all.
    pub secrets: Vec<Secret>,
    /// For `sandbox`, whose outer network is the host's own.
    pub loopback: Option<Loopback>,
    /// The spec's `net.*` settings, to repeat in the inner namespace.
    pub sysctls: Vec<(String, String)>,
    /// The uid and gid to take. `None` under a rootless runtime, which has only its own.
    pub user: Option<(u32, u32)>,
}

/// The ports at which the host's loopback and the workload's are joined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loopback {
    /// These take the place of `network.ports`.
    pub published: Vec<Published>,
    /// The gate listens at these inside, and treats a connection as any other to that address.
    pub of_the_host: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Published {
    pub outside: u16,
    pub inside: u16,
}

/// The two networks that the gate stands between.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sides {
    /// The workload's network namespace, which is fresh and empty.
    pub inner: Fd,
    /// The namespace to dial from. Without it, the gate is there already.
    pub outer: Option<Fd>,
    /// The engine's `resolv.conf`, which may be rewritten in place at any time.
    pub resolv_conf: Option<Fd>,
    /// The engine's `hosts`, likewise.
    pub hosts: Option<Fd>,
}

/// A secret's real value, and what the workload holds in its place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Loan {
    /// The `env` of the binding.
    pub env: String,
    pub placeholder: String,
    pub value: String,
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan")
            .field("env", &self.env)
            .finish_non_exhaustive()
    }
}
