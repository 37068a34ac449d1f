//! Which connections the gate reads. Tenants share the servers at public addresses, and choose among
//! themselves by each request's Host. So there an allowed name alone would lead to any of them.

/// Besides 80 and 443, the ports on which content delivery networks serve all their sites.
const SHARED_PORTS: [u16; 11] = [
    2052, 2053, 2082, 2083, 2086, 2087, 2095, 2096, 8080, 8443, 8880,
];

/// How much of a connection the gate reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    /// Bytes pass unread.
    None,
    /// It reads plain HTTP, and of TLS only the server's name.
    Name,
    /// It opens TLS if the client offers HTTP in it. Any other protocol passes unread.
    IfWeb,
    /// It opens TLS, and takes nothing but HTTP.
    Requests,
}

impl Scrutiny {
    /// A host `is_inspected` if it has rules or a secret. It `is_shared` if its address is public, and
    /// `network.end_to_end` does not name it.
    pub fn of(port: u16, is_inspected: bool, is_shared: bool) -> Self {
        match port {
            _ if is_inspected => Self::Requests,
            443 if is_shared => Self::Requests,
            80 | 443 => Self::Name,
            _ if is_shared && SHARED_PORTS.contains(&port) => Self::Requests,
            _ if is_shared => Self::IfWeb,
            _ => Self::None,
        }
    }
}

/// Whether a client's first bytes are a TLS record that begins a ClientHello.
pub fn starts_tls(bytes: &[u8]) -> bool {
    matches!(bytes, [0x16, 3, _, _, _, 1, ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_shared_or_inspected_hosts_are_opened() {
        let all = |port| {
            [(false, false), (false, true), (true, false)].map(|(a, b)| Scrutiny::of(port, a, b))
        };
        assert_eq!(
            all(443),
            [Scrutiny::Name, Scrutiny::Requests, Scrutiny::Requests]
        );
        assert_eq!(
            all(8443),
            [Scrutiny::None, Scrutiny::Requests, Scrutiny::Requests]
        );
        assert_eq!(
            all(22),
            [Scrutiny::None, Scrutiny::IfWeb, Scrutiny::Requests]
        );
    }
}
