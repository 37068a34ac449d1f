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
    /// It opens TLS, and checks HTTP, in TLS or not. Any other protocol passes unread.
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

/// What a connection carries, as far as its first bytes tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http1,
    Http2,
    /// Nothing that a web server would answer.
    Other,
}

impl Protocol {
    /// `None` while more bytes could change the answer. The client may split them as it likes, and
    /// whatever a lenient server could take for TLS or for a request must count as that.
    pub fn of_client(bytes: &[u8]) -> Option<Self> {
        match bytes {
            // Any record of TLS, since a server may pass over empty ones, or a hello in SSL 2's form.
            [0x14..=0x17, 3, 0..=4, ..] | [0x80..=0xc0, _, 1, 3, ..] => Some(Self::Tls),
            [0x14..=0x17] | [0x14..=0x17, 3] => None,
            [0x80..=0xc0] | [0x80..=0xc0, _] | [0x80..=0xc0, _, 1] => None,
            _ => Self::of_first_line(bytes.trim_ascii_start()),
        }
    }

    /// For a server that speaks first. Of web servers, only those of HTTP/2 do, with their settings.
    pub fn of_server(bytes: &[u8]) -> Self {
        match bytes {
            [0, 0, _, 4, 0, 0, 0, 0, 0, ..] => Self::Http2,
            _ => Self::Other,
        }
    }

    fn of_first_line(bytes: &[u8]) -> Option<Self> {
        let end = memchr::memchr2(b'\n', 0, bytes);
        let line = bytes[..end.unwrap_or(bytes.len())].to_ascii_uppercase();
        let method = line
            .split(u8::is_ascii_whitespace)
            .next()
            .unwrap_or_default();
        let has = |text: &[u8]| memchr::memmem::find(&line, text).is_some();
        if !method.is_empty() && hyper::Method::from_bytes(method).is_err() {
            Some(Self::Other)
        } else if line.starts_with(b"PRI * HTTP/") {
            Some(Self::Http2)
        } else if has(b"HTTP/") || method == b"GET" && has(b"://") {
            // HTTP/0.9 has no version and no Host, but can name a site in its URL.
            Some(Self::Http1)
        } else {
            end.map(|_| Self::Other)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_to_split_a_beginning_changes_what_it_is_taken_for() {
        let beginnings: [(&[u8], Protocol); 14] = [
            (b"GET / HTTP/1.1\r\n", Protocol::Http1),
            (b"\r\n\r\nm-search\t*  http/1.1\n", Protocol::Http1),
            (b"GET http://other.test/\r\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n", Protocol::Http2),
            (b"\x16\x03\x01\x02\x00\x01", Protocol::Tls),
            (b"\x15\x03\x03\x00\x02\x01", Protocol::Tls),
            (b"\x80\x2e\x01\x03\x01", Protocol::Tls),
            (b"SSH-2.0-OpenSSH_9.2\r\n", Protocol::Other),
            (b"*1\r\n$4\r\nPING\r\n", Protocol::Other),
            (b"AMQP\0\0\x09\x01", Protocol::Other),
            (b"\0\0\0\x08\x04\xd2\x16\x2f", Protocol::Other),
            (b"A \0\0", Protocol::Other),
            (b"<stream:stream to='x'>", Protocol::Other),
            (b"DESCRIBE rtsp://x/ RTSP/1.0\r\n", Protocol::Other),
        ];
        for (bytes, protocol) in beginnings {
            let first_answer = (0..=bytes.len()).find_map(|end| Protocol::of_client(&bytes[..end]));
            assert_eq!(first_answer, Some(protocol), "{}", bytes.escape_ascii());
            assert_eq!(Protocol::of_client(bytes), Some(protocol));
        }
    }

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
