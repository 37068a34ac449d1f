//! The gate's end of the channel to the warden.
//!
//! Writes block. If the warden falls behind, the whole gate waits for it: nothing passes unrecorded,
//! and no queue grows.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use agentrt_protocol::gate::{FromGate, ToGate};
use agentrt_protocol::{Channel, Event};
use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep, timeout};

/// Events wait this long for company, or until there are this many.
const BATCH_TIME: Duration = Duration::from_millis(10);
const BATCH_SIZE: usize = 256;
/// How far back in a batch an equal event is looked for.
const GROUPING: usize = 8;
/// How long the host's addresses are believed, and how long they are waited for.
const ADDRESSES_FRESH: Duration = Duration::from_secs(1);
const ADDRESSES_PATIENCE: Duration = Duration::from_secs(10);

type Addresses = Rc<[IpAddr]>;

pub struct Warden {
    channel: Channel,
    /// A second descriptor for the channel, only ever waited on.
    readiness: UnixStream,
    batch: RefCell<Vec<(Event, u64)>>,
    batch_begun: Notify,
    addresses: RefCell<Option<(Instant, Addresses)>>,
    addresses_told: Notify,
    asking: Mutex<()>,
}

impl Warden {
    pub fn new(channel: Channel) -> io::Result<Self> {
        // tokio takes only a non-blocking socket, but the two descriptors share that flag.
        channel.stream().set_nonblocking(true)?;
        let readiness = UnixStream::from_std(channel.stream().try_clone()?)?;
        channel.stream().set_nonblocking(false)?;
        Ok(Self {
            readiness,
            channel,
            batch: RefCell::default(),
            batch_begun: Notify::new(),
            addresses: RefCell::default(),
            addresses_told: Notify::new(),
            asking: Mutex::default(),
        })
    }

    pub async fn receive(&self) -> io::Result<Option<ToGate>> {
        let peek = || {
            Ok(recv(
                &self.channel,
                &mut [0],
                RecvFlags::PEEK | RecvFlags::DONTWAIT,
            )?)
        };
        match self.readiness.async_io(Interest::READABLE, peek).await {
            Ok(_) => self.channel.receive(),
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sends `message`, after the events that came before it.
    pub fn send(&self, message: &FromGate) {
        self.flush();
        self.write(message);
    }

    pub fn record(&self, event: Event) {
        let mut batch = self.batch.borrow_mut();
        match batch
            .iter_mut()
            .rev()
            .take(GROUPING)
            .find(|(it, _)| *it == event)
        {
            Some((_, count)) => *count += 1,
            None => batch.push((event, 1)),
        }
        let full = batch.len() >= BATCH_SIZE;
        drop(batch);
        if full {
            self.flush();
        } else {
            self.batch_begun.notify_one();
        }
    }

    pub async fn deliver_events(&self) -> Infallible {
        loop {
            self.batch_begun.notified().await;
            sleep(BATCH_TIME).await;
            self.flush();
        }
    }

    pub fn flush(&self) {
        let batch = self.batch.take();
        if !batch.is_empty() {
            self.write(&FromGate::Events(batch));
        }
    }

    /// A gate that cannot record must stop. Once the channel is shut, `receive` ends it.
    fn write(&self, message: &FromGate) {
        if self.channel.send(message).is_err() {
            // If this fails too, the channel is shut already.
            let _ = self.channel.stream().shutdown(std::net::Shutdown::Both);
        }
    }

    /// The host's own addresses, which the gate cannot see from the outer namespace.
    pub async fn host_addresses(&self) -> Option<Addresses> {
        let _turn = self.asking.lock().await;
        let stale = |(told, _): &(Instant, _)| told.elapsed() > ADDRESSES_FRESH;
        if self.addresses.borrow().as_ref().is_none_or(stale) {
            let told = self.addresses_told.notified();
            self.write(&FromGate::WantHostAddresses);
            timeout(ADDRESSES_PATIENCE, told).await.ok()?;
        }
        let addresses = self.addresses.borrow();
        addresses.as_ref().map(|(_, addresses)| addresses.clone())
    }

    pub fn told(&self, addresses: Vec<IpAddr>) {
        self.addresses
            .replace(Some((Instant::now(), addresses.into())));
        self.addresses_told.notify_waiters();
    }
}
