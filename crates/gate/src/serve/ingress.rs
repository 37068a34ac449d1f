//! Connections from outside to the ports that the profile lists.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::rc::Rc;

use agentrt_protocol::Event;
use agentrt_protocol::inside::PROXY;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::accept::each_client;
use super::{Connection, Gate, Limit, Peeked, relay};
use crate::error::Error;
use crate::inner::{SocketMaker, listener};
use crate::limits;

/// Where the workload's server may be: on localhost, or on the address of its host name.
const SERVERS: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
    IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1)),
];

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

pub fn start(gate: &Rc<Gate>, listeners: Vec<TcpListener>, sockets: SocketMaker) -> io::Result<()> {
    let (count, sockets) = (Rc::new(Cell::new(0)), Rc::new(sockets));
    for listener in listeners {
        let port = listener.local_addr()?.port();
        let (gate, count, sockets) = (gate.clone(), count.clone(), sockets.clone());
        each_client(listener, move |client, peer| {
            let sockets = sockets.clone();
            let serve = async move |connection: Rc<Connection>, client| {
                let peer = peer.ip().to_canonical();
                connection.gate.record(Event::Ingress { port, peer });
                match timeout(limits::DIAL_TIME, find_server(&sockets, port)).await {
                    Ok(Some(server)) => {
                        relay::both_ways(&connection, Peeked::from(client), server.into()).await;
                    }
                    _ => connection.reset(),
                }
            };
            if count.get() >= limits::INGRESS_CONNECTIONS
                || Connection::open(&gate, &count, client, serve).is_err()
            {
                gate.record_limit(Limit::Ingress);
            }
        })?;
    }
    Ok(())
}

async fn find_server(sockets: &SocketMaker, port: u16) -> Option<TcpStream> {
    for address in SERVERS.map(|address| SocketAddr::new(address, port)) {
        if let Ok(socket) = sockets.socket_for(address).await
            && let Ok(server) = socket.connect(address).await
        {
            return Some(server);
        }
    }
    None
}
