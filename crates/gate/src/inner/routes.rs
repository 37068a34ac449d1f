//! The inner namespace's interface, addresses and routes.

use std::io;
use std::net::IpAddr;

use agentrt_protocol::inside::RESOLVER;
use netlink_packet_core::Emitable;
use netlink_packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, IpProtocol};

use super::netlink::{CREATE, Netlink, frame};

/// The index of `lo`, in every namespace.
const LOOPBACK: u32 = 1;
/// The routing table that only TCP consults.
const TABLE: u8 = 53;

/// Brings `lo` up, and gives it the resolver's address: under `AI_ADDRCONFIG`, glibc looks up no
/// IPv4 address on a machine whose only one is 127.0.0.1.
pub fn raise_loopback(routing: &Netlink) -> io::Result<()> {
    let link = LinkHeader {
        index: LOOPBACK,
        flags: LinkFlags::Up,
        change_mask: LinkFlags::Up,
        ..LinkHeader::default()
    };
    let mut address = AddressMessage::default();
    address.header.family = AddressFamily::Inet;
    address.header.prefix_len = 32;
    address.header.scope = AddressScope::Host;
    address.header.index = LOOPBACK;
    address.attributes = vec![AddressAttribute::Local(RESOLVER.into())];
    routing.perform(&[
        request(libc::RTM_NEWLINK, libc::NLM_F_ACK, &link),
        request(libc::RTM_NEWADDR, CREATE, &address),
    ])
}

/// `ip rule add ipproto tcp table TABLE`. Other protocols are left with no route, so that UDP and
/// ping to anywhere but loopback fail at once.
pub fn give_tcp_a_table(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    let mut rule = RuleMessage::default();
    rule.header.family = family(loopback);
    rule.header.table = TABLE;
    rule.header.action = RuleAction::ToTable;
    rule.attributes = vec![RuleAttribute::IpProtocol(IpProtocol::Tcp)];
    routing.perform(&[request(libc::RTM_NEWRULE, CREATE, &rule)])
}

/// `ip route add local default dev lo src LOOPBACK table TABLE`. Without the source, a client would
/// take its server's address as its own, and the replies would be captured too.
pub fn make_every_address_local(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    let mut route = RouteMessage::default();
    route.header.address_family = family(loopback);
    route.header.table = TABLE;
    route.header.protocol = RouteProtocol::Static;
    route.header.scope = RouteScope::Host;
    route.header.kind = RouteType::Local;
    route.attributes = vec![
        RouteAttribute::Oif(LOOPBACK),
        RouteAttribute::PrefSource(loopback.into()),
    ];
    routing.perform(&[request(libc::RTM_NEWROUTE, CREATE, &route)])
}

fn request(kind: u16, flags: i32, message: &impl Emitable) -> Vec<u8> {
    let mut payload = vec![0; message.buffer_len()];
    message.emit(&mut payload);
    frame(kind, flags, &payload)
}

fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}
