//! Furnishing the inner network namespace: loopback, sysctls, the gate's sockets, and capture.
//!
//! Whatever is done there takes a thread of its own, since a rootless process could not return from that namespace.

mod nftables;
mod resident;
mod routes;
mod sockets;
mod syn;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::{fs, io};

pub use agentrt_linux::netlink::Netlink;
use agentrt_protocol::Fd;
use agentrt_protocol::gate::{CaptureSockets, InnerSockets};
use agentrt_protocol::inside::{PROXY, RESOLVER};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::{Domain, Protocol, Socket, Type};

use crate::error::{During, Error, plain};
pub use resident::Resident;
pub use sockets::{SocketMaker, listener};
pub use syn::Syn;

const DNS_PORT: u16 = 53;
/// Where the workload sends its lookups.
pub const STUB: SocketAddrV4 = SocketAddrV4::new(RESOLVER, DNS_PORT);

pub struct Furnished {
    pub sockets: InnerSockets,
    /// Why transparent capture is off, if it is.
    pub no_capture: Option<String>,
}

/// Furnishes `namespace`, which is fresh and empty.
pub fn furnish(namespace: &Fd, sysctls: &[(String, String)]) -> Result<Furnished, Error> {
    on_a_thread(|| {
        enter(namespace.as_fd())?;
        furnish_here(sysctls)
    })
}

/// Tries transparent capture on a throw-away namespace, and says why it does not work, if it does
/// not. The caller needs `CAP_SYS_ADMIN` in its user namespace.
pub fn probe_capture() -> Result<(), String> {
    let probe = || {
        unshare(UnshareFlags::NEWNET).during("make a network namespace")?;
        furnish_here(&[]).map(|furnished| furnished.no_capture)
    };
    match on_a_thread(probe) {
        Ok(None) => Ok(()),
        Ok(Some(reason)) => Err(reason),
        Err(error) => Err(error.to_string()),
    }
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    agentrt_linux::thread::apart(work).during("start a thread")?
}

fn enter(namespace: BorrowedFd<'_>) -> Result<(), Error> {
    move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))
        .during("enter the workload's network namespace")
}

fn furnish_here(sysctls: &[(String, String)]) -> Result<Furnished, Error> {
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

    let (netfilter, raw) = match capture(&routing, ipv6.is_some()) {
        Ok(parts) => parts,
        Err(reason) => {
            listeners.push(listen(STUB.into()).during("listen for lookups")?);
            let sockets = InnerSockets {
                listeners: listeners.into_iter().map(Fd::new).collect(),
                queries: Fd::new(sockets::datagrams(STUB).during("listen for lookups")?),
                capture: None,
            };
            return Ok(Furnished {
                sockets,
                no_capture: Some(reason),
            });
        }
    };
    let ipv6_loopback = ipv6.is_some().then_some(Ipv6Addr::LOCALHOST.into());
    for loopback in [Ipv4Addr::LOCALHOST.into()]
        .into_iter()
        .chain(ipv6_loopback)
    {
        routes::make_every_address_local(&routing, loopback).during("add a route")?;
    }
    listeners.extend(ipv6);
    let syns = syn::divert(&listeners[0]).during("hold connections back")?;
    let sockets = InnerSockets {
        listeners: listeners.into_iter().map(Fd::new).collect(),
        queries: Fd::new(sockets::datagrams(PROXY).during("listen for lookups")?),
        capture: Some(CaptureSockets {
            syns: Fd::new(syns),
            raw: Fd::new(raw),
            netfilter: Fd::new(netfilter),
        }),
    };
    Ok(Furnished {
        sockets,
        no_capture: None,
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
