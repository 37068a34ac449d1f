//! The confined gate at work: one thread, one task for each connection.

mod accept;
mod captured;
mod ingress;
mod relay;
mod sniff;
mod stub;
mod tunnel;

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::time::Duration;

use agentrt_protocol::gate::{FromGate, GateConfig, InnerSockets};
use agentrt_protocol::{Channel, Fd};
use socket2::Socket;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::error::{During, Error};
use crate::inner::Resident;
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
    pub sockets: InnerSockets,
    pub resident: Resident,
    pub ingress: Vec<ingress::Entrance>,
    pub resolver: Resolver,
    pub tls: tls::Keys,
}

/// Serves until the warden says `Finish`, or goes away.
pub async fn run(channel: Channel, parts: Parts) -> Result<(), Error> {
    let Parts {
        config,
        sockets,
        resident,
        ingress,
        resolver,
        tls,
    } = parts;
    let gate = Rc::new(Gate::new(config, channel, resident.maker, resolver, tls)?);
    // Nothing is served before this, so `Ready` is the first that the warden hears.
    if let Err(problem) = gate.take_first_loans().await? {
        gate.warden.send(&FromGate::Failed(problem));
        return Ok(());
    }
    serve_the_workload(&gate, sockets, resident.listeners).during("serve the workload")?;
    ingress::start(&gate, ingress).during("accept connections")?;
    gate.warden.send(&FromGate::Ready);
    tokio::select! {
        never = gate.warden.deliver_events() => match never {},
        outcome = gate.obey() => outcome,
    }
}

fn serve_the_workload(
    gate: &Rc<Gate>,
    sockets: InnerSockets,
    of_the_host: Vec<TcpListener>,
) -> io::Result<()> {
    let listeners = sockets.listeners.into_iter().map(Fd::take);
    let mut listeners = listeners.collect::<io::Result<Vec<TcpListener>>>()?;
    listeners.extend(of_the_host);
    let capacity = Rc::new(Capacity::new(limits::CONNECTIONS));
    let expected = Rc::default();
    let mut answers = None;
    if let Some(capture) = sockets.capture {
        let syns = capture.syns.take()?;
        let raw: Rc<Socket> = Rc::new(capture.raw.take()?);
        answers = Some(raw.clone());
        captured::start(gate, syns, raw, capacity.clone(), Rc::clone(&expected))?;
        spawn_local(async move {
            sleep(NETFILTER_SETTLES).await;
            drop(capture.netfilter);
        });
    }
    accept::start(gate, listeners, &capacity, &expected)?;
    stub::start(gate, sockets.queries.take()?, answers)
}
