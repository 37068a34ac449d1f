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

use super::captured::{self, Expected};
use super::stub;
use super::tunnel::tunnel;
use crate::decide::Refusal;
use crate::http;
use crate::inner::STUB;
use crate::state::{Capacity, Connection, Gate, Limit, Slot};

/// The pause after `accept` fails, as it does when descriptors run out.
const BACK_OFF: Duration = Duration::from_millis(50);

pub fn start(
    gate: &Rc<Gate>,
    listeners: Vec<std::net::TcpListener>,
    capacity: &Rc<Capacity>,
    expected: &Rc<Expected>,
) -> io::Result<()> {
    for listener in listeners {
        let gate = gate.clone();
        each_client(
            listener,
            capacity.clone(),
            expected.clone(),
            move |client, _, slot| {
                let Some(slot) = slot else {
                    turn_away(&gate, &client);
                    return gate.record_limit(Limit::Connections);
                };
                if Connection::open(&gate, slot, client, serve).is_err() {
                    gate.record_limit(Limit::Connections);
                }
            },
        )?;
    }
    Ok(())
}

/// From now on, hands each connection to `take` when its turn has come, with its peer's address. One
/// whose turn did not come has no slot. One that is `expected` has had its turn, and goes to its task.
pub fn each_client(
    listener: std::net::TcpListener,
    capacity: Rc<Capacity>,
    expected: Rc<Expected>,
    take: impl Fn(TcpStream, SocketAddr, Option<Slot>) + 'static,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let take = Rc::new(take);
    spawn_local(async move {
        loop {
            match listener.accept().await {
                Ok((client, peer)) => {
                    let Some(client) = expected.deliver(client, peer) else {
                        continue;
                    };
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
        Ok(address) => Box::pin(captured::serve(&connection, client, address)).await,
        Err(_) => {}
    }
}
