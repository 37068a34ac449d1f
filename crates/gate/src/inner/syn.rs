//! The first packet of a captured connection, which the gate holds back until it knows that the server is up.
//!
//! The kernel would otherwise complete the handshake at once, and a client that waits for a database would take
//! it for started. So the listener's filter drops each such SYN, and a raw socket gets a copy. The gate then sends
//! it again with a mark that passes the filter, or answers it with a reset. This guards nothing: a client that
//! sets the mark itself is only accepted sooner.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};

use libc::{
    BPF_ABS, BPF_B, BPF_IND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    SKF_NET_OFF,
};
use socket2::{Domain, Protocol, SockFilter, SockRef, Socket, Type};

/// The mark is this time to live.
const MARK: u8 = 213;
const QUEUE_BYTES: usize = 4 << 20;
/// Where things are in an IPv4 header.
const TTL_AT: usize = 8;
const SOURCE_AT: usize = 12;
const DESTINATION_AT: usize = 16;
/// Where they are in a TCP header.
const SEQUENCE_AT: usize = 4;
const FLAGS_AT: usize = 13;
const CHECKSUM_AT: usize = 16;
const HEADER_BYTES: usize = 20;
const SYN: u32 = 0x02;
const RESET_AND_ACK: u8 = 0x14;

/// Has `listener` drop the SYNs of captured connections, and returns the socket that gets them instead.
pub fn divert(listener: &TcpListener) -> io::Result<Socket> {
    let copies = Socket::new(Domain::IPV4, Type::RAW.nonblocking(), Some(Protocol::TCP))?;
    // A raw socket's packet starts at its IP header, whose length varies. A listener's starts at its TCP header.
    let after_the_ip_header = [
        step(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0),
        step(BPF_LD | BPF_B | BPF_IND, 0, 0, FLAGS_AT as u32),
    ];
    copies.attach_filter(&filter(after_the_ip_header, u32::MAX, 0))?;
    copies.set_recv_buffer_size(QUEUE_BYTES)?;
    let at_the_start = [step(BPF_LD | BPF_B | BPF_ABS, 0, 0, FLAGS_AT as u32)];
    SockRef::from(listener).attach_filter(&filter(at_the_start, 0, u32::MAX))?;
    Ok(copies)
}

/// Keeps `if_held` bytes of an unmarked SYN that is not for loopback, and `otherwise` bytes of any other packet.
fn filter(
    load_flags: impl IntoIterator<Item = SockFilter>,
    if_held: u32,
    otherwise: u32,
) -> Vec<SockFilter> {
    let load_of_ip = |at: usize| {
        step(
            BPF_LD | BPF_B | BPF_ABS,
            0,
            0,
            (SKF_NET_OFF + at as i32) as u32,
        )
    };
    let compare =
        |value, if_equal, if_not| step(BPF_JMP | BPF_JEQ | BPF_K, if_equal, if_not, value);
    let rest = [
        // The two highest flags are for congestion control.
        step(libc::BPF_ALU | libc::BPF_AND | BPF_K, 0, 0, 0x3f),
        compare(SYN, 0, 5),
        load_of_ip(DESTINATION_AT),
        compare(127, 3, 0),
        load_of_ip(TTL_AT),
        compare(MARK.into(), 1, 0),
        step(BPF_RET | BPF_K, 0, 0, if_held),
        step(BPF_RET | BPF_K, 0, 0, otherwise),
    ];
    load_flags.into_iter().chain(rest).collect()
}

fn step(code: u32, if_true: u8, if_false: u8, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, if_true, if_false, operand)
}

pub struct Syn {
    pub client: SocketAddrV4,
    pub server: SocketAddrV4,
    /// From its TCP header on.
    segment: Vec<u8>,
}

impl Syn {
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let segment = packet.get(4 * usize::from(packet.first()? & 0xf)..)?;
        let end = |address_at: usize, port_at: usize| {
            let address: [u8; 4] = *packet.get(address_at..)?.first_chunk()?;
            let port = u16::from_be_bytes(*segment.get(port_at..)?.first_chunk()?);
            Some(SocketAddrV4::new(address.into(), port))
        };
        (segment.len() >= HEADER_BYTES).then_some(())?;
        Some(Self {
            client: end(SOURCE_AT, 0)?,
            server: end(DESTINATION_AT, 2)?,
            segment: segment.into(),
        })
    }

    /// Lets the handshake go on. `raw` is a socket that sends whole IP packets.
    pub fn admit(&self, raw: &Socket) {
        send(raw, self.client, self.server, self.segment.clone());
    }

    /// The client's `connect` fails with `ECONNREFUSED`.
    pub fn refuse(&self, raw: &Socket) {
        let sequence = self.segment[SEQUENCE_AT..]
            .first_chunk()
            .copied()
            .unwrap_or_default();
        let mut reset = [self.server.port(), self.client.port(), 0, 0]
            .map(u16::to_be_bytes)
            .concat();
        reset.extend(u32::from_be_bytes(sequence).wrapping_add(1).to_be_bytes());
        reset.extend([(HEADER_BYTES as u8 / 4) << 4, RESET_AND_ACK]);
        reset.resize(HEADER_BYTES, 0);
        send(raw, self.server, self.client, reset);
    }
}

fn send(raw: &Socket, from: SocketAddrV4, to: SocketAddrV4, mut segment: Vec<u8>) {
    let addresses = [from.ip().octets(), to.ip().octets()].concat();
    // On loopback the kernel leaves a checksum unfinished, so even a copy needs one.
    segment[CHECKSUM_AT..][..2].fill(0);
    let protocol_and_length =
        [libc::IPPROTO_TCP as u16, segment.len() as u16].map(u16::to_be_bytes);
    let sum = checksum(&[&addresses, protocol_and_length.as_flattened(), &segment].concat());
    segment[CHECKSUM_AT..][..2].copy_from_slice(&sum.to_be_bytes());
    // The kernel fills in the length, the id and the checksum of this header.
    let header = [
        0x45,
        0,
        0,
        0,
        0,
        0,
        0,
        0,
        MARK,
        libc::IPPROTO_TCP as u8,
        0,
        0,
    ];
    // Only TCP has a route to other addresses, so the packet takes loopback's. If it is lost, the client tries again.
    let route = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
    let _ = raw.send_to(&[&header[..], &addresses, &segment].concat(), &route.into());
}

/// As in RFC 1071.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes
        .chunks(2)
        .map(|pair| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
    !words.fold(0_u16, |sum, word| {
        let (sum, has_carried) = sum.overflowing_add(word);
        sum + u16::from(has_carried)
    })
}
