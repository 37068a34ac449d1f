//! The HTTP that the gate reads: the explicit proxy, port 80, and hosts whose TLS it opens. hyper parses every
//! message and writes it out anew, so a server never gets framing that the gate understood otherwise.

mod body;
mod exchange;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod headers;
mod link;
mod websocket;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::decide::request::{clip, proxy_target};
use crate::decide::{Destination, Refusal};
use crate::limits;
use crate::peeked::Peeked;
use crate::state::{Connection, Dialled, Gate, Limit, Purpose};
use crate::tls::{HTTP1, HTTP1_0, HTTP2};
use link::{Link, Origin};
#[cfg(feature = "fuzz")]
pub use websocket::scrub_frames;

type Response = hyper::Response<Either<body::Download, Full<Bytes>>>;

/// A stream that hyper can serve, and hand back after an upgrade.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// Runs hyper's background work among a connection's tasks.
#[derive(Clone)]
struct Executor(Rc<Connection>);

impl<F: Future + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}

/// One client connection's requests.
struct Client {
    connection: Rc<Connection>,
    /// Where all of them go. A client of the explicit proxy says so in each.
    origin: Option<Origin>,
    /// The connection to the server, kept for the next request.
    link: Mutex<Option<Link>>,
    /// Why the first link could not be made, for the first request to tell.
    failure: Cell<Option<Refusal>>,
    asked: Cell<bool>,
    sequel: RefCell<Option<(OnUpgrade, Sequel)>>,
}

/// What the connection carries once it has stopped speaking HTTP.
enum Sequel {
    Tunnel(Dialled),
    Upgrade(Box<websocket::Upgrade>),
}

/// Serves a client of the explicit proxy. If it asks for a tunnel, that is returned, with its two ends.
pub async fn serve_proxy(
    connection: &Rc<Connection>,
    stream: TcpStream,
) -> Option<(Peeked, Dialled)> {
    let (upgraded, server) = Client::new(connection, None).serve_http1(stream).await?;
    Some((Peeked::after(upgraded).ok()?, server))
}

pub async fn serve_plain(
    connection: &Rc<Connection>,
    stream: Peeked,
    server: Dialled,
    version2: bool,
) {
    let origin = Origin {
        destination: server.destination.clone(),
        secure: false,
        version2,
    };
    let link = Link::new(connection, server, false, &[origin.protocol()]).await;
    Client::serve(connection, origin, link, stream).await;
}

/// Opens the TLS of a host. The server picks among the client's versions of HTTP, and the
/// client gets the same. If the server cannot be verified, the client is told so in HTTP.
pub async fn serve_opened(
    connection: &Rc<Connection>,
    stream: Peeked,
    server: Dialled,
    offered: &[&[u8]],
) {
    let gate = &connection.gate;
    let destination = server.destination.clone();
    let link = Link::new(connection, server, true, offered).await;
    let version2 = match &link {
        Ok(link) => link.origin.version2,
        // Only HTTP/1 has a reason phrase.
        Err(_) => offered.contains(&HTTP2) && !offered.contains(&HTTP1),
    };
    let protocols: &[&[u8]] = if version2 {
        &[HTTP2]
    } else {
        &[HTTP1, HTTP1_0]
    };
    let Some(stream) = gate.accept_tls(&destination, protocols, stream).await else {
        return;
    };
    let origin = Origin {
        destination: destination.clone(),
        secure: true,
        version2,
    };
    if !Client::serve(connection, origin, link, stream).await {
        gate.record_silent_client(&destination);
    }
}

/// Serves a client whose TLS is open already, over the `server`'s that is.
pub async fn serve_decrypted(
    connection: &Rc<Connection>,
    client: impl Stream,
    server: impl Stream,
    destination: Destination,
    version2: bool,
) {
    let origin = Origin {
        destination,
        secure: true,
        version2,
    };
    let link = Link::over(connection, server, origin.clone()).await;
    Client::serve(connection, origin, link, client).await;
}

/// Answers a captured connection's first request with a refusal that is already recorded.
pub async fn serve_refusal(
    connection: &Connection,
    stream: TcpStream,
    destination: &Destination,
    refusal: &Refusal,
) {
    let answer =
        async |_| Ok::<_, Infallible>(refuse(&connection.gate, Some(destination), refusal));
    let mut server = http1_server();
    let served = server
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service_fn(answer));
    if served.await.is_err() {
        connection.reset();
    }
}

fn http1_server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(limits::PATIENCE)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::BUFFER_BYTES)
        .half_close(true)
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false);
    server
}

/// The reason phrase says it all, and the body repeats it for HTTP/2, which has none.
fn refuse(gate: &Gate, destination: Option<&Destination>, refusal: &Refusal) -> Response {
    let why = refusal.explain(destination, &gate.session);
    let mut response = Response::new(Either::Right(format!("{why}\n").into()));
    *response.status_mut() = refusal.status();
    let text = HeaderValue::from_static("text/plain");
    response.headers_mut().insert(CONTENT_TYPE, text);
    if let Ok(phrase) = ReasonPhrase::try_from(why) {
        response.extensions_mut().insert(phrase);
    }
    response
}

impl Client {
    fn new(connection: &Rc<Connection>, origin: Option<Origin>) -> Rc<Self> {
        Rc::new(Self {
            connection: connection.clone(),
            origin,
            link: Mutex::default(),
            failure: Cell::default(),
            asked: Cell::default(),
            sequel: RefCell::default(),
        })
    }

    /// Returns whether any request came.
    async fn serve(
        connection: &Rc<Connection>,
        origin: Origin,
        link: Result<Link, Refusal>,
        stream: impl Stream,
    ) -> bool {
        let version2 = origin.version2;
        let client = Self::new(connection, Some(origin));
        match link {
            Ok(link) => *client.link.lock().await = Some(link),
            Err(refusal) => client.failure.set(Some(refusal)),
        }
        if !version2 {
            client.clone().serve_http1(stream).await;
            return client.asked.get();
        }
        let service = service_fn(|request| client.clone().respond(request));
        // An error means that the client has left or broken the protocol. Each request has its own record.
        let _ = http2::Builder::new(Executor(connection.clone()))
            .max_concurrent_streams(limits::STREAMS)
            .max_header_list_size(limits::HEAD_BYTES as u32)
            .max_send_buf_size(limits::BUFFER_BYTES)
            .initial_stream_window_size(limits::BUFFER_BYTES as u32)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .await;
        client.asked.get()
    }

    /// Serves to the end, unless a CONNECT turns the connection into a tunnel to a server.
    async fn serve_http1(
        self: Rc<Self>,
        stream: impl Stream,
    ) -> Option<(hyper::upgrade::Upgraded, Dialled)> {
        let gate = &self.connection.gate;
        let service = service_fn(|request| self.clone().respond(request));
        let served = http1_server().serve_connection(TokioIo::new(stream), service);
        match served.with_upgrades().await {
            Err(error) if error.is_parse_too_large() => gate.record_limit(Limit::HeaderSize),
            // After a request, it is only an idle connection.
            Err(error) if error.is_timeout() && !self.asked.get() => {
                gate.record_limit(Limit::SlowClient)
            }
            Err(error) if error.is_parse() => self.record_malformed(),
            Err(_) | Ok(()) => {}
        }
        let (upgrade, sequel) = self.sequel.take()?;
        let upgraded = upgrade.await.ok()?;
        match sequel {
            Sequel::Tunnel(server) => return Some((upgraded, server)),
            Sequel::Upgrade(upgrade) => Box::pin(upgrade.relay(upgraded)).await,
        }
        None
    }

    fn record_malformed(&self) {
        let refusal = Refusal::Ambiguous("the request is not HTTP");
        match &self.origin {
            Some(origin) => self
                .connection
                .gate
                .record_refusal(&origin.destination, &refusal),
            None => self.record_nowhere("", 0, &refusal),
        }
    }

    /// Records a request to the explicit proxy that names no usable destination.
    fn record_nowhere(&self, host: &str, port: u16, refusal: &Refusal) {
        self.connection
            .gate
            .record(agentrt_protocol::Event::Connect {
                verdict: refusal.verdict(),
                host: clip(host.into()),
                port,
                address: None,
                reason: Some(refusal.reason()),
            });
    }

    /// An error ends the connection without an answer.
    async fn respond(self: Rc<Self>, request: Request<Incoming>) -> hyper::Result<Response> {
        self.asked.set(true);
        let uri = request.uri();
        let origin = match &self.origin {
            Some(origin) => origin.clone(),
            None => match proxy_target(request.method(), uri) {
                Ok((destination, _)) if request.method() == Method::CONNECT => {
                    return Ok(self.connect(&destination, request).await);
                }
                Ok((destination, secure)) => Origin {
                    destination,
                    secure,
                    version2: false,
                },
                Err(refusal) => {
                    let host = uri.host().unwrap_or("");
                    let port = uri.port_u16().unwrap_or(0);
                    self.record_nowhere(host, port, &refusal);
                    return Ok(refuse(&self.connection.gate, None, &refusal));
                }
            },
        };
        Box::pin(self.exchange(&origin, request)).await
    }

    async fn connect(&self, destination: &Destination, request: Request<Incoming>) -> Response {
        // A link left by an earlier request would outlive a `revoke` of its host.
        *self.link.lock().await = None;
        match self
            .connection
            .reach(destination, Purpose::of_tunnel(destination))
            .await
        {
            Ok(server) => {
                self.sequel
                    .replace(Some((hyper::upgrade::on(request), Sequel::Tunnel(server))));
                Response::new(Either::Right(Full::default()))
            }
            Err(refusal) => refuse(&self.connection.gate, Some(destination), &refusal),
        }
    }
}
