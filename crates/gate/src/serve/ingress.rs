//! Connections from outside to the ports that the profile lists.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::rc::Rc;

use agentrt_protocol::Event;
use agentrt_protocol::gate::{GateConfig, Published};
use agentrt_protocol::inside::PROXY;

use super::accept::each_client;
use super::relay;
use crate::decide::own::{LOCALHOST, LOOPBACK};
use crate::error::Error;
use crate::inner::listener;
use crate::limits;
use crate::peeked::Peeked;
use crate::state::{Capacity, Connection, Gate, Limit};

/// A listener outside, and the workload's port that it leads to.
pub type Entrance = (TcpListener, u16);

/// Listens on every address that the outer namespace has, or will have. On the host's own network it
/// listens on loopback alone.
pub fn bind_ingress(config: &GateConfig) -> Result<Vec<Entrance>, Error> {
    let same = |&port| Published {
        outside: port,
        inside: port,
    };
    let ports: BTreeSet<_> = match &config.loopback {
        Some(loopback) => loopback.published.iter().copied().collect(),
        None => config.network.ports.iter().map(same).collect(),
    };
    let mut entrances = Vec::new();
    for Published { outside, inside } in ports {
        if inside == PROXY.port() {
            return Err(Error::ReservedPort);
        }
        let at = |address: IpAddr| listener((address, outside).into(), false);
        let listeners = match config.loopback {
            Some(_) => on_loopback(at),
            None => on_every_address(at),
        };
        let listeners = listeners.map_err(|cause| Error::Ingress {
            port: outside,
            cause,
        })?;
        entrances.extend(listeners.into_iter().map(|it| (it, inside)));
    }
    Ok(entrances)
}

fn on_every_address(
    at: impl Fn(IpAddr) -> io::Result<TcpListener>,
) -> io::Result<Vec<TcpListener>> {
    let both = at(Ipv6Addr::UNSPECIFIED.into());
    Ok(vec![both.or_else(|_| at(Ipv4Addr::UNSPECIFIED.into()))?])
}

fn on_loopback(at: impl Fn(IpAddr) -> io::Result<TcpListener>) -> io::Result<Vec<TcpListener>> {
    let [ipv4, ipv6] = LOOPBACK.map(at);
    match ipv6 {
        // A browser would reach that other server by the name `localhost`.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        // IPv6 may be off.
        ipv6 => Ok([ipv4?].into_iter().chain(ipv6).collect()),
    }
}

pub fn start(gate: &Rc<Gate>, entrances: Vec<Entrance>) -> io::Result<()> {
    let capacity = Rc::new(Capacity::new(limits::INGRESS_CONNECTIONS));
    for (listener, port) in entrances {
        let gate = gate.clone();
        each_client(
            listener,
            capacity.clone(),
            Rc::default(),
            move |client, peer, slot| {
                let serve = async move |connection: Rc<Connection>, client| {
                    let peer = peer.ip().to_canonical();
                    connection.gate.record(Event::Ingress { port, peer });
                    match connection.gate.sockets.connect(&LOCALHOST, port).await {
                        Some(server) => {
                            relay::both_ways(&connection, Peeked::from(client), server.into())
                                .await;
                        }
                        None => connection.reset(),
                    }
                };
                if slot.is_none_or(|slot| Connection::open(&gate, slot, client, serve).is_err()) {
                    gate.record_limit(Limit::Ingress);
                }
            },
        )?;
    }
    Ok(())
}
