//! The rules that hand the workload's traffic to the gate. In `nft`'s words:
//!
//! ```text
//! table inet agentrt {
//!     chain capture {
//!         type filter hook prerouting priority mangle
//!         ip daddr != 127.0.0.0/8 meta l4proto tcp tproxy ip to 127.0.0.53:65053
//!         ip daddr 127.0.0.53 tcp dport 53 tproxy ip to 127.0.0.53:65053
//!         ip daddr 127.0.0.53 udp dport 53 tproxy ip to 127.0.0.53:65053
//!         ip6 daddr != ::1 meta l4proto tcp tproxy ip6 to [::1]:65053
//!     }
//! }
//! ```
//!
//! The DNS stub is reached this way too, which leaves port 53 free for the workload. Attribute
//! numbers are those of `linux/netfilter/nf_tables.h`. The messages are laid out here because the
//! crates for nftables either link libnftnl or run `nft`, and the binary must need neither.

use std::io;
use std::net::Ipv6Addr;

use agentrt_protocol::inside::{PROXY, RESOLVER};
use libc::{NFPROTO_IPV4, NFPROTO_IPV6, NFT_CMP_EQ, NFT_CMP_NEQ, NFT_REG_1, NFT_REG_2};

use super::DNS_PORT;
use agentrt_linux::netlink::{CREATE, Netlink, frame};

const TABLE: &str = "agentrt";
const CHAIN: &str = "capture";
/// Where the destination lies in an IPv4 header, in an IPv6 header, and in a TCP or UDP header.
const IPV4_DESTINATION: i32 = 16;
const IPV6_DESTINATION: i32 = 24;
const PORT_DESTINATION: i32 = 2;

/// Installs all of the rules, or none.
pub fn install(netfilter: &Netlink, ipv6: bool) -> io::Result<()> {
    let proxy = PROXY.ip().octets();
    let loopback = Ipv6Addr::LOCALHOST.octets();
    let lookups = |transport| {
        Rule::on(NFPROTO_IPV4, transport)
            .address(IPV4_DESTINATION, NFT_CMP_EQ, &RESOLVER.octets())
            .port(DNS_PORT)
            .hand_to(NFPROTO_IPV4, &proxy)
    };
    let mut batch = vec![
        boundary(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, Attributes::default().text(1, TABLE)),
        chain(),
        Rule::on(NFPROTO_IPV4, libc::IPPROTO_TCP)
            .address(IPV4_DESTINATION, NFT_CMP_NEQ, &[127])
            .hand_to(NFPROTO_IPV4, &proxy),
        lookups(libc::IPPROTO_TCP),
        lookups(libc::IPPROTO_UDP),
    ];
    if ipv6 {
        batch.push(
            Rule::on(NFPROTO_IPV6, libc::IPPROTO_TCP)
                .address(IPV6_DESTINATION, NFT_CMP_NEQ, &loopback)
                .hand_to(NFPROTO_IPV6, &loopback),
        );
    }
    batch.push(boundary(libc::NFNL_MSG_BATCH_END));
    netfilter.perform(&batch)
}

fn boundary(kind: i32) -> Vec<u8> {
    let header = libc::NFNL_SUBSYS_NFTABLES.to_be_bytes();
    frame(kind as u16, 0, &header)
}

fn create(kind: i32, attributes: Attributes) -> Vec<u8> {
    let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16;
    let header = [libc::NFPROTO_INET as u8, 0, 0, 0];
    frame(kind, CREATE, &[&header[..], &attributes.0].concat())
}

fn chain() -> Vec<u8> {
    let hook = Attributes::default()
        .big_endian(1, libc::NF_INET_PRE_ROUTING) // NFTA_HOOK_HOOKNUM
        .big_endian(2, libc::NF_IP_PRI_MANGLE); // NFTA_HOOK_PRIORITY
    let chain = Attributes::default()
        .text(1, TABLE) // NFTA_CHAIN_TABLE
        .text(3, CHAIN) // NFTA_CHAIN_NAME
        .nested(4, hook) // NFTA_CHAIN_HOOK
        .text(7, "filter"); // NFTA_CHAIN_TYPE
    create(libc::NFT_MSG_NEWCHAIN, chain)
}

/// A list of expressions. Each test loads register 1, and compares it.
struct Rule(Attributes);

impl Rule {
    fn on(family: i32, transport: i32) -> Self {
        Self(Attributes::default())
            .meta(libc::NFT_META_NFPROTO, family)
            .meta(libc::NFT_META_L4PROTO, transport)
    }

    fn address(self, offset: i32, operator: i32, prefix: &[u8]) -> Self {
        self.payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, prefix.len())
            .compare(operator, prefix)
    }

    fn port(self, port: u16) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, PORT_DESTINATION, 2)
            .compare(NFT_CMP_EQ, &port.to_be_bytes())
    }

    fn hand_to(self, family: i32, address: &[u8]) -> Vec<u8> {
        let tproxy = Attributes::default()
            .big_endian(1, family) // NFTA_TPROXY_FAMILY
            .big_endian(2, NFT_REG_1) // NFTA_TPROXY_REG_ADDR
            .big_endian(3, NFT_REG_2); // NFTA_TPROXY_REG_PORT
        let expressions = self
            .immediate(NFT_REG_1, address)
            .immediate(NFT_REG_2, &PROXY.port().to_be_bytes())
            .then("tproxy", tproxy);
        let rule = Attributes::default()
            .text(1, TABLE) // NFTA_RULE_TABLE
            .text(2, CHAIN) // NFTA_RULE_CHAIN
            .nested(4, expressions.0); // NFTA_RULE_EXPRESSIONS
        create(libc::NFT_MSG_NEWRULE, rule)
    }

    fn meta(self, key: i32, value: i32) -> Self {
        let load = Attributes::default()
            .big_endian(1, NFT_REG_1) // NFTA_META_DREG
            .big_endian(2, key); // NFTA_META_KEY
        self.then("meta", load).compare(NFT_CMP_EQ, &[value as u8])
    }

    fn payload(self, base: i32, offset: i32, length: usize) -> Self {
        let load = Attributes::default()
            .big_endian(1, NFT_REG_1) // NFTA_PAYLOAD_DREG
            .big_endian(2, base) // NFTA_PAYLOAD_BASE
            .big_endian(3, offset) // NFTA_PAYLOAD_OFFSET
            .big_endian(4, length as i32); // NFTA_PAYLOAD_LEN
        self.then("payload", load)
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        let compare = Attributes::default()
            .big_endian(1, NFT_REG_1) // NFTA_CMP_SREG
            .big_endian(2, operator) // NFTA_CMP_OP
            .nested(3, data(value)); // NFTA_CMP_DATA
        self.then("cmp", compare)
    }

    fn immediate(self, register: i32, value: &[u8]) -> Self {
        let load = Attributes::default()
            .big_endian(1, register) // NFTA_IMMEDIATE_DREG
            .nested(2, data(value)); // NFTA_IMMEDIATE_DATA
        self.then("immediate", load)
    }

    fn then(self, name: &str, arguments: Attributes) -> Self {
        let expression = Attributes::default()
            .text(1, name) // NFTA_EXPR_NAME
            .nested(2, arguments); // NFTA_EXPR_DATA
        Self(self.0.nested(1, expression)) // NFTA_LIST_ELEM
    }
}

fn data(value: &[u8]) -> Attributes {
    Attributes::default().bytes(1, value) // NFTA_DATA_VALUE
}

/// Attributes, laid out for the wire.
#[derive(Clone, Default)]
struct Attributes(Vec<u8>);

impl Attributes {
    fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    fn big_endian(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}
