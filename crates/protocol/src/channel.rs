//! Messages over a Unix stream: a little-endian `u32` length, then that much JSON. Descriptors
//! travel with the first byte of their message.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest message, which bounds what a peer can make its reader allocate.
pub const MAX_MESSAGE: usize = 8 << 20;
const MAX_DESCRIPTORS: usize = 32;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// One end of a conversation.
#[derive(Debug)]
pub struct Channel(UnixStream);

/// The bytes that carry `message`.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message)?;
    let length = checked_length(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// How many bytes follow the four of `header`.
pub fn body_length(header: [u8; 4]) -> io::Result<usize> {
    checked_length(u32::from_le_bytes(header) as usize)
}

fn checked_length(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        return Err(io::Error::other(format!(
            "a message of {length} bytes is too long"
        )));
    }
    Ok(length)
}

/// Listens at `path`, however long it is.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    with_short_path(path, UnixListener::bind)
}

/// A socket address holds 108 bytes, and an engine's state directory alone can be longer.
fn with_short_path<T>(path: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let directory = rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    act(Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((Self(one), Self(other)))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        with_short_path(path, UnixStream::connect).map(Self)
    }

    pub fn stream(&self) -> &UnixStream {
        &self.0
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = encode(message)?;
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let bytes = [IoSlice::new(rest)];
            let sent = retry_on_intr(|| sendmsg(self, &bytes, &mut control, SendFlags::NOSIGNAL))?;
            rest = &rest[sent..];
            control.clear();
        }
        Ok(())
    }

    /// The next message, or `None` once the peer has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        Ok(self.receive_with()?.map(|(message, _)| message))
    }

    /// The next message with its descriptors, or `None` once the peer has gone.
    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let bytes = &mut [IoSliceMut::new(&mut header)];
            recvmsg(self, bytes, &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let count = match received {
            Ok(received) if received.bytes > 0 => received.bytes,
            Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        (&self.0).read_exact(&mut header[count..])?;
        let mut body = vec![0; body_length(header)?];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((serde_json::from_slice(&body)?, fds)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        Self(fd.into())
    }
}

impl From<Channel> for UnixStream {
    fn from(channel: Channel) -> Self {
        channel.0
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}
