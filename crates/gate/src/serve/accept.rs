//! Taking the workload's connections, and telling which service each one wants.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use agentrt_protocol::inside::PROXY;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::stub;
use super::tunnel::tunnel;
use crate::decide::{Destination, Refusal};
use crate::inner::STUB;
use crate::peeked::Peeked;
use crate::state::{Capacity, Connection, Gate, Limit, Purpose, Slot};
use crate::{http, limits};

/// The pause after `accept` fails, as it does when descriptors run out.
const BACK_OFF: Duration = Duration::from_millis(50);

pub fn start(gate: &Rc<Gate>, listeners: Vec<std::net::TcpListener>) -> io::Result<()> {
    let capacity = Rc::new(Capacity::new(limits::CONNECTIONS));
    for listener in listeners {
        let gate = gate.clone();
        each_client(listener, capacity.clone(), move |client, _, slot| {
            let Some(slot) = slot else {
                turn_away(&gate, &client);
                return gate.record_limit(Limit::Connections);
            };
            if Connection::open(&gate, slot, client, serve).is_err() {
                gate.record_limit(Limit::Connections);
            }
        })?;
    }
    Ok(())
}

/// From now on, hands each connection to `take` when its turn has come, with its peer's address. One
/// whose turn did not come has no slot.
pub fn each_client(
    listener: std::net::TcpListener,
    capacity: Rc<Capacity>,
    take: impl Fn(TcpStream, SocketAddr, Option<Slot>) + 'static,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let take = Rc::new(take);
    spawn_local(async move {
        loop {
            match listener.accept().await {
                Ok((client, peer)) => {
                    let capacity = capacity.clone();
                    let take = take.clone();
                    spawn_local(async move { take(client, peer, capacity.take().await) });
                }
                Err(_) => sleep(BACK_OFF).await,
            }
        }
    });
    Ok(())
}

/// Tells a client of the explicit proxy why, if that can be done without waiting.
fn turn_away(gate: &Gate, client: &TcpStream) {
    if client
        .local_addr()
        .is_ok_and(|address| address == PROXY.into())
    {
        let why = Refusal::Busy("connections").explain(None, &gate.session);
        let answer =
            format!("HTTP/1.1 503 {why}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        // Closing on unread bytes would reset the connection.
        let _ = recv(client, &mut [0; 4096], RecvFlags::DONTWAIT);
        let _ = send(client, answer.as_bytes(), SendFlags::DONTWAIT);
    }
}

async fn serve(connection: Rc<Connection>, client: TcpStream) {
    match client.local_addr() {
        Ok(address) if address == PROXY.into() => {
            if let Some((client, server)) = http::serve_proxy(&connection, client).await {
                tunnel(&connection, client, server).await;
            }
        }
        Ok(address) if address == STUB.into() => stub::serve_stream(&connection.gate, client).await,
        Ok(address) => Box::pin(captured(&connection, client, address)).await,
        Err(_) => {}
    }
}

/// A connection that was meant for `address`.
async fn captured(connection: &Rc<Connection>, client: TcpStream, address: SocketAddr) {
    let destination = Destination {
        host: connection.gate.names.borrow().host_at(address.ip()),
        port: address.port(),
    };
    match connection
        .reach(&destination, Purpose::of_tunnel(&destination))
        .await
    {
        Ok(server) => tunnel(connection, Peeked::from(client), server).await,
        Err(refusal) if destination.port == 80 => {
            http::serve_refusal(connection, client, &destination, &refusal).await;
        }
        Err(_) => connection.reset(),
    }
}
