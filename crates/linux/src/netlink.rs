//! Just enough netlink to send requests and hear whether they were carried out.

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{Emitable, NetlinkHeader};
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

const HEADER: usize = 16;
/// The flags of a request that makes something, and wants an answer.
pub const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_APPEND | libc::NLM_F_ACK;

/// One request, of this `kind` and with these `flags`.
pub fn frame(kind: u16, flags: i32, payload: &[u8]) -> Vec<u8> {
    let mut header = NetlinkHeader::default();
    header.length = (HEADER + payload.len()) as u32;
    header.message_type = kind;
    header.flags = (flags | libc::NLM_F_REQUEST) as u16;
    let mut bytes = vec![0; HEADER];
    header.emit(&mut bytes);
    bytes.extend(payload);
    bytes
}

pub struct Netlink(OwnedFd);

impl From<Netlink> for OwnedFd {
    fn from(netlink: Netlink) -> Self {
        netlink.0
    }
}

impl Netlink {
    /// `None` is the routing family.
    pub fn open(family: Option<Protocol>) -> io::Result<Self> {
        let kind = SocketType::RAW;
        let flags = SocketFlags::CLOEXEC;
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
