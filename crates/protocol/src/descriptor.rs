//! Descriptors as fields of a message.
//!
//! The kernel passes descriptors beside a message's bytes, in a plain list. So an [`Fd`] is written as
//! its place in that list. serde gives a field no context, so the list of the message at hand is
//! kept in a thread-local variable.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

thread_local! {
    static OUTGOING: RefCell<Vec<Fd>> = RefCell::default();
    static INCOMING: RefCell<Vec<Option<OwnedFd>>> = RefCell::default();
}

/// A descriptor that travels with the message that holds it. Its clones share the one descriptor.
#[derive(Clone, Debug)]
pub struct Fd(Arc<OwnedFd>);

impl Fd {
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self(Arc::new(fd.into()))
    }

    /// A second descriptor for the file that `fd` has open.
    pub fn duplicate(fd: impl AsFd) -> io::Result<Self> {
        fd.as_fd().try_clone_to_owned().map(Self::new)
    }

    /// As a file, a socket or a channel.
    pub fn take<T: From<OwnedFd>>(self) -> io::Result<T> {
        Arc::try_unwrap(self.0)
            .or_else(|shared| shared.try_clone())
            .map(T::from)
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Serialize for Fd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = OUTGOING.with_borrow_mut(|list| {
            list.push(self.clone());
            list.len() - 1
        });
        place.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let place = usize::deserialize(deserializer)?;
        let fd = INCOMING.with_borrow_mut(|list| list.get_mut(place)?.take());
        fd.map(Self::new)
            .ok_or_else(|| D::Error::custom("a descriptor did not arrive"))
    }
}

/// Runs `serialize`, and also returns the descriptors that it met.
pub(crate) fn collecting<T>(serialize: impl FnOnce() -> T) -> (T, Vec<Fd>) {
    let result = serialize();
    (result, OUTGOING.take())
}

/// Runs `deserialize`, which may take from `arrived`. Those that it leaves are closed.
pub(crate) fn providing<T>(arrived: Vec<OwnedFd>, deserialize: impl FnOnce() -> T) -> T {
    INCOMING.set(arrived.into_iter().map(Some).collect());
    let result = deserialize();
    INCOMING.take();
    result
}
