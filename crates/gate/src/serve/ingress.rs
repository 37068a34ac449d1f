//! Connections from outside to the ports that the profile lists.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::rc::Rc;

use agentrt_protocol::Event;
use agentrt_protocol::inside::PROXY;

use super::accept::each_client;
use super::relay;
use crate::decide::own::LOCALHOST;
use crate::error::Error;
use crate::inner::listener;
use crate::limits;
use crate::peeked::Peeked;
use crate::state::{Capacity, Connection, Gate, Limit};

/// Listens on every address that the outer namespace has, or will have.
pub fn bind_ingress(ports: &[u16]) -> Result<Vec<TcpListener>, Error> {
    if ports.contains(&PROXY.port()) {
        return Err(Error::ReservedPort);
    }
    let bind = |&port| {
        listener((Ipv6Addr::UNSPECIFIED, port).into(), false)
            .or_else(|_| listener((Ipv4Addr::UNSPECIFIED, port).into(), false))
            .map_err(|cause| Error::Ingress { port, cause })
    };
    BTreeSet::from_iter(ports).into_iter().map(bind).collect()
}

pub fn start(gate: &Rc<Gate>, listeners: Vec<TcpListener>) -> io::Result<()> {
    let capacity = Rc::new(Capacity::new(limits::INGRESS_CONNECTIONS));
    for listener in listeners {
        let port = listener.local_addr()?.port();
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
