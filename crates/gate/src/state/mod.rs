//! What all the gate's tasks share, and the one way from a destination to its server. `http` and
//! `serve` build on this, and it knows neither.

mod capacity;
mod connection;
mod dial;
mod handshake;
mod name_servers;
mod rate;
mod resolve;
mod warden;

use std::cell::RefCell;
use std::time::Duration;

use agentrt_policy::Rule;
pub use agentrt_protocol::Limit;
use agentrt_protocol::gate::{FromGate, GateConfig, Loan, ToGate};
use agentrt_protocol::{Channel, Event, Verdict};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use crate::decide::names::Names;
use crate::decide::secrets::{Stray, Vault};
use crate::decide::{Allowlist, Destination, Refusal};
use crate::error::{During, Error};
use crate::inner::SocketMaker;
use crate::{limits, tls};
pub use capacity::{Capacity, Slot};
pub use connection::Connection;
use connection::Connections;
pub use dial::{Dialled, End, Purpose, proxy_authorization};
pub use name_servers::NameServers;
pub use resolve::Resolver;
#[cfg(feature = "fuzz")]
pub use resolve::parse_hosts;
use warden::Warden;

/// A workload can send something and exit before the gate has started. That is recorded within this time.
const CATCHING_UP: Duration = Duration::from_millis(5);

/// What every task shares. No borrow of a cell is held across an `await`.
pub struct Gate {
    /// Short, since it goes into reason phrases.
    pub session: String,
    pub allowlist: RefCell<Allowlist>,
    pub vault: RefCell<Vault>,
    pub tls: tls::Keys,
    pub requests: Capacity,
    pub discards: Semaphore,
    /// The container's.
    pub hostname: String,
    pub warden: Warden,
    pub names: RefCell<Names>,
    pub resolver: Resolver,
    pub sockets: SocketMaker,
    connections: Connections,
    pub lookup_rate: rate::Rate,
    /// Whether an operator is watching. It is also touched when the allowlist grows.
    pub watched: watch::Sender<bool>,
}

/// An engine's id is 64 hexadecimal digits, of which verbs take a prefix. A name stays whole.
fn shorten(mut session: String) -> String {
    if session.len() == 64 && session.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        session.truncate(12);
    }
    session
}

impl Gate {
    pub fn new(
        config: GateConfig,
        warden: Channel,
        sockets: SocketMaker,
        resolver: Resolver,
        tls: tls::Keys,
    ) -> Result<Self, Error> {
        Ok(Self {
            session: shorten(config.session),
            allowlist: Allowlist::new(config.network).into(),
            vault: Vault::new(config.secrets).into(),
            tls,
            requests: Capacity::new(limits::REQUESTS),
            discards: Semaphore::new(limits::DISCARDS),
            hostname: config.hostname,
            warden: Warden::new(warden).during("listen to the warden")?,
            names: RefCell::default(),
            resolver,
            sockets,
            connections: Connections::default(),
            lookup_rate: rate::Rate::default(),
            watched: watch::Sender::new(false),
        })
    }

    /// The inner error says why the secrets are refused.
    pub async fn take_first_loans(&self) -> Result<Result<(), String>, Error> {
        match self.warden.receive().await.during("hear the warden")? {
            Some(ToGate::Lend(loans)) => Ok(self.lend(loans)),
            _ => Err(Error::Conversation("Lend")),
        }
    }

    /// Does what the warden says, until that is `Finish` or the warden has gone.
    pub async fn obey(&self) -> Result<(), Error> {
        let has_caught_up = Instant::now() + CATCHING_UP;
        loop {
            match self.warden.receive().await.during("hear the warden")? {
                Some(ToGate::Allow(rule)) => self.applied(self.allow(rule)),
                Some(ToGate::Revoke(rule)) => self.applied(self.revoke(rule).await),
                Some(ToGate::Lend(loans)) => self.applied(self.lend(loans)),
                Some(ToGate::Trust(bundle)) => {
                    self.tls
                        .trust(bundle.take().during("take a bundle of roots")?);
                    self.applied(Ok(()));
                }
                Some(ToGate::Hold(watched)) => drop(self.watched.send_replace(watched)),
                Some(ToGate::HostAddresses(addresses)) => self.warden.told(addresses),
                Some(ToGate::Open(..)) => {
                    return Err(Error::Conversation("no second set-up"));
                }
                Some(ToGate::Finish) | None => {
                    sleep_until(has_caught_up).await;
                    // A request that is cut short is recorded as it ends.
                    self.connections.cut(|_| true).await;
                    self.warden.flush();
                    return Ok(());
                }
            }
        }
    }

    fn allow(&self, rule: Rule) -> Result<(), String> {
        self.allowlist.borrow_mut().allow(rule)?;
        self.watched.send_modify(|_| ());
        Ok(())
    }

    async fn revoke(&self, rule: Rule) -> Result<(), String> {
        self.allowlist.borrow_mut().revoke(rule.clone())?;
        self.connections
            .cut(|connection| connection.is_under(&rule))
            .await;
        Ok(())
    }

    fn lend(&self, loans: Vec<Loan>) -> Result<(), String> {
        let mut vault = self.vault.borrow_mut();
        loans.into_iter().try_for_each(|loan| vault.lend(loan))
    }

    fn applied(&self, outcome: Result<(), String>) {
        let network = || Box::new(self.allowlist.borrow().network().clone());
        self.warden
            .send(&FromGate::Applied(outcome.map(|()| network())));
    }

    /// Whether `destination` has rules or a secret, so that each request is recorded.
    pub fn inspects(&self, destination: &Destination) -> bool {
        self.allowlist.borrow().http_rules(destination).is_some()
            || self.vault.borrow().binds(destination)
    }

    /// What to add to the account of a failure that opening the TLS of `destination` may have caused.
    pub fn end_to_end_cure(&self, destination: &Destination) -> String {
        if self.inspects(destination) {
            return String::new();
        }
        let rule = agentrt_policy::Rule::for_target(&destination.host, destination.port);
        format!("; to leave its TLS closed, list {rule} in network.end_to_end")
    }

    pub fn record(&self, event: Event) {
        if let Event::Dns { host, .. } | Event::Connect { host, .. } = &event {
            for env in self.vault.borrow().named_in(host.as_bytes()) {
                let place = "a host name";
                self.record_stray(
                    host,
                    Stray {
                        env: env.into(),
                        place,
                    },
                );
            }
        }
        self.warden.record(event);
    }

    /// Records a connection that did not come about.
    pub fn record_refusal(&self, destination: &Destination, refusal: &Refusal) {
        self.record(Event::Connect {
            verdict: refusal.verdict(),
            host: destination.host.to_string(),
            port: destination.port,
            address: match refusal {
                Refusal::Address { address, .. } => Some(*address),
                _ => None,
            },
            reason: Some(refusal.reason()),
        });
    }

    pub fn record_stray(&self, host: &str, Stray { env, place }: Stray) {
        self.warden.record(Event::Secret {
            verdict: Verdict::Deny,
            env,
            host: host.into(),
            reason: format!("its placeholder was in {place}, and was not swapped"),
        });
    }

    pub fn record_limit(&self, limit: Limit) {
        let detail = match limit {
            Limit::Connections => format!("{} at once", limits::CONNECTIONS),
            Limit::Ingress => format!("{} at once", limits::INGRESS_CONNECTIONS),
            Limit::Requests => format!("{} at once", limits::REQUESTS),
            Limit::HeaderSize => format!("{} bytes", limits::HEAD_BYTES),
            Limit::SlowClient => format!("{:?}", limits::PATIENCE),
            Limit::DnsRate => format!("{} a second", limits::QUERIES_A_SECOND),
            _ => String::new(),
        };
        self.warden.record(Event::limit(limit, detail));
    }
}
