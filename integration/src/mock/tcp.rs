//! A server of any protocol.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::{authority, dns, name, private_address};
use crate::outside;

/// Gives each connection a thread, until it is dropped.
pub struct Tcp {
    pub name: String,
    pub address: IpAddr,
    pub port: u16,
    connections: Arc<AtomicUsize>,
    listener: TcpListener,
}

impl Tcp {
    pub const BANNER: &str = "the mock speaks first";

    /// With a fresh name under `.test`, and a private address.
    pub fn start(
        port: u16,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = outside(|| TcpListener::bind((private_address(), port)).unwrap());
        Self::on(listener, serve)
    }

    /// Says [`Tcp::BANNER`], echoes until the client has finished, and then says `bye`.
    pub fn echo(mut stream: TcpStream) -> io::Result<()> {
        writeln!(stream, "{}", Self::BANNER)?;
        io::copy(&mut &stream, &mut &stream)?;
        writeln!(stream, "bye")?;
        stream.shutdown(Shutdown::Write)
    }

    /// With a fresh name for the address of `listener`, wherever that is. `serve` runs in `outside`.
    pub fn on(
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::named(name(), listener, serve)
    }

    /// Says [`Tcp::BANNER`] in TLS, as the application `protocol`, and then echoes.
    pub fn echo_in_tls(listener: TcpListener, protocol: &str) -> Self {
        let name = name();
        let config = authority::server_config(&name, &[protocol], false);
        Self::named(name, listener, move |stream| {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, stream);
            writeln!(stream, "{}", Self::BANNER)?;
            let mut piece = [0; 4096];
            while let length @ 1.. = stream.read(&mut piece)? {
                stream.write_all(&piece[..length])?;
            }
            Ok(())
        })
    }

    /// Speaks TLS, and turns away a client that has no certificate.
    pub fn demanding_a_certificate(listener: TcpListener) -> Self {
        let name = name();
        let config = authority::server_config(&name, &[], true);
        Self::named(name, listener, move |stream| {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            writeln!(
                rustls::StreamOwned::new(session, stream),
                "{}",
                Self::BANNER
            )
        })
    }

    fn named(
        name: String,
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let address = listener.local_addr().unwrap();
        dns::set(&name, &[address.ip()]);
        let connections = Arc::new(AtomicUsize::new(0));
        let (accepting, count, serve) = (
            listener.try_clone().unwrap(),
            connections.clone(),
            Arc::new(serve),
        );
        let accept = move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                count.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        };
        outside(|| thread::spawn(accept));
        Self {
            name,
            address: address.ip(),
            port: address.port(),
            connections,
            listener,
        }
    }

    /// `name:port`
    pub fn rule(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }

    /// How many it has taken so far.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        // This is what ends an `accept` in another thread.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
