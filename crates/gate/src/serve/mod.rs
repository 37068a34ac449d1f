//! The confined gate at work: one thread, one task for each connection.

mod accept;
mod captured;
mod ingress;
mod relay;
mod sniff;
mod stub;
mod tunnel;

use std::rc::Rc;
use std::time::Duration;

use agentrt_protocol::Channel;
use agentrt_protocol::gate::{FromGate, GateConfig};
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::error::{During, Error};
use crate::inner::{Inside, SocketMaker};
use crate::state::{Capacity, Gate, Resolver};
use crate::{limits, tls};
pub use ingress::bind_ingress;
#[cfg(feature = "fuzz")]
pub use stub::exchange as dns_exchange;

/// Long enough for the kernel to have finished with the nftables batch.
const NETFILTER_SETTLES: Duration = Duration::from_secs(1);

/// What the set-up hands over.
pub struct Parts {
    pub config: GateConfig,
    pub inside: Inside,
    pub sockets: SocketMaker,
    pub ingress: Vec<ingress::Entrance>,
    pub resolver: Resolver,
    pub tls: tls::Keys,
}

/// Serves until the warden says `Finish`, or goes away.
pub async fn run(channel: Channel, parts: Parts) -> Result<(), Error> {
    let Parts {
        config,
        inside,
        sockets,
        ingress,
        resolver,
        tls,
    } = parts;
    let gate = Rc::new(Gate::new(config, channel, sockets, resolver, tls)?);
    let capacity = Rc::new(Capacity::new(limits::CONNECTIONS));
    let expected = Rc::default();
    let raw = inside.answers.map(Rc::new);
    accept::start(&gate, inside.listeners, &capacity, &expected).during("accept connections")?;
    if let Some((syns, raw)) = inside.syns.zip(raw.clone()) {
        captured::start(&gate, syns, raw, capacity, expected).during("accept connections")?;
    }
    stub::start(&gate, inside.queries, raw).during("answer lookups")?;
    ingress::start(&gate, ingress).during("accept connections")?;
    spawn_local(async move {
        sleep(NETFILTER_SETTLES).await;
        drop(inside.netfilter);
    });
    gate.warden.send(&FromGate::Ready);
    tokio::select! {
        never = gate.warden.deliver_events() => match never {},
        outcome = gate.obey() => outcome,
    }
}
