//! Making sockets. A socket stays in the namespace of the thread that made it.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::sync::mpsc;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::limits;

const BACKLOG: i32 = 4096;
/// Probes show that a client which stopped sending has since gone altogether.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
/// The workload's clients are on loopback, where a probe costs next to nothing.
const INNER_KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(1))
    .with_interval(Duration::from_secs(1))
    .with_retries(60);

/// A non-blocking listener, whose connections inherit its options. Only a `transparent` one can be
/// handed connections that were meant for another address.
pub fn listener(address: SocketAddr, transparent: bool) -> io::Result<TcpListener> {
    let socket = stream(Domain::for_address(address))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(!transparent)?;
    socket.set_tcp_keepalive(if transparent {
        &INNER_KEEPALIVE
    } else {
        &KEEPALIVE
    })?;
    if transparent {
        // Loopback has no congestion to control, and a host's default may be BBR, which would pace what is sent.
        socket.set_tcp_congestion(b"reno")?;
    }
    socket.bind(&address.into())?;
    // After the bind, which the option would let succeed even where IPv6 is off.
    match address {
        SocketAddr::V4(_) if transparent => socket.set_ip_transparent_v4(true)?,
        SocketAddr::V6(_) if transparent => socket.set_ip_transparent_v6(true)?,
        _ => {}
    }
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub fn datagrams(address: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_ip_transparent_v4(true)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn stream(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

type Order = (Domain, oneshot::Sender<io::Result<Socket>>);

/// Gets sockets from the thread that stayed in the inner namespace.
pub struct SocketMaker {
    orders: mpsc::Sender<Order>,
    /// Where the gate itself listens for ports of the host. A connection to one would come back to it without end.
    own: Vec<SocketAddr>,
}

/// That thread's end.
pub struct Orders(mpsc::Receiver<Order>);

impl SocketMaker {
    pub(super) fn new(own: Vec<SocketAddr>) -> (Self, Orders) {
        let (orders, receiver) = mpsc::channel();
        (Self { orders, own }, Orders(receiver))
    }

    /// Connects to the first of the inner namespace's `addresses` that listens on `port`.
    pub async fn connect(&self, addresses: &[IpAddr], port: u16) -> Option<TcpStream> {
        for address in addresses
            .iter()
            .map(|&address| SocketAddr::new(address, port))
            .filter(|address| !self.own.contains(address))
        {
            if let Ok(socket) = self.socket_for(address).await
                && let Ok(Ok(server)) = timeout(limits::DIAL_TIME, socket.connect(address)).await
            {
                return Some(server);
            }
        }
        None
    }

    async fn socket_for(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let (sender, made) = oneshot::channel();
        let order = (Domain::for_address(address), sender);
        self.orders.send(order).map_err(io::Error::other)?;
        let socket = made.await.map_err(io::Error::other)??;
        Ok(TcpSocket::from_std_stream(socket.into()))
    }
}

impl Orders {
    pub(super) fn fill(self) {
        for (domain, customer) in self.0 {
            // The connection that asked may have been cut since.
            let _ = customer.send(stream(domain));
        }
    }
}
