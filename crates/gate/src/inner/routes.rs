//! The inner namespace's interface, addresses and routes.

use std::io;
use std::net::IpAddr;

use agentrt_protocol::inside::RESOLVER;

use super::netlink::{Attributes, CREATE, Netlink, request};

/// The index of `lo`, in every namespace.
const LOOPBACK: [u8; 4] = 1u32.to_ne_bytes();
/// The routing table that only TCP consults.
const TABLE: u8 = 53;
const FRA_IP_PROTO: u16 = 22;
const FR_ACT_TO_TBL: u8 = 1;

/// Brings `lo` up, and gives it the resolver's address: under `AI_ADDRCONFIG`, glibc looks up no
/// IPv4 address on a machine whose only one is 127.0.0.1.
pub fn raise_loopback(routing: &Netlink) -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    let link = [[0; 4], LOOPBACK, up, up].concat();
    let address = [[libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_HOST], LOOPBACK].concat();
    let local = Attributes::default().bytes(libc::IFA_LOCAL, &RESOLVER.octets());
    routing.perform(&[
        request(
            libc::RTM_NEWLINK,
            libc::NLM_F_ACK,
            &link,
            Attributes::default(),
        ),
        request(libc::RTM_NEWADDR, CREATE, &address, local),
    ])
}

/// `ip rule add ipproto tcp table TABLE`. Other protocols are left with no route, so that UDP and
/// ping to anywhere but loopback fail at once.
pub fn give_tcp_a_table(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    let rule = [
        family(loopback),
        0,
        0,
        0,
        TABLE,
        0,
        0,
        FR_ACT_TO_TBL,
        0,
        0,
        0,
        0,
    ];
    let tcp = Attributes::default().bytes(FRA_IP_PROTO, &[libc::IPPROTO_TCP as u8]);
    routing.perform(&[request(libc::RTM_NEWRULE, CREATE, &rule, tcp)])
}

/// `ip route add local default dev lo src LOOPBACK table TABLE`. Without the source, a client would
/// take its server's address as its own, and the replies would be captured too.
pub fn make_every_address_local(routing: &Netlink, loopback: IpAddr) -> io::Result<()> {
    let kind = [
        TABLE,
        libc::RTPROT_STATIC,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
    ];
    let route = [[family(loopback), 0, 0, 0], kind, [0; 4]].concat();
    let attributes = Attributes::default().bytes(libc::RTA_OIF, &LOOPBACK);
    let attributes = match loopback {
        IpAddr::V4(source) => attributes.bytes(libc::RTA_PREFSRC, &source.octets()),
        IpAddr::V6(source) => attributes.bytes(libc::RTA_PREFSRC, &source.octets()),
    };
    routing.perform(&[request(libc::RTM_NEWROUTE, CREATE, &route, attributes)])
}

fn family(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(_) => libc::AF_INET as u8,
        IpAddr::V6(_) => libc::AF_INET6 as u8,
    }
}
