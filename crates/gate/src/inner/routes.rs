//! The inner namespace's interface, addresses and routes.

use std::io;
use std::net::IpAddr;

use agentrt_linux::netlink::Netlink;
use agentrt_linux::routes::{LOOPBACK, Route};
use agentrt_protocol::inside::RESOLVER;

/// The routing table that only TCP consults.
const TABLE: u8 = 53;

/// Brings `lo` up, and gives it the resolver's address: under `AI_ADDRCONFIG`, glibc looks up no
/// IPv4 address on a machine whose only one is 127.0.0.1.
pub fn raise_loopback(routing: &Netlink) -> io::Result<()> {
    routing.raise(LOOPBACK)?;
    routing.add_address(LOOPBACK, RESOLVER.into(), 32)
}

/// Other protocols are left with no route, so that UDP and ping to anywhere but loopback fail at once.
pub fn give_tcp_a_table(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    routing.give_tcp_a_table(TABLE, loopback)
}

/// Without the source, a client would take its server's address as its own, and the replies would be captured too.
pub fn make_every_address_local(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    routing.add_route(&Route {
        table: TABLE,
        host: None,
        gateway: None,
        interface: LOOPBACK,
        source: loopback,
    })
}
