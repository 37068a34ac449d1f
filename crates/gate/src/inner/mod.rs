//! Furnishing the inner network namespace: loopback, sysctls, the gate's sockets, and capture.
//!
//! A thread of its own does this, since a rootless gate could not return from that namespace.

mod netlink;
mod nftables;
mod routes;
mod sockets;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;
use std::{fs, io, thread};

use agentrt_protocol::gate::GateConfig;
use agentrt_protocol::inside::{PROXY, RESOLVER};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Protocol, Socket, Type};

use crate::confine::Confinement;
use crate::error::{During, Error, plain};
pub use netlink::Netlink;
pub use sockets::{SocketMaker, listener};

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
    pub no_capture: Option<String>,
    /// Closing this soon after its use waits out an RCU grace period, so it is kept for a while.
    pub netfilter: Option<Netlink>,
    /// For ingress, if any port is listed.
    pub sockets: Option<SocketMaker>,
}

/// The work of [`furnish`], under way.
pub struct Furnishing {
    outcome: mpsc::Receiver<Result<Inside, Error>>,
    thread: thread::JoinHandle<()>,
}

pub fn furnish(namespace: OwnedFd, config: &GateConfig) -> Result<Furnishing, Error> {
    let (sysctls, user) = (config.sysctls.clone(), config.user);
    let ingress = !config.network.ports.is_empty();
    let (report, outcome) = mpsc::channel();
    let work = move || {
        let (maker, orders) = ingress.then(SocketMaker::new).unzip();
        let furnished = (|| {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .during("enter the workload's network namespace")?;
            let mut inside = furnish_here(&sysctls)?;
            if ingress {
                Confinement::new(user)?.apply()?;
                inside.sockets = maker;
            }
            Ok(inside)
        })();
        drop(namespace);
        if let (Ok(()), Some(orders)) = (report.send(furnished), orders) {
            orders.fill();
        }
    };
    let thread = thread::Builder::new()
        .spawn(work)
        .during("start a thread")?;
    Ok(Furnishing { outcome, thread })
}

impl Furnishing {
    /// When this returns, the thread has ended or is confined.
    pub fn wait(self) -> Result<Inside, Error> {
        let outcome = self.outcome.recv().map_err(io::Error::other);
        let inside = outcome.during("furnish the workload's network")??;
        if inside.sockets.is_none() {
            // It has reported, so there is no panic left to hear of.
            let _ = self.thread.join();
        }
        Ok(inside)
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
    Ok(Inside {
        listeners,
        queries: queries.during("listen for lookups")?,
        answers,
        no_capture,
        netfilter,
        sockets: None,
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
