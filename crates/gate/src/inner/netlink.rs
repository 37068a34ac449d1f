//! Just enough netlink to send requests and hear whether they were carried out.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

const HEADER: usize = 16;
/// The flags of a request that makes something, and wants an answer.
pub const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_APPEND | libc::NLM_F_ACK;

/// Attributes, laid out for the wire.
#[derive(Clone, Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), b"\0"].concat())
    }

    /// A number as nftables wants it. Routing wants the machine's own byte order.
    pub fn big_endian(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// One request: its kind and flags, its family's fixed header, and its attributes.
pub fn request(kind: u16, flags: i32, header: &[u8], attributes: Attributes) -> Vec<u8> {
    let length = (HEADER + header.len() + attributes.0.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST) as u16;
    let (length, kind, flags) = (
        length.to_ne_bytes(),
        kind.to_ne_bytes(),
        flags.to_ne_bytes(),
    );
    [&length[..], &kind, &flags, &[0; 8], header, &attributes.0].concat()
}

pub struct Netlink(OwnedFd);

impl Netlink {
    /// `None` is the routing family.
    pub fn open(family: Option<Protocol>) -> io::Result<Self> {
        let (kind, flags) = (SocketType::RAW, SocketFlags::CLOEXEC);
        Ok(Self(socket_with(
            AddressFamily::NETLINK,
            kind,
            flags,
            family,
        )?))
    }

    /// Sends `requests` as one datagram, and returns the first error among the answers.
    pub fn perform(&self, requests: &[Vec<u8>]) -> io::Result<()> {
        send(&self.0, &requests.concat(), SendFlags::empty())?;
        // The kernel does the work inside `send`, so every answer is waiting, one to a datagram.
        let mut outcome = None;
        let mut answer = [0; HEADER + 4];
        while recv(&self.0, &mut answer, RecvFlags::DONTWAIT).is_ok() {
            let [.., a, b, c, d] = answer;
            let errno = -i32::from_ne_bytes([a, b, c, d]);
            outcome = outcome.filter(|&first| first != 0).or(Some(errno));
        }
        match outcome {
            Some(0) => Ok(()),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Err(io::Error::other("the kernel gave no answer")),
        }
    }
}
