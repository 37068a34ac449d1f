//! What kind of place an address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// From the most open to the most guarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Public,
    /// Someone's internal network.
    Private,
    /// This machine, its link, or its cloud's metadata service.
    Local,
    /// Not one peer's address. Linux takes the unspecified address for loopback.
    Unusable,
}

/// Metadata services outside the link-local ranges: Alibaba's, Azure's, Oracle's, Amazon's, Google's.
const METADATA: [IpAddr; 5] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// The address, and the IPv4 address that a translator or tunnel would turn it into.
pub fn readings(address: IpAddr) -> impl Iterator<Item = IpAddr> + Clone {
    let address = address.to_canonical();
    let join = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    let embedded = match address {
        IpAddr::V4(_) => None,
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
            // NAT64, well known and local; IPv4-compatible and IPv4-translated; 6to4.
            [0x64, 0xff9b, 0 | 1, .., high, low]
            | [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
            | [0x2002, high, low, ..] => Some(join(high, low)),
            // Teredo.
            [0x2001, 0, .., high, low] => Some(join(!high, !low)),
            _ => None,
        },
    };
    [address].into_iter().chain(embedded.map(IpAddr::V4))
}

/// The most guarded class among the address's readings.
pub fn classify(address: IpAddr) -> Class {
    readings(address).map(class).fold(Class::Public, Class::max)
}

fn class(address: IpAddr) -> Class {
    if METADATA.contains(&address) {
        return Class::Local;
    }
    match address {
        IpAddr::V4(address) => match address.octets() {
            [0, ..] | [224..=239, ..] | [255, 255, 255, 255] => Class::Unusable,
            [127, ..] | [169, 254, ..] => Class::Local,
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Class::Private,
            // Protocol assignments, benchmarking and the reserved block: all are used internally.
            [192, 0, 0, _] | [198, 18..=19, ..] | [240..=255, ..] => Class::Private,
            _ => Class::Public,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0] | [0xff00..=0xffff, ..] => Class::Unusable,
            // Amazon keeps the rest of its instance services in fd00:ec2::/32.
            [0, 0, 0, 0, 0, 0, 0, 1] | [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] => Class::Local,
            [0x2000..=0x3fff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => Class::Public,
            _ => Class::Private,
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_edges_of_each_range() {
        let table = [
            (
                Class::Public,
                "9.255.255.255 11.0.0.0 172.15.255.255 172.32.0.0 100.63.255.255",
            ),
            (
                Class::Public,
                "100.128.0.0 169.253.255.255 169.255.0.0 203.0.113.7 2001:db8::1",
            ),
            (Class::Public, "64:ff9b::203.0.113.7 ::ffff:203.0.113.7"),
            (
                Class::Private,
                "10.0.0.0 172.16.0.0 172.31.255.255 192.168.0.1 100.64.0.0",
            ),
            (
                Class::Private,
                "198.19.255.255 240.0.0.1 fc00::1 fdff::1 fec0::1",
            ),
            (Class::Private, "64:ff9b:1::203.0.113.7"),
            (
                Class::Local,
                "127.0.0.1 127.255.255.255 169.254.169.254 169.254.0.0 ::1 fe80::1",
            ),
            (
                Class::Local,
                "febf::1 100.100.100.200 168.63.129.16 fd00:ec2::254 fd00:ec2::23",
            ),
            (
                Class::Local,
                "::ffff:127.0.0.1 64:ff9b::169.254.169.254 2002:7f00:1::",
            ),
            (
                Class::Unusable,
                "0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 :: ff02::1",
            ),
        ];
        for (class, addresses) in table {
            for address in addresses.split(' ') {
                assert_eq!(classify(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    fn interesting() -> impl Strategy<Value = Ipv4Addr> {
        let first = prop::sample::select(vec![0u8, 10, 100, 127, 169, 172, 192, 203, 224]);
        let second = prop::sample::select(vec![0u8, 16, 64, 168, 254]);
        (first, second, any::<[u8; 2]>()).prop_map(|(a, b, [c, d])| Ipv4Addr::new(a, b, c, d))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_ipv6_spelling_is_more_open_than_the_ipv4_address(address in interesting()) {
            let [a, b, c, d] = address.octets();
            let spellings = [
                format!("::ffff:{address}"),
                format!("::ffff:0:{address}"),
                format!("::{address}"),
                format!("64:ff9b::{address}"),
                format!("64:ff9b:1::{address}"),
                format!("2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"),
                format!("2001::{}", !address),
            ];
            for spelling in spellings {
                prop_assert!(classify(spelling.parse()?) >= classify(address.into()), "{spelling}");
            }
        }

        #[test]
        fn nothing_that_std_calls_special_is_public(address in interesting()) {
            let special = address.is_private() || address.is_loopback() || address.is_link_local()
                || address.is_multicast() || address.is_unspecified();
            prop_assert!(!special || classify(address.into()) != Class::Public);
        }
    }
}
