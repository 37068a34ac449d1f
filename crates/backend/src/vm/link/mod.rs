//! Messages and many flows of bytes over one serial port. Both sides run this, and neither trusts the other.
//!
//! A frame is a kind, a flow and a number, and then as many bytes if it is a message or data. A flow runs one way. Its
//! sender may have [`WINDOW`] bytes on their way, and hears when the receiver has passed some on. So a flow that nobody
//! reads holds up no other, and a peer cannot make us keep more than that.
//!
//! The thread that [listens](Link::listen) must never wait to write. If both did, neither would be read.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use agentrt_linux::fd;
use agentrt_linux::relay::write_patiently;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::monitor::lock;
use crate::stand_in::attendant::readable;

pub(super) type FlowId = u32;

const WINDOW: usize = 128 << 10;
/// As much as the guest's driver sends at once.
const PIECE: usize = (32 << 10) - HEADER;
/// The longest is a set of all ports.
const LONGEST_MESSAGE: usize = 512 << 10;
const HEADER: usize = 9;

const MESSAGE: u8 = 0;
const DATA: u8 = 1;
/// From a sender: there will be no more data.
const END: u8 = 2;
/// From a receiver: it has passed on so many bytes.
const CREDIT: u8 = 3;
/// From a receiver: it wants no more.
const STOP: u8 = 4;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Host = 0,
    Guest = 1,
}

pub(super) struct Link {
    port: File,
    /// Held while a frame is written.
    writing: Mutex<()>,
    /// The host's are even, and the guest's odd.
    next_id: AtomicU32,
    flows: Mutex<Flows>,
}

#[derive(Default)]
struct Flows {
    incoming: HashMap<FlowId, Arc<Watched<Inbox>>>,
    outgoing: HashMap<FlowId, Arc<Outgoing>>,
    is_closed: bool,
}

#[derive(Default)]
struct Watched<T> {
    state: Mutex<T>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    bytes: Vec<u8>,
    /// How many have arrived, and have not been credited.
    owed: usize,
    has_ended: bool,
}

struct Outgoing {
    /// How many bytes have not been credited. `None` once no more are wanted.
    unconfirmed: Watched<Option<usize>>,
    /// An eventfd, which turns readable then.
    stopped: OwnedFd,
}

impl<T> Watched<T> {
    fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn once<R>(&self, holds: impl Fn(&T) -> bool, then: impl FnOnce(&mut T) -> R) -> R {
        let state = self.changed.wait_while(lock(&self.state), |it| !holds(it));
        then(&mut state.unwrap_or_else(PoisonError::into_inner))
    }
}

impl Outgoing {
    fn stop(&self) {
        self.unconfirmed.change(|it| *it = None);
        // Only a counter that is full fails this, and that is readable too.
        let _ = rustix::io::write(&self.stopped, &1_u64.to_ne_bytes());
    }
}

pub(super) fn violation(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Runs `work` on a thread with a small stack, as a link has two for each connection.
pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().stack_size(256 << 10);
    builder.spawn(work).map(drop)
}

impl Link {
    pub fn new(port: impl Into<OwnedFd>, side: Side) -> Arc<Self> {
        Arc::new(Self {
            port: port.into().into(),
            writing: Mutex::default(),
            next_id: AtomicU32::new(side as u32),
            flows: Mutex::default(),
        })
    }

    pub fn new_id(&self) -> FlowId {
        self.next_id.fetch_add(2, Ordering::Relaxed)
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        self.write(MESSAGE, 0, json.len(), &json)
    }

    fn write(&self, kind: u8, flow: FlowId, number: usize, bytes: &[u8]) -> io::Result<()> {
        let number = (number as u32).to_le_bytes();
        let frame = [&[kind][..], &flow.to_le_bytes(), &number, bytes].concat();
        let _writing = lock(&self.writing);
        write_patiently(self.port.as_fd(), &frame)
    }

    /// Data for a flow that has no receiver is dropped, so make this before the peer learns of it.
    pub fn receiver(self: &Arc<Self>, id: FlowId) -> io::Result<Receiver> {
        let mut flows = lock(&self.flows);
        if flows.incoming.contains_key(&id) {
            return Err(violation("a flow is opened twice"));
        }
        let inbox = Arc::<Watched<Inbox>>::default();
        inbox.change(|it| it.has_ended = flows.is_closed);
        flows.incoming.insert(id, inbox.clone());
        let link = self.clone();
        Ok(Receiver { link, id, inbox })
    }

    pub fn sender(self: &Arc<Self>, id: FlowId) -> io::Result<Sender> {
        let mut flows = lock(&self.flows);
        if flows.outgoing.contains_key(&id) {
            return Err(violation("a flow is opened twice"));
        }
        let flow = Arc::new(Outgoing {
            unconfirmed: Watched::default(),
            stopped: eventfd(0, EventfdFlags::CLOEXEC)?,
        });
        match flows.is_closed {
            true => flow.stop(),
            false => flow.unconfirmed.change(|it| *it = Some(0)),
        }
        flows.outgoing.insert(id, flow.clone());
        let link = self.clone();
        Ok(Sender { link, id, flow })
    }

    pub fn duplex(self: &Arc<Self>, id: FlowId) -> io::Result<Duplex> {
        Ok(Duplex(self.sender(id)?, self.receiver(id)?))
    }

    /// Gives each message to `handle`, until the peer hangs up or breaks the rules.
    pub fn listen<M: DeserializeOwned>(
        &self,
        mut handle: impl FnMut(M) -> io::Result<()>,
    ) -> io::Error {
        let mut port = BufReader::with_capacity(64 << 10, &self.port);
        loop {
            if let Err(error) = self.take_frame(&mut port, &mut handle) {
                return error;
            }
        }
    }

    /// Ends every flow, those that are opened later too.
    pub fn close(&self) {
        let mut flows = lock(&self.flows);
        flows.is_closed = true;
        for inbox in flows.incoming.values() {
            inbox.change(|it| it.has_ended = true);
        }
        flows.outgoing.values().for_each(|flow| flow.stop());
    }

    fn take_frame<M: DeserializeOwned>(
        &self,
        port: &mut impl Read,
        handle: &mut impl FnMut(M) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut header = [0; HEADER];
        port.read_exact(&mut header)?;
        let [kind, a, b, c, d, number @ ..] = header;
        let id = u32::from_le_bytes([a, b, c, d]);
        let number = u32::from_le_bytes(number) as usize;
        let mut body = |longest: usize| {
            if number > longest {
                return Err(violation("a frame is too long"));
            }
            let mut bytes = vec![0; number];
            port.read_exact(&mut bytes).map(|()| bytes)
        };
        // A flow that is not known has just been closed on this side.
        let inbox = || lock(&self.flows).incoming.get(&id).cloned();
        let outgoing = || lock(&self.flows).outgoing.get(&id).cloned();
        match kind {
            MESSAGE => {
                let message = serde_json::from_slice(&body(LONGEST_MESSAGE)?);
                // serde's own words would quote the peer.
                handle(message.map_err(|_| violation("a message makes no sense"))?)
            }
            DATA => {
                let bytes = body(PIECE)?;
                inbox().map_or(Ok(()), |inbox| inbox.change(|it| it.add(&bytes)))
            }
            END => {
                inbox().inspect(|inbox| inbox.change(|it| it.has_ended = true));
                Ok(())
            }
            CREDIT => outgoing().map_or(Ok(()), |flow| {
                flow.unconfirmed.change(|it| confirm(it, number))
            }),
            STOP => {
                outgoing().inspect(|flow| flow.stop());
                Ok(())
            }
            _ => Err(violation("a frame is of no known kind")),
        }
    }
}

impl Inbox {
    fn add(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.owed += bytes.len();
        if self.owed > WINDOW {
            return Err(violation("a flow has more data than it has credit"));
        }
        self.bytes.extend(bytes);
        Ok(())
    }
}

fn confirm(unconfirmed: &mut Option<usize>, count: usize) -> io::Result<()> {
    if let Some(unconfirmed) = unconfirmed {
        let rest = unconfirmed.checked_sub(count);
        *unconfirmed =
            rest.ok_or_else(|| violation("a flow has credit for data that it never had"))?;
    }
    Ok(())
}

/// Dropping it tells the sender to stop.
pub(super) struct Receiver {
    link: Arc<Link>,
    id: FlowId,
    inbox: Arc<Watched<Inbox>>,
}

impl Receiver {
    /// Until the flow ends, or `sink` takes no more.
    pub fn pour_into(self, sink: impl AsFd) {
        loop {
            let has_news = |it: &Inbox| it.has_ended || !it.bytes.is_empty();
            let bytes = self
                .inbox
                .once(has_news, |it| std::mem::take(&mut it.bytes));
            if bytes.is_empty() || write_patiently(sink.as_fd(), &bytes).is_err() {
                return;
            }
            self.inbox.change(|it| it.owed -= bytes.len());
            // The listener learns of a link that has failed, and ends the flow.
            let _ = self.link.write(CREDIT, self.id, bytes.len(), &[]);
        }
    }

    /// As [`Self::pour_into`], on a thread of its own.
    pub fn lead_to(self, sink: impl AsFd + Send + 'static) -> io::Result<()> {
        spawn(move || self.pour_into(sink))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        lock(&self.link.flows).incoming.remove(&self.id);
        if !lock(&self.inbox.state).has_ended {
            // A link that has failed has no sender left.
            let _ = self.link.write(STOP, self.id, 0, &[]);
        }
    }
}

/// Dropping it ends the flow.
pub(super) struct Sender {
    link: Arc<Link>,
    id: FlowId,
    flow: Arc<Outgoing>,
}

impl Sender {
    /// Sends what one read of `source` gives, and returns how much that was. `None` at the end of either.
    pub fn pour_some(&self, source: BorrowedFd<'_>) -> Option<usize> {
        let has_room = |it: &Option<usize>| it.is_none_or(|bytes| bytes + PIECE <= WINDOW);
        self.flow.unconfirmed.once(has_room, |it| *it)?;
        self.await_any(&[source])?;
        let mut bytes = Vec::with_capacity(PIECE);
        match rustix::io::read(source, rustix::buffer::spare_capacity(&mut bytes)) {
            // Whoever shares the source may have made it non-blocking, and read it first.
            Err(Errno::AGAIN | Errno::INTR) => return Some(0),
            // A terminal's master ends with an error.
            Ok(0) | Err(_) => return None,
            Ok(_) => {}
        }
        let add = |it: &mut Option<usize>| it.as_mut().map(|count| *count += bytes.len());
        self.flow.unconfirmed.change(add)?;
        self.link.write(DATA, self.id, bytes.len(), &bytes).ok()?;
        Some(bytes.len())
    }

    /// Waits until one of `sources` is readable. `None` once the receiver wants no more.
    pub fn await_any(&self, sources: &[BorrowedFd<'_>]) -> Option<()> {
        let all = [&[self.flow.stopped.as_fd()], sources].concat();
        let mut all = Vec::from_iter(all.into_iter().map(readable));
        fd::wait(&mut all, None).ok()?;
        all[0].revents().is_empty().then_some(())
    }

    pub fn pour_from(self, source: impl AsFd) {
        while self.pour_some(source.as_fd()).is_some() {}
    }

    /// As [`Self::pour_from`], on a thread of its own.
    pub fn feed_from(self, source: impl AsFd + Send + 'static) -> io::Result<()> {
        spawn(move || self.pour_from(source))
    }

    /// Returns once the receiver has passed on all that was sent, or wants no more.
    pub fn flush(&self) {
        let is_done = |it: &Option<usize>| it.is_none_or(|bytes| bytes == 0);
        self.flow.unconfirmed.once(is_done, |_| ());
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        lock(&self.link.flows).outgoing.remove(&self.id);
        // A link that has failed has no receiver left.
        let _ = self.link.write(END, self.id, 0, &[]);
    }
}

/// Two flows with one id, for a socket.
pub(super) struct Duplex(Sender, Receiver);

impl Duplex {
    /// Returns once both directions have ended. The end of one is passed on as a half-close.
    pub fn carry(self, socket: impl Into<OwnedFd>) {
        let socket = Arc::new(socket.into());
        let Self(sender, receiver) = self;
        let source = socket.clone();
        // Without a thread the flows just end, as if the socket had been closed.
        if let Ok(feeder) = thread::Builder::new().spawn(move || sender.pour_from(source)) {
            receiver.pour_into(&socket);
            // This fails only if the other end has gone, and so needs no telling.
            let _ = shutdown(&socket, Shutdown::Write);
            let _ = feeder.join();
        }
    }
}

#[cfg(test)]
mod tests;
