//! The gate's thread in the inner namespace. It stays there, to make the sockets with which the gate
//! reaches the workload's own servers.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::{io, thread};

use agentrt_protocol::Fd;
use agentrt_seal::confine::Confinement;

use super::{SocketMaker, enter, listener};
use crate::error::{During, Error};

pub struct Resident {
    pub maker: SocketMaker,
    /// At the loopback addresses that lead outside.
    pub listeners: Vec<TcpListener>,
}

impl Resident {
    /// When this returns, the thread has no privileges, and does nothing but make sockets.
    pub fn start(
        namespace: Fd,
        of_the_host: Vec<SocketAddr>,
        confinement: Confinement,
    ) -> Result<Self, Error> {
        let (report, outcome) = mpsc::channel();
        let (maker, orders) = SocketMaker::new(of_the_host.clone());
        let settle = move || {
            enter(namespace.as_fd())?;
            let listeners = listen_at(of_the_host)?;
            confinement.drop_privileges()?;
            Ok::<_, Error>(listeners)
        };
        let work = move || {
            if report.send(settle()).is_ok() {
                orders.fill();
            }
        };
        thread::Builder::new()
            .spawn(work)
            .during("start a thread")?;
        let outcome = outcome.recv().map_err(io::Error::other);
        Ok(Self {
            listeners: outcome.during("enter the workload's network namespace")??,
            maker,
        })
    }
}

fn listen_at(addresses: Vec<SocketAddr>) -> Result<Vec<TcpListener>, Error> {
    let mut listeners = Vec::new();
    for address in addresses {
        match listener(address, true) {
            // IPv6 may be off.
            Err(_) if address.is_ipv6() => {}
            made => listeners.push(made.during("listen for a port of the host")?),
        }
    }
    Ok(listeners)
}
