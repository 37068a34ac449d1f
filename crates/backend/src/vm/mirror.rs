//! One `localhost` for two kernels. Each side listens at the ports of the other's servers, and relays over the link.
//!
//! So ingress reaches a server on the guest's loopback, and the guest reaches the other members of its pod and
//! `sandbox`'s host ports. A guest gains nothing by it: a native workload can listen and connect at the same places.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrt_protocol::inside::PROXY;
use procfs::net::TcpState;
use rustix::net::{Shutdown, shutdown};

use super::link::{self, FlowId, Link, violation};
use super::messages::Ports;
use crate::monitor::lock;

/// How often each side looks for new servers.
pub(super) const INTERVAL: Duration = Duration::from_millis(200);
/// Listing the sockets walks a table of the whole kernel's. So while their number stays the same, it is done only so often.
const LISTING_INTERVAL: Duration = Duration::from_secs(2);
const MOST_PORTS: usize = 256;
/// That this side opens. The peer may have twice as many, as the two sides do not close one at the same moment.
const MOST_CONNECTIONS: usize = 512;
/// Where a server may be: on either loopback address, or on that of the container's host name.
const LOCALHOST: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
    IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1)),
];

pub(super) struct Mirror {
    link: Arc<Link>,
    /// Sends a message to the other side's mirror.
    tell: fn(&Link, Ports) -> io::Result<()>,
    /// These ports are mirrored whether or not the peer has a server there yet, so that no client comes too soon.
    always: BTreeSet<u16>,
    state: Mutex<State>,
    opened_here: Count,
    opened_there: Count,
}

#[derive(Default)]
struct State {
    /// The ports of the peer's servers.
    wanted: BTreeSet<u16>,
    listeners: BTreeMap<u16, Vec<Arc<TcpListener>>>,
    /// The ports of this side's, as the peer knows them.
    told: BTreeSet<u16>,
    /// When the sockets were last listed, and their [`counts`] then.
    listed: Option<(Instant, String)>,
}

#[derive(Default)]
struct Count(Arc<AtomicUsize>);

/// One of a [`Count`], until it is dropped.
struct Slot(Arc<AtomicUsize>);

impl Count {
    fn take(&self, most: usize) -> Option<Slot> {
        let slot = Slot(self.0.clone());
        (self.0.fetch_add(1, Ordering::Relaxed) < most).then_some(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Mirror {
    pub fn new(
        link: Arc<Link>,
        tell: fn(&Link, Ports) -> io::Result<()>,
        always: BTreeSet<u16>,
    ) -> Arc<Self> {
        Arc::new(Self {
            link,
            tell,
            always,
            state: Mutex::default(),
            opened_here: Count::default(),
            opened_there: Count::default(),
        })
    }

    /// Takes a message of the peer's. It never waits.
    pub fn hear(self: &Arc<Self>, message: Ports) -> io::Result<()> {
        match message {
            Ports::Listening(ports) if ports.len() > MOST_PORTS => {
                Err(violation("there are too many ports"))
            }
            Ports::Listening(ports) => {
                let mut state = lock(&self.state);
                state.wanted = ports;
                self.listen(&mut state);
                Ok(())
            }
            Ports::Connect { flow, port } => self.dial(flow, port),
        }
    }

    /// Tells the peer of this side's servers, if they have changed.
    pub fn look(self: &Arc<Self>) -> io::Result<()> {
        let mut state = lock(&self.state);
        let counts = counts();
        let is_recent =
            |(time, then): &(Instant, String)| *then == counts && time.elapsed() < LISTING_INTERVAL;
        if state.listed.as_ref().is_some_and(is_recent) {
            return Ok(());
        }
        state.listed = Some((Instant::now(), counts));
        // A port that was taken may be free by now.
        self.listen(&mut state);
        let own = servers().filter(|port| !state.listeners.contains_key(port));
        let own: BTreeSet<_> = BTreeSet::from_iter(own)
            .into_iter()
            .take(MOST_PORTS)
            .collect();
        if own == state.told {
            return Ok(());
        }
        state.told.clone_from(&own);
        drop(state);
        (self.tell)(&self.link, Ports::Listening(own))
    }

    fn listen(self: &Arc<Self>, state: &mut State) {
        let wanted = &state.wanted | &self.always;
        let unwanted = state
            .listeners
            .extract_if(.., |port, _| !wanted.contains(port));
        for listener in unwanted.flat_map(|(_, listeners)| listeners) {
            // That frees the port, and ends the thread that accepts. A listener cannot refuse it.
            let _ = shutdown(listener, Shutdown::Read);
        }
        for port in wanted {
            // The proxy's port leads to the gate, and nowhere else.
            if port == 0 || port == PROXY.port() || state.listeners.contains_key(&port) {
                continue;
            }
            // A server of this side's may have the port, and IPv6 may be off.
            let [ipv4, ipv6, _] = LOCALHOST.map(|address| SocketAddr::new(address, port));
            if let Ok(first) = self.listen_at(ipv4) {
                let both = [first].into_iter().chain(self.listen_at(ipv6));
                state.listeners.insert(port, both.collect());
            }
        }
    }

    fn listen_at(self: &Arc<Self>, address: SocketAddr) -> io::Result<Arc<TcpListener>> {
        let listener = Arc::new(TcpListener::bind(address)?);
        let mirror = self.clone();
        let threads_listener = listener.clone();
        link::spawn(move || {
            for client in threads_listener.incoming() {
                match client {
                    // A client that cannot be relayed sees its connection closed.
                    Ok(client) => _ = mirror.relay(client, address.port()),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    // There is no descriptor left, for now.
                    Err(_) => std::thread::sleep(INTERVAL),
                }
            }
        })?;
        Ok(listener)
    }

    fn relay(&self, client: TcpStream, port: u16) -> io::Result<()> {
        let Some(slot) = self.opened_here.take(MOST_CONNECTIONS) else {
            return Ok(());
        };
        client.set_nodelay(true)?;
        let flow = self.link.new_id();
        let duplex = self.link.duplex(flow)?;
        (self.tell)(&self.link, Ports::Connect { flow, port })?;
        link::spawn(move || {
            duplex.carry(client);
            drop(slot);
        })
    }

    fn dial(&self, flow: FlowId, port: u16) -> io::Result<()> {
        let slot = self.opened_there.take(2 * MOST_CONNECTIONS);
        let slot = slot.ok_or_else(|| violation("there are too many connections"))?;
        let duplex = self.link.duplex(flow)?;
        // At a port that we mirror, we would reach ourselves, and go round for ever.
        let is_mirrored = lock(&self.state).listeners.contains_key(&port);
        link::spawn(move || {
            let addresses = LOCALHOST.map(|address| SocketAddr::new(address, port));
            if !is_mirrored && let Ok(server) = TcpStream::connect(&addresses[..]) {
                // Without this, small writes only come later.
                let _ = server.set_nodelay(true);
                duplex.carry(server);
            }
            drop(slot);
        })
    }
}

/// The ports at which something listens for `localhost`.
fn servers() -> impl Iterator<Item = u16> {
    // IPv6 may be off.
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()]
        .into_iter()
        .flatten()
        .flatten();
    let listeners = sockets.filter(|socket| socket.state == TcpState::Listen);
    let addresses = listeners.map(|socket| socket.local_address);
    let is_local = |address: IpAddr| address.is_unspecified() || LOCALHOST.contains(&address);
    addresses
        .filter(move |it| is_local(it.ip().to_canonical()) && it.port() != PROXY.port())
        .map(|address| address.port())
}

/// How many TCP sockets this network namespace has in use, for each family.
fn counts() -> String {
    let files = ["/proc/net/sockstat", "/proc/net/sockstat6"].map(std::fs::read_to_string);
    let lines = files.iter().flatten().flat_map(|text| text.lines());
    // Such a line starts with `TCP: inuse 3`. Its other figures are the whole kernel's.
    let counts = lines
        .filter(|line| line.starts_with("TCP"))
        .filter_map(|line| line.split(' ').nth(2));
    Vec::from_iter(counts).join(" ")
}
