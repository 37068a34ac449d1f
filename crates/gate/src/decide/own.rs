//! The workload's own servers. Some clients, such as BusyBox's wget, ignore `NO_PROXY` and ask the
//! proxy for `localhost`. Leading them back inside grants nothing that they lacked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use agentrt_policy::Host;
use agentrt_protocol::inside::PROXY;

use super::{Allowlist, Destination, Refusal};

pub const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
/// Where a server may be: on either loopback address, or on that of the container's host name.
pub const LOCALHOST: [IpAddr; 3] = [
    LOOPBACK[0],
    LOOPBACK[1],
    IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1)),
];

/// The addresses in the inner namespace that `destination` means, if it means any. A rule that
/// names it gives it the outer namespace's meaning. The gate never leads to itself.
pub fn addresses(
    destination: &Destination,
    hostname: &str,
    allowlist: &Allowlist,
) -> Option<Vec<IpAddr>> {
    let addresses = match &destination.host {
        _ if destination.port == PROXY.port() => return None,
        Host::Name(name) if name.as_str() == "localhost" => LOCALHOST.into(),
        Host::Name(name) if name.as_str().eq_ignore_ascii_case(hostname) => LOCALHOST.into(),
        Host::Address(address) if address.is_unspecified() => LOCALHOST.into(),
        Host::Address(address) if address.is_loopback() && address != PROXY.ip() => vec![*address],
        _ => return None,
    };
    matches!(allowlist.admit(destination), Err(Refusal::NotAllowed)).then_some(addresses)
}

#[cfg(test)]
mod tests {
    use agentrt_policy::Network;

    use super::*;

    #[test]
    fn only_loopback_that_no_rule_names_leads_inside() {
        let allowlist = Allowlist::new(Network {
            allow: vec!["localhost:5432".parse().unwrap()],
            ..Network::default()
        });
        let inside = |host: &str, port| {
            let host = host.parse().unwrap();
            addresses(&Destination { host, port }, "Box", &allowlist).is_some()
        };
        for host in [
            "localhost",
            "box",
            "127.0.0.1",
            "127.0.1.1",
            "[::1]",
            "0.0.0.0",
        ] {
            assert!(inside(host, 80) && !inside(host, PROXY.port()), "{host}");
        }
        for (host, port) in [
            ("localhost", 5432),
            ("127.0.0.53", 53),
            ("10.0.0.1", 80),
            ("localhost.test", 80),
        ] {
            assert!(!inside(host, port), "{host}");
        }
    }
}
