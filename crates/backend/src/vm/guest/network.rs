//! The guest's network. QEMU makes each connection anew in the inner namespace, so the gate sees it as a native workload's.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use agentrt_linux::netlink::Netlink;
use agentrt_linux::routes::{LOCAL_TABLE, LOOPBACK, Route};
use agentrt_protocol::inside::RESOLVER;

const INTERFACE: &str = "eth0";
/// The routing table that only TCP consults.
const TABLE: u8 = 53;

/// The link between the guest and QEMU. It hides the hosts of its range, so both are ranges that no network routes.
struct Subnet {
    prefix: u8,
    qemu: IpAddr,
    guest: IpAddr,
}

const IPV4: Subnet = Subnet {
    prefix: 27,
    qemu: IpAddr::V4(Ipv4Addr::new(192, 0, 0, 2)),
    guest: IpAddr::V4(Ipv4Addr::new(192, 0, 0, 15)),
};
const IPV6: Subnet = Subnet {
    prefix: 64,
    qemu: IpAddr::V6(Ipv6Addr::new(0xfec0, 0, 0, 0, 0, 0, 0, 2)),
    guest: IpAddr::V6(Ipv6Addr::new(0xfec0, 0, 0, 0, 0, 0, 0, 15)),
};

/// For QEMU's `-netdev user`, which takes the second address of each range for its own.
pub(in crate::vm) fn slirp_options() -> String {
    format!(
        "net=192.0.0.0/{},ipv6-net=fec0::/{}",
        IPV4.prefix, IPV6.prefix
    )
}

pub(super) fn set_up() -> io::Result<()> {
    let set = |name: &str, value| fs::write(format!("/proc/sys/net/{name}"), value);
    set("ipv4/ip_unprivileged_port_start", "0")?;
    // The resolver and the proxy are at a loopback address, which is QEMU's here.
    set(&format!("ipv4/conf/{INTERFACE}/route_localnet"), "1")?;
    // QEMU would advertise a route for every protocol. IPv6 may be off in the kernel.
    let has_ipv6 = set(&format!("ipv6/conf/{INTERFACE}/accept_ra"), "0").is_ok();

    let interface = nix::net::if_::if_nametoindex(INTERFACE)?;
    let routing = Netlink::open(None)?;
    routing.raise(LOOPBACK)?;
    routing.raise(interface)?;
    let to_qemu = |subnet: &Subnet, table, host| Route {
        table,
        host,
        gateway: Some(subnet.qemu),
        interface,
        source: subnet.guest,
    };
    for subnet in [IPV4].iter().chain(has_ipv6.then_some(&IPV6)) {
        routing.add_address(interface, subnet.guest, subnet.prefix)?;
        // As in the inner namespace, other protocols have no route, and so fail at once.
        routing.give_tcp_a_table(TABLE, subnet.guest)?;
        routing.add_route(&to_qemu(subnet, TABLE, None))?;
    }
    routing.add_route(&to_qemu(&IPV4, LOCAL_TABLE, Some(RESOLVER.into())))
}
