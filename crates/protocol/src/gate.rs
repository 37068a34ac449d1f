//! Between the warden and the gate, over the gate's standard input.
//!
//! The set-up goes `Open`, `Lend`, `Ready`, and the gate reads that `Lend` only once it is confined.
//! The gate exits when the channel closes.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use agentrt_policy::{Network, Rule, Secret};
use serde::{Deserialize, Serialize};

use crate::{Event, Fd};

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGate {
    Open(Box<Opening>),
    /// Answered by `Applied`.
    Allow(Rule),
    /// Answered by `Applied`, once the connections that it cuts are closed.
    Revoke(Rule),
    /// Answered by `Applied`, but for the first. A placeholder that the gate knows already is replaced.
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

/// All that a gate starts with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub config: GateConfig,
    pub sides: Sides,
    pub sockets: InnerSockets,
    pub authority: AuthorityKey,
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

impl GateConfig {
    /// Whether the gate must listen anywhere but on its [`InnerSockets`].
    pub fn has_ports(&self) -> bool {
        match &self.loopback {
            Some(loopback) => !loopback.published.is_empty() || !loopback.of_the_host.is_empty(),
            None => !self.network.ports.is_empty(),
        }
    }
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
    /// The workload's network namespace.
    pub inner: Fd,
    /// The namespace to dial from. Without it, the gate is there already.
    pub outer: Option<Fd>,
    /// The engine's `resolv.conf`, which may be rewritten in place at any time.
    pub resolv_conf: Option<Fd>,
    /// The engine's `hosts`, likewise.
    pub hosts: Option<Fd>,
    /// As for [`ToGate::Trust`]. It is filled before the workload runs.
    pub roots: Fd,
}

/// Where all that the workload sends arrives. Until a gate reads them, it waits in their queues.
#[derive(Debug, Serialize, Deserialize)]
pub struct InnerSockets {
    /// The address that a client asked for tells which service it wants, whichever of these took it.
    pub listeners: Vec<Fd>,
    pub queries: Fd,
    pub capture: Option<CaptureSockets>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CaptureSockets {
    /// It gets the first packet of each IPv4 connection, which the first listener drops.
    pub syns: Fd,
    /// It sends whole IP packets. No socket is bound to port 53, so answers leave through this one too.
    pub raw: Fd,
    /// Closing this soon after its use waits out an RCU grace period, so it is kept for a while.
    pub netfilter: Fd,
}

impl InnerSockets {
    /// Those that become readable when the workload sends something.
    pub fn receiving(&self) -> Vec<Fd> {
        let syns = self.capture.iter().map(|it| &it.syns);
        let sockets = self.listeners.iter().chain([&self.queries]).chain(syns);
        sockets.cloned().collect()
    }
}

/// The private key of the session's certificate authority, as PEM.
#[derive(Serialize, Deserialize)]
pub struct AuthorityKey(pub String);

impl fmt::Debug for AuthorityKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthorityKey").finish_non_exhaustive()
    }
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
