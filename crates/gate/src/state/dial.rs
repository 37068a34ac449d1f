//! From a destination to a connection with its server: admit, resolve once, check, dial, record.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use agentrt_policy::UpstreamProxy;
use agentrt_protocol::gate::FromGate;
use agentrt_protocol::inside::PROXY;
use agentrt_protocol::{Event, Verdict};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{Connection, Gate};
use crate::decide::{Admitted, AllowedTarget, Destination, Refusal, Route, own};
use crate::limits;
use crate::peeked::Peeked;

/// The head start of one address over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);
/// The most addresses of one family that are tried.
const ATTEMPTS: usize = 3;
/// Behind a company's proxy, outside names often get no answer at all.
const PROXIED_LOOKUP: Duration = Duration::from_secs(1);

/// It matters only to an upstream proxy, most of which refuse a CONNECT to port 80.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    PlainHttp,
    Tunnel,
}

impl Purpose {
    pub fn of_tunnel(destination: &Destination) -> Self {
        if destination.port == 80 {
            Self::PlainHttp
        } else {
            Self::Tunnel
        }
    }
}

pub struct Dialled {
    pub destination: Destination,
    pub stream: Peeked,
    pub end: End,
    /// Whether other sites may be reached through it.
    pub is_shared: bool,
}

/// Who is at the far end of a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Server,
    /// The upstream proxy, which wants whole URLs.
    Proxy,
    /// One of the workload's own servers.
    Inside,
}

impl Connection {
    /// The only way to a server. Whatever leaves the container, or is refused, is recorded.
    pub async fn reach(
        &self,
        destination: &Destination,
        purpose: Purpose,
    ) -> Result<Dialled, Refusal> {
        let gate = &self.gate;
        if let Some(addresses) = gate.own_addresses(destination) {
            let server = gate
                .dial_inside(destination, &addresses)
                .await
                .ok_or(Refusal::NoServer);
            return server.inspect_err(|refusal| gate.record_refusal(destination, refusal));
        }
        let admitted = gate.admit(destination).await?;
        // From here on a `revoke` finds this connection.
        self.leads_to(destination, None);
        let mut attempt = Attempt {
            gate,
            destination,
            settled: false,
        };
        let outcome = async { gate.dial(&gate.check(admitted).await?, purpose).await }.await;
        attempt.settled = true;
        // A rule gives such a name the outer namespace's meaning first.
        if outcome.is_err()
            && let Some(addresses) = gate.added_addresses(destination)
            && let Some(server) = Box::pin(gate.dial_inside(destination, &addresses)).await
        {
            return Ok(server);
        }
        let (server, address) =
            outcome.inspect_err(|refusal| gate.record_refusal(destination, refusal))?;
        self.leads_to(destination, address);
        gate.record(Event::Connect {
            verdict: Verdict::Allow,
            host: destination.host.to_string(),
            port: destination.port,
            address,
            reason: None,
        });
        Ok(server)
    }
}

/// Records an attempt that was dropped half way: its lookup or its SYN has left all the same.
struct Attempt<'a> {
    gate: &'a Gate,
    destination: &'a Destination,
    settled: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.settled {
            let cut = Refusal::Upstream("ended before the server answered".into());
            self.gate.record_refusal(self.destination, &cut);
        }
    }
}

impl Gate {
    /// Where inside the container `destination` is, if it is one of the workload's own servers.
    pub fn own_addresses(&self, destination: &Destination) -> Option<Vec<IpAddr>> {
        let allowlist = self.allowlist.borrow();
        own::addresses(destination, &self.hostname, &allowlist).or_else(|| {
            let has_no_rule = matches!(allowlist.admit(destination), Err(Refusal::NotAllowed));
            has_no_rule.then(|| self.added_addresses(destination))?
        })
    }

    /// The same, for a name that the engine has added to loopback.
    fn added_addresses(&self, destination: &Destination) -> Option<Vec<IpAddr>> {
        let addresses = self.resolver.loopback_addresses(&destination.host);
        addresses.filter(|_| destination.port != PROXY.port())
    }

    async fn dial_inside(
        &self,
        destination: &Destination,
        addresses: &[IpAddr],
    ) -> Option<Dialled> {
        let stream = self.sockets.connect(addresses, destination.port).await?;
        Some(Dialled {
            destination: destination.clone(),
            stream: stream.into(),
            end: End::Inside,
            is_shared: false,
        })
    }

    /// Applies the host rules, and records a refusal. While an operator is watching, what they could
    /// allow is then held for a while.
    pub async fn admit(&self, destination: &Destination) -> Result<Admitted, Refusal> {
        let verdict = || self.allowlist.borrow().admit(destination);
        let refusal = match verdict() {
            Ok(admitted) => return Ok(admitted),
            Err(refusal) => refusal,
        };
        self.record_refusal(destination, &refusal);
        if refusal != Refusal::NotAllowed || !*self.watched.borrow() {
            return Err(refusal);
        }
        self.warden.send(&FromGate::Held {
            host: destination.host.to_string(),
            port: Some(destination.port),
        });
        let mut changes = self.watched.subscribe();
        let decided = changes.wait_for(|watched| !watched || verdict().is_ok());
        // When the time runs out, the refusal stands.
        let _ = timeout(limits::HOLD_TIME, decided).await;
        verdict()
    }

    async fn check(&self, admitted: Admitted) -> Result<AllowedTarget, Refusal> {
        let proxied = self.allowlist.borrow().is_proxied(&admitted);
        let lookup = self.resolver.addresses(&admitted);
        let addresses = if proxied {
            let known = timeout(PROXIED_LOOKUP, lookup).await;
            known.ok().and_then(Result::ok).unwrap_or_default()
        } else {
            lookup.await?
        };
        let own = match admitted.is_named_address() {
            // Its own rule allows it, even if it is the host's.
            true => [].into(),
            false => self
                .warden
                .host_addresses()
                .await
                .ok_or(Refusal::HostUnknown)?,
        };
        self.allowlist.borrow().check(admitted, &addresses, &own)
    }

    /// The connection, and the server's address where the gate chose it.
    async fn dial(
        &self,
        target: &AllowedTarget,
        purpose: Purpose,
    ) -> Result<(Dialled, Option<IpAddr>), Refusal> {
        let destination = target.destination().clone();
        let (stream, address) = match target.route() {
            Route::Direct(addresses) => {
                let connected = race(addresses, destination.port).await;
                let (stream, address) =
                    connected.map_err(|error| failure("cannot connect", error))?;
                (stream.into(), Some(address))
            }
            Route::UpstreamProxy => (
                Box::pin(self.dial_proxy(&destination, purpose)).await?,
                None,
            ),
        };
        let end = match (address, purpose) {
            (None, Purpose::PlainHttp) => End::Proxy,
            _ => End::Server,
        };
        Ok((
            Dialled {
                destination,
                stream,
                end,
                is_shared: self.allowlist.borrow().is_shared(target, address),
            },
            address,
        ))
    }

    async fn dial_proxy(
        &self,
        destination: &Destination,
        purpose: Purpose,
    ) -> Result<Peeked, Refusal> {
        let failed = |error| failure("network.upstream_proxy failed", error);
        let proxy = self.allowlist.borrow().network().upstream_proxy.clone();
        let proxy = proxy.ok_or_else(|| failed(io::ErrorKind::Unsupported.into()))?;
        let addresses = self.resolver.proxy_addresses(&proxy).await?;
        let (stream, _) = race(&addresses, proxy.port).await.map_err(failed)?;
        if purpose == Purpose::PlainHttp {
            return Ok(stream.into());
        }
        let tunnel = timeout(
            limits::DIAL_TIME,
            ask_for_tunnel(stream, &proxy, destination),
        )
        .await;
        tunnel
            .unwrap_or_else(|late| Err(late.into()))
            .map_err(failed)
    }
}

fn failure(what: &str, error: io::Error) -> Refusal {
    Refusal::Upstream(format!("{what}: {error}"))
}

/// The value of `Proxy-Authorization`, after `Basic`.
pub fn proxy_authorization(proxy: &UpstreamProxy) -> Option<String> {
    let (user, password) = proxy.credentials.as_ref()?;
    Some(BASE64.encode(format!("{user}:{password}")))
}

/// Nothing of the proxy's answer but its status is passed on, since it may quote the credentials.
async fn ask_for_tunnel(
    stream: TcpStream,
    proxy: &UpstreamProxy,
    destination: &Destination,
) -> io::Result<Peeked> {
    let authority = destination.to_string();
    let mut request = Request::connect(&authority).header(HOST, &authority);
    if let Some(credentials) = proxy_authorization(proxy) {
        request = request.header(PROXY_AUTHORIZATION, format!("Basic {credentials}"));
    }
    let request = request
        .body(Empty::<Bytes>::new())
        .map_err(io::Error::other)?;
    let mut client = hyper::client::conn::http1::Builder::new();
    let handshake = client
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (mut sender, driver) = handshake.await.map_err(io::Error::other)?;
    let ask = async {
        let response = sender
            .send_request(request)
            .await
            .map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!(
                "it answered {}",
                response.status()
            )));
        }
        Peeked::after(
            hyper::upgrade::on(response)
                .await
                .map_err(io::Error::other)?,
        )
    };
    let drive = async { driver.with_upgrades().await.map_err(io::Error::other) };
    Ok(tokio::try_join!(ask, drive)?.0)
}

/// Connects to the first of `addresses` that answers, taking IPv4 and IPv6 in turns.
async fn race(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let (v4, v6): (Vec<IpAddr>, Vec<_>) = addresses.iter().partition(|address| address.is_ipv4());
    let mut waiting = (0..ATTEMPTS)
        .flat_map(|turn| [v4.get(turn), v6.get(turn)])
        .flatten();
    let attempt = async |&address: &IpAddr| {
        let connecting = TcpStream::connect(SocketAddr::new(address, port));
        let stream = timeout(limits::DIAL_TIME, connecting).await??;
        stream.set_nodelay(true)?;
        io::Result::Ok((stream, address))
    };
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        let next = waiting.next();
        attempts.extend(next.map(&attempt));
        tokio::select! {
            biased;
            outcome = attempts.next() => match outcome {
                Some(Ok(connected)) => return Ok(connected),
                Some(Err(error)) => first_error = first_error.or(Some(error)),
                None => return Err(first_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            },
            () = sleep(STAGGER), if next.is_some() => {}
        }
    }
}
