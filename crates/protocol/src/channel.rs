//! Messages over a Unix stream. Each is a little-endian `u32` length, and then that much JSON:
//! `{"v": VERSION, "message": …}`. Its [descriptors](crate::Fd) travel with its first bytes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use agentrt_linux::fd::{open_path, proc_path};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{descriptor, version1};

/// The version of every message in this crate. Raise it when one changes so that an older peer would
/// misread it. A warden outlives an upgrade, so the next release must then still speak this one to it.
pub const VERSION: u32 = 2;
/// These bound what a peer can make its reader allocate.
const MAX_MESSAGE: usize = 8 << 20;
const MAX_DESCRIPTORS: usize = 16_384;
/// The kernel's `SCM_MAX_FD`.
const DESCRIPTORS_A_CALL: usize = 253;
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(DESCRIPTORS_A_CALL));

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    v: u32,
    message: T,
}

/// One end of a conversation.
#[derive(Debug)]
pub struct Channel {
    stream: UnixStream,
    pub(crate) speaks_version1: bool,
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
    let directory = open_path(parent)?;
    act(proc_path(&directory).join(name))
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((one.into(), other.into()))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        with_short_path(path, UnixStream::connect).map(Self::from)
    }

    /// For a channel whose far end will be given to the peer of `other`.
    pub fn speak_like(&mut self, other: &Self) {
        self.speaks_version1 = other.speaks_version1;
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            stream: self.stream.try_clone()?,
            ..*self
        })
    }

    pub fn stream(&self) -> &UnixStream {
        &self.stream
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut body = Vec::new();
        let (written, descriptors) = descriptor::collecting(|| match self.speaks_version1 {
            true => version1::write(&mut body, message),
            false => serde_json::to_writer(
                &mut body,
                &Envelope {
                    v: VERSION,
                    message,
                },
            ),
        });
        written?;
        self.send_unread(&body, &descriptors)
    }

    /// For one who passes messages on: sends what [`Self::receive_unread`] gave.
    pub fn send_unread(&self, body: &[u8], descriptors: &[impl AsFd]) -> io::Result<()> {
        let length = checked_length(body.len())? as u32;
        let frame = [&length.to_le_bytes(), body].concat();

        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut batches = descriptors.chunks(DESCRIPTORS_A_CALL);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let batch = batches.next().unwrap_or_default();
            // Each batch needs at least a byte to travel with.
            let bytes = if batches.len() > 0 { &rest[..1] } else { rest };
            rest = &rest[self.send_some(bytes, batch)?..];
        }
        Ok(())
    }

    fn send_some(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let bytes = [IoSlice::new(bytes)];
        Ok(retry_on_intr(|| {
            sendmsg(self, &bytes, &mut control, SendFlags::NOSIGNAL)
        })?)
    }

    /// The next message, or `None` once the peer has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let Some((body, descriptors)) = self.receive_unread()? else {
            return Ok(None);
        };
        let count = descriptors.len();
        let message = descriptor::providing(descriptors, || match self.speaks_version1 {
            true => Ok(version1::read(&body, count)?),
            false => open_envelope(&body),
        });
        message.map(Some)
    }

    /// The next message's JSON and descriptors.
    pub fn receive_unread(&self) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let mut descriptors = Vec::new();
        let mut header = [0; 4];
        if !self.fill(&mut header, &mut descriptors)? {
            return Ok(None);
        }
        let mut body = vec![0; checked_length(u32::from_le_bytes(header) as usize)?];
        if !self.fill(&mut body, &mut descriptors)? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Some((body, descriptors)))
    }

    /// Fills `buffer`, and adds the descriptors that come with it. False if the peer has gone.
    fn fill(&self, mut buffer: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<bool> {
        while !buffer.is_empty() {
            let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let receive = || {
                recvmsg(
                    self,
                    &mut [IoSliceMut::new(buffer)],
                    &mut control,
                    RecvFlags::CMSG_CLOEXEC,
                )
            };
            let count = match retry_on_intr(receive) {
                Ok(received) if received.bytes > 0 => received.bytes,
                Ok(_) | Err(Errno::CONNRESET) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(rights) = message {
                    descriptors.extend(rights);
                }
            }
            if descriptors.len() > MAX_DESCRIPTORS {
                return Err(io::Error::other("a message has too many descriptors"));
            }
            buffer = &mut buffer[count..];
        }
        Ok(true)
    }
}

fn open_envelope<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    let error = match serde_json::from_slice(body) {
        Ok(Envelope {
            v: VERSION,
            message,
        }) => return Ok(message),
        Ok(_) => None,
        Err(error) => Some(error),
    };
    match (serde_json::from_slice::<Envelope<IgnoredAny>>(body), error) {
        (Ok(Envelope { v, .. }), _) if v != VERSION => Err(io::Error::other(format!(
            "a message has version {v}, and this process speaks {VERSION}; use the agentrt that started the container"
        ))),
        (_, error) => Err(error.map_or(io::ErrorKind::InvalidData.into(), Into::into)),
    }
}

fn checked_length(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        return Err(io::Error::other(format!(
            "a message of {length} bytes is too long"
        )));
    }
    Ok(length)
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self {
            stream,
            speaks_version1: false,
        }
    }
}

impl From<OwnedFd> for Channel {
    fn from(fd: OwnedFd) -> Self {
        UnixStream::from(fd).into()
    }
}

impl From<Channel> for UnixStream {
    fn from(channel: Channel) -> Self {
        channel.stream
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.stream.into()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use agentrt_linux::child::memory_file;

    use super::*;
    use crate::Fd;

    #[derive(Serialize, Deserialize)]
    struct Parcel {
        absent: Option<Fd>,
        files: Vec<Fd>,
    }

    fn receive_raw<T: DeserializeOwned>(body: &str) -> io::Result<Option<T>> {
        let (near, far) = Channel::pair().unwrap();
        let frame = [&(body.len() as u32).to_le_bytes(), body.as_bytes()].concat();
        near.stream().write_all(&frame).unwrap();
        far.receive()
    }

    #[test]
    fn each_descriptor_arrives_in_its_own_field() {
        let (near, far) = Channel::pair().unwrap();
        let file = |number: usize| Fd::new(memory_file(number.to_string().as_bytes()).unwrap());
        near.send(&Parcel {
            absent: None,
            files: (0..300).map(file).collect(),
        })
        .unwrap();
        drop(near);

        let parcel: Parcel = far.receive().unwrap().unwrap();
        assert!(parcel.absent.is_none());
        assert_eq!(parcel.files.len(), 300);
        for (number, file) in parcel.files.into_iter().enumerate() {
            assert_eq!(
                io::read_to_string(file.take::<File>().unwrap()).unwrap(),
                number.to_string()
            );
        }
        assert!(far.receive::<Parcel>().unwrap().is_none());
    }

    #[test]
    fn another_version_and_a_missing_descriptor_are_named() {
        assert_eq!(receive_raw(r#"{"v": 2, "message": 7}"#).unwrap(), Some(7));
        for body in [r#"{"v": 3, "message": 7}"#, r#"{"v": 3, "message": "new"}"#] {
            assert!(
                receive_raw::<u8>(body)
                    .unwrap_err()
                    .to_string()
                    .contains("version 3")
            );
        }
        let error = receive_raw::<Fd>(r#"{"v": 2, "message": 0}"#).unwrap_err();
        assert!(error.to_string().contains("did not arrive"));
    }
}
