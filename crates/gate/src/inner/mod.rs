//! Furnishing the inner network namespace: loopback, sysctls, the gate's sockets, and capture.
//!
//! A thread of its own does this, since a rootless gate could not return from that namespace. It
//! then stays there, to make the sockets with which the gate reaches the workload's own servers.

mod nftables;
mod routes;
mod sockets;
mod syn;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;
use std::{fs, io, thread};

pub use agentrt_linux::netlink::Netlink;
use agentrt_protocol::inside::{PROXY, RESOLVER};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Protocol, Socket, Type};

use crate::error::{During, Error, plain};
use agentrt_seal::confine::Confinement;
pub use sockets::{SocketMaker, listener};
pub use syn::{Hold, Syn};

const DNS_PORT: u16 = 53;
/// Where the workload sends its lookups.
pub const STUB: SocketAddrV4 = SocketAddrV4::new(RESOLVER, DNS_PORT);

/// What the gate holds in the inner namespace.
pub struct Inside {
    /// The address that a client asked for tells which service it wants, whichever of these took it.
    pub listeners: Vec<TcpListener>,
    pub queries: UdpSocket,
    /// Under capture no socket is bound to port 53, so answers leave through a raw one.
    pub answers: Option<Socket>,
    /// Under capture, it gets the first packet of each IPv4 connection, which then waits for the gate.
    pub syns: Option<Hold>,
    pub no_capture: Option<String>,
    /// Closing this soon after its use waits out an RCU grace period, so it is kept for a while.
    pub netfilter: Option<Netlink>,
}

/// The work of [`furnish`], under way.
pub struct Furnishing {
    confinement: mpsc::Sender<Confinement>,
    outcome: mpsc::Receiver<Result<Inside, Error>>,
    sockets: SocketMaker,
}

/// `of_the_host` are the loopback addresses that lead outside.
pub fn furnish(
    namespace: OwnedFd,
    sysctls: Vec<(String, String)>,
    of_the_host: Vec<SocketAddr>,
) -> Result<Furnishing, Error> {
    let (confinement, its_confinement) = mpsc::channel::<Confinement>();
    let (report, outcome) = mpsc::channel();
    let (sockets, orders) = SocketMaker::new();
    let furnish = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .during("enter the workload's network namespace")?;
        let mut inside = furnish_here(&sysctls)?;
        for address in of_the_host {
            match listener(address, true) {
                // IPv6 may be off.
                Err(_) if address.is_ipv6() => {}
                made => inside
                    .listeners
                    .push(made.during("listen for a port of the host")?),
            }
        }
        let confinement = its_confinement.recv().map_err(io::Error::other);
        confinement.during("confine a thread")?.drop_privileges()?;
        Ok(inside)
    };
    let work = move || {
        if report.send(furnish()).is_ok() {
            orders.fill();
        }
    };
    thread::Builder::new()
        .spawn(work)
        .during("start a thread")?;
    Ok(Furnishing {
        confinement,
        outcome,
        sockets,
    })
}

impl Furnishing {
    /// When this returns, the thread has no privileges, and does nothing but make sockets.
    pub fn finish(self, confinement: Confinement) -> Result<(Inside, SocketMaker), Error> {
        // If the thread has failed already, its report says why.
        let _ = self.confinement.send(confinement);
        let outcome = self.outcome.recv().map_err(io::Error::other);
        Ok((
            outcome.during("furnish the workload's network")??,
            self.sockets,
        ))
    }
}

/// Tries transparent capture on a throw-away namespace, and says why it does not work, if it does
/// not. The caller needs `CAP_SYS_ADMIN` in its user namespace.
pub fn probe_capture() -> Result<(), String> {
    let probe = || {
        unshare(UnshareFlags::NEWNET).during("make a network namespace")?;
        furnish_here(&[]).map(|inside| inside.no_capture)
    };
    match thread::spawn(probe).join() {
        Ok(Ok(None)) => Ok(()),
        Ok(Ok(Some(reason))) => Err(reason),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err("the probe ended early".into()),
    }
}

fn furnish_here(sysctls: &[(String, String)]) -> Result<Inside, Error> {
    let routing = Netlink::open(None).during("open a netlink socket")?;
    routes::raise_loopback(&routing).during("bring up loopback")?;
    // Until the kernel forgets a closed socket, it answers the probes that look for vanished clients.
    set_sysctl("net.ipv4.tcp_fin_timeout", "1")?;
    for (name, value) in sysctls {
        set_sysctl(name, value)?;
    }
    set_sysctl("net.ipv4.ip_unprivileged_port_start", "0")?;

    let listen = |address: SocketAddr| listener(address, true);
    let mut listeners = vec![listen(PROXY.into()).during("listen for the workload")?];
    // IPv6 may be off in the kernel, or by one of the sysctls.
    let ipv6 = listen((Ipv6Addr::LOCALHOST, PROXY.port()).into())
        .ok()
        .filter(|_| routes::give_tcp_a_table(&routing, Ipv6Addr::LOCALHOST.into()).is_ok());

    let (netfilter, answers, no_capture) = match capture(&routing, ipv6.is_some()) {
        Ok((netfilter, answers)) => (Some(netfilter), Some(answers), None),
        Err(reason) => (None, None, Some(reason)),
    };
    let queries = if no_capture.is_none() {
        let ipv6_loopback = ipv6.is_some().then_some(Ipv6Addr::LOCALHOST.into());
        for loopback in [Ipv4Addr::LOCALHOST.into()]
            .into_iter()
            .chain(ipv6_loopback)
        {
            routes::make_every_address_local(&routing, loopback).during("add a route")?;
        }
        listeners.extend(ipv6);
        sockets::datagrams(PROXY)
    } else {
        listeners.push(listen(STUB.into()).during("listen for lookups")?);
        sockets::datagrams(STUB)
    };
    let syns = no_capture.is_none().then(|| Hold::new(&listeners[0]));
    Ok(Inside {
        syns: syns.transpose().during("hold connections back")?,
        listeners,
        queries: queries.during("listen for lookups")?,
        answers,
        no_capture,
        netfilter,
    })
}

/// The parts of capture that a kernel may lack. They do nothing until the routes are added.
fn capture(routing: &Netlink, ipv6: bool) -> Result<(Netlink, Socket), String> {
    let lacking = |what: &'static str| {
        move |error: io::Error| format!("the kernel refused {what}: {}", plain(&error))
    };
    routes::give_tcp_a_table(routing, Ipv4Addr::LOCALHOST.into())
        .map_err(lacking("a routing rule (CONFIG_IP_MULTIPLE_TABLES)"))?;
    // With IPPROTO_RAW it can only send.
    let raw = Some(Protocol::from(libc::IPPROTO_RAW));
    let answers = Socket::new(Domain::IPV4, Type::RAW.nonblocking(), raw)
        .map_err(lacking("a raw socket (CAP_NET_RAW)"))?;
    let netfilter = Netlink::open(Some(rustix::net::netlink::NETFILTER))
        .and_then(|netfilter| nftables::install(&netfilter, ipv6).map(|()| netfilter))
        .map_err(lacking("a tproxy rule (modprobe nft_tproxy)"))?;
    Ok((netfilter, answers))
}

/// `/proc/sys/net` shows the namespace of the thread that opens it.
fn set_sysctl(name: &str, value: &str) -> Result<(), Error> {
    // With every dot turned into a slash, no `..` is left to lead out of that directory.
    let path = name.replace('.', "/");
    let written = match path.strip_prefix("net/") {
        Some(path) => fs::write(format!("/proc/sys/net/{path}"), value),
        None => Err(io::Error::other("it is not a network setting")),
    };
    match written {
        // It names an interface that only the outer namespace has.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written.map_err(|cause| Error::Sysctl {
            name: name.into(),
            cause,
        }),
    }
}
