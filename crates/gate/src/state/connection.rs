//! A client's connection: its place in the count, its tasks, and the means to cut it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use agentrt_policy::Rule;
use rustix::net::{RecvFlags, recv};
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Gate, Slot};
use crate::decide::Destination;

/// How often a client is checked for having vanished while nothing was being read from it.
const PULSE: Duration = Duration::from_secs(1);
/// For so many pulses, what a vanished client has sent may still wait for a slow server.
const PULSES_OF_GRACE: usize = 60;
/// A client's farewell in TLS is shorter.
const FAREWELL_BYTES: usize = 64;

#[derive(Default)]
pub struct Connections {
    open: RefCell<HashMap<u64, Weak<Connection>>>,
    last: Cell<u64>,
}

impl Connections {
    /// Resets the connections that `doomed` picks, and returns once their tasks have ended.
    pub async fn cut(&self, doomed: impl Fn(&Connection) -> bool) {
        let mut cut: Vec<_> = self.open.borrow().values().cloned().collect();
        cut.retain(|it| {
            it.upgrade()
                .filter(|it| doomed(it))
                .map(|it| it.reset())
                .is_some()
        });
        while cut.iter().any(|connection| connection.strong_count() > 0) {
            yield_now().await;
        }
    }
}

/// It lives as long as any of its tasks.
pub struct Connection {
    pub gate: Rc<Gate>,
    id: u64,
    _slot: Slot,
    /// Whether bytes have been read from the client that the server has not yet taken.
    pub is_delivering: Cell<bool>,
    /// A second descriptor for the client's socket, whoever owns the first by now. It is unset until the
    /// client has been accepted.
    client: OnceCell<Socket>,
    ended: CancellationToken,
    /// Where it leads, from the moment that this is allowed.
    destination: RefCell<Option<Destination>>,
    address: Cell<Option<IpAddr>>,
}

impl Connection {
    /// Holds `slot` until `serve` and everything that it spawns have ended.
    pub fn open(
        gate: &Rc<Gate>,
        slot: Slot,
        client: TcpStream,
        serve: impl AsyncFnOnce(Rc<Self>, TcpStream) + 'static,
    ) -> io::Result<()> {
        let second = SockRef::from(&client).try_clone()?;
        let connection = Self::begin(gate, slot, async |connection| {
            serve(connection, client).await
        });
        connection.client.get_or_init(|| second);
        Ok(())
    }

    /// As [`Self::open`], for a client that is still to be [attached](Self::attach).
    pub fn begin(
        gate: &Rc<Gate>,
        slot: Slot,
        serve: impl AsyncFnOnce(Rc<Self>) + 'static,
    ) -> Rc<Self> {
        let Connections { open, last } = &gate.connections;
        last.update(|last| last + 1);
        let connection = Rc::new(Self {
            client: OnceCell::new(),
            gate: gate.clone(),
            id: last.get(),
            _slot: slot,
            is_delivering: Cell::default(),
            ended: CancellationToken::new(),
            destination: RefCell::default(),
            address: Cell::default(),
        });
        open.borrow_mut()
            .insert(connection.id, Rc::downgrade(&connection));
        let begun = connection.clone();
        spawn_local(async move {
            tokio::select! {
                biased;
                () = connection.ended.cancelled() => {}
                () = serve(connection.clone()) => {}
                () = connection.vanished() => {}
            }
            connection.ended.cancel();
        });
        begun
    }

    pub fn attach(&self, client: &TcpStream) -> io::Result<()> {
        let second = SockRef::from(client).try_clone()?;
        self.client.get_or_init(|| second);
        Ok(())
    }

    /// Runs `task` for no longer than the connection lasts.
    pub fn spawn(self: &Rc<Self>, task: impl Future + 'static) {
        let connection = self.clone();
        spawn_local(async move {
            connection.ended.run_until_cancelled(task).await;
        });
    }

    /// Ends the connection so that the client cannot take what it got for the whole.
    pub fn reset(&self) {
        if let Some(client) = self.client.get() {
            // This fails only if the client has gone.
            let _ = client.set_linger(Some(Duration::ZERO));
        }
        self.ended.cancel();
    }

    pub fn leads_to(&self, destination: &Destination, address: Option<IpAddr>) {
        self.destination.replace(Some(destination.clone()));
        self.address.set(address);
    }

    pub fn is_under(&self, rule: &Rule) -> bool {
        self.destination.borrow().as_ref().is_some_and(|it| {
            let by_address = |address: IpAddr| rule.matches(&address.into(), it.port);
            rule.matches(&it.host, it.port) || self.address.get().is_some_and(by_address)
        })
    }

    /// After a half-close only keepalive probes can tell that the client has gone, by an error.
    async fn vanished(&self) {
        let client = loop {
            sleep(PULSE).await;
            if let Some(client) = self
                .client
                .get()
                .filter(|it| !matches!(it.take_error(), Ok(None)))
            {
                break client;
            }
        };
        for _ in 0..PULSES_OF_GRACE {
            let unread = recv(
                client,
                &mut [0; FAREWELL_BYTES],
                RecvFlags::PEEK | RecvFlags::DONTWAIT,
            );
            if !self.is_delivering.get() && !matches!(unread, Ok((FAREWELL_BYTES, _))) {
                return;
            }
            sleep(PULSE).await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.gate.connections.open.borrow_mut().remove(&self.id);
    }
}
