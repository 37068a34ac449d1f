//! Interfaces, addresses and routes, as `ip` sets them. An interface is named by its index.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::Emitable;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use netlink_packet_route::link::{LinkFlags, LinkHeader};
use netlink_packet_route::route::{
    RouteAttribute, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, IpProtocol};

use crate::netlink::{CREATE, Netlink, frame};

/// The index of `lo`, in every namespace.
pub const LOOPBACK: u32 = 1;
/// The table that is consulted before all others.
pub const LOCAL_TABLE: u8 = libc::RT_TABLE_LOCAL;

pub struct Route {
    pub table: u8,
    /// `None` for the default route.
    pub host: Option<IpAddr>,
    /// `None` if the packets are this machine's own.
    pub gateway: Option<IpAddr>,
    pub interface: u32,
    pub source: IpAddr,
}

impl Netlink {
    /// `ip link set INTERFACE up`
    pub fn raise(&self, interface: u32) -> io::Result<()> {
        let link = LinkHeader {
            index: interface,
            flags: LinkFlags::Up,
            change_mask: LinkFlags::Up,
            ..LinkHeader::default()
        };
        self.request(libc::RTM_NEWLINK, libc::NLM_F_ACK, &link)
    }

    /// `ip address add ADDRESS/PREFIX dev INTERFACE nodad`
    pub fn add_address(&self, interface: u32, address: IpAddr, prefix: u8) -> io::Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family(address);
        message.header.prefix_len = prefix;
        message.header.index = interface;
        if address.is_loopback() {
            message.header.scope = AddressScope::Host;
        }
        if address.is_ipv6() {
            message.header.flags = AddressHeaderFlags::Nodad;
        }
        message.attributes = vec![AddressAttribute::Local(address)];
        self.request(libc::RTM_NEWADDR, CREATE, &message)
    }

    /// `ip rule add ipproto tcp table TABLE`, for the family of the address `like`.
    pub fn give_tcp_a_table(&self, table: u8, like: IpAddr) -> io::Result<()> {
        let mut rule = RuleMessage::default();
        rule.header.family = family(like);
        rule.header.table = table;
        rule.header.action = RuleAction::ToTable;
        rule.attributes = vec![RuleAttribute::IpProtocol(IpProtocol::Tcp)];
        self.request(libc::RTM_NEWRULE, CREATE, &rule)
    }

    /// `ip route add`
    pub fn add_route(&self, route: &Route) -> io::Result<()> {
        let mut message = RouteMessage::default();
        message.header.address_family = family(route.source);
        message.header.table = route.table;
        message.header.protocol = RouteProtocol::Static;
        (message.header.scope, message.header.kind) = match route.gateway {
            Some(_) => (RouteScope::Universe, RouteType::Unicast),
            None => (RouteScope::Host, RouteType::Local),
        };
        let attributes = &mut message.attributes;
        attributes.push(RouteAttribute::Oif(route.interface));
        attributes.push(RouteAttribute::PrefSource(route.source.into()));
        attributes.extend(route.gateway.map(|it| RouteAttribute::Gateway(it.into())));
        if let Some(host) = route.host {
            message.header.destination_prefix_length = if host.is_ipv4() { 32 } else { 128 };
            attributes.push(RouteAttribute::Destination(host.into()));
        }
        self.request(libc::RTM_NEWROUTE, CREATE, &message)
    }

    fn request(&self, kind: u16, flags: i32, message: &impl Emitable) -> io::Result<()> {
        let mut payload = vec![0; message.buffer_len()];
        message.emit(&mut payload);
        self.perform(&[frame(kind, flags, &payload)])
    }
}

fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}
