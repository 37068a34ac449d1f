//! Connections that were meant for another address than the gate's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::maybe_done;
use socket2::Socket;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::tunnel::tunnel;
use crate::decide::{Destination, Refusal};
use crate::inner::Syn;
use crate::peeked::Peeked;
use crate::state::{Capacity, Connection, Dialled, Gate, Purpose};
use crate::{http, limits};

/// A client that has not finished its handshake by then has gone.
const HANDSHAKE_TIME: Duration = Duration::from_secs(1);

/// A client's address, and the one that it asked for.
type Ends = (SocketAddr, SocketAddr);

/// The clients whose servers are being dialled before they are accepted, each with the task that waits for it.
#[derive(Default)]
pub struct Expected(RefCell<HashMap<Ends, oneshot::Sender<TcpStream>>>);

impl Expected {
    /// Gives `client` back unless a task waits for it.
    pub fn deliver(&self, client: TcpStream, peer: SocketAddr) -> Option<TcpStream> {
        let mut expected = self.0.borrow_mut();
        if expected.is_empty() {
            return Some(client);
        }
        match client
            .local_addr()
            .ok()
            .and_then(|asked| expected.remove(&(peer, asked)))
        {
            Some(task) => task.send(client).err(),
            None => Some(client),
        }
    }
}

/// An entry of [`Expected`], which goes however its task ends.
struct Expectation {
    among: Rc<Expected>,
    ends: Ends,
    client: oneshot::Receiver<TcpStream>,
}

impl Drop for Expectation {
    fn drop(&mut self) {
        self.among.0.borrow_mut().remove(&self.ends);
    }
}

/// From now on, dials the server for each packet of `syns`. `raw` sends whole IP packets.
pub fn start(
    gate: &Rc<Gate>,
    syns: Socket,
    raw: Rc<Socket>,
    capacity: Rc<Capacity>,
    expected: Rc<Expected>,
) -> io::Result<()> {
    let gate = gate.clone();
    // It is no UDP socket, but it is read as one is.
    let syns = UdpSocket::from_std(syns.into())?;
    spawn_local(async move {
        let mut packet = [0; 2048];
        loop {
            let received = syns.recv(&mut packet).await;
            let Some(syn) = received
                .ok()
                .and_then(|length| Syn::parse(&packet[..length]))
            else {
                continue;
            };
            let ends = (syn.client.into(), syn.server.into());
            if expected.0.borrow().contains_key(&ends) {
                continue;
            }
            // A client that is refused, or must queue, is accepted first, so that it can be told why.
            let destination = destination_at(&gate, ends.1);
            let is_allowed = gate.allowlist.borrow().admit(&destination).is_ok();
            let Some(slot) = is_allowed.then(|| capacity.take_at_once()).flatten() else {
                syn.admit(&raw);
                continue;
            };
            let (task, client) = oneshot::channel();
            expected.0.borrow_mut().insert(ends, task);
            let among = expected.clone();
            let expectation = Expectation {
                among,
                ends,
                client,
            };
            let raw = raw.clone();
            Connection::begin(&gate, slot, async move |connection| {
                dial_first(&connection, &destination, syn, &raw, expectation).await;
            });
        }
    });
    Ok(())
}

async fn dial_first(
    connection: &Rc<Connection>,
    destination: &Destination,
    syn: Syn,
    raw: &Socket,
    mut expectation: Expectation,
) {
    let mut dialling = pin!(maybe_done(
        connection.reach(destination, Purpose::of_tunnel(destination))
    ));
    // A client that has not been accepted cannot be seen to leave, so a slow server is not waited for.
    let _ = timeout(limits::SYN_TIME, &mut dialling).await;
    if let Some(Err(Refusal::Upstream(_))) = dialling.as_mut().output_mut() {
        return syn.refuse(raw);
    }
    syn.admit(raw);
    let Ok(Ok(client)) = timeout(HANDSHAKE_TIME, &mut expectation.client).await else {
        return;
    };
    drop(expectation);
    if connection.attach(&client).is_ok() {
        dialling.as_mut().await;
        if let Some(outcome) = dialling.take_output() {
            pass_on(connection, client, destination, outcome).await;
        }
    }
}

/// For a client that has been accepted already, and meant `address`.
pub async fn serve(connection: &Rc<Connection>, client: TcpStream, address: SocketAddr) {
    let destination = destination_at(&connection.gate, address);
    let outcome = connection
        .reach(&destination, Purpose::of_tunnel(&destination))
        .await;
    pass_on(connection, client, &destination, outcome).await;
}

fn destination_at(gate: &Gate, address: SocketAddr) -> Destination {
    let port = address.port();
    // The client meant `localhost`, and has been accepted, so it will not try that name's other address.
    let by_name = address.ip().is_loopback().then(|| "localhost".parse().ok());
    let by_name = by_name.flatten().map(|host| Destination { host, port });
    by_name
        .filter(|it| gate.allowlist.borrow().admit(it).is_ok())
        .unwrap_or_else(|| Destination {
            host: gate.names.borrow().host_at(address.ip()),
            port,
        })
}

async fn pass_on(
    connection: &Rc<Connection>,
    client: TcpStream,
    destination: &Destination,
    outcome: Result<Dialled, Refusal>,
) {
    match outcome {
        Ok(server) => tunnel(connection, Peeked::from(client), server).await,
        Err(refusal) if destination.port == 80 => {
            http::serve_refusal(connection, client, destination, &refusal).await;
        }
        Err(_) => connection.reset(),
    }
}
