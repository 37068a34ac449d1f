//! A web site with a name, an address and a certificate of its own.

use std::convert::Infallible;
use std::net::{self, IpAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::UPGRADE;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::reply::{self, Response};
use super::{authority, dns, name, private_address, websocket};
use crate::outside;

pub type Request = hyper::Request<Bytes>;
type Handler = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

struct Shared {
    requests: Mutex<Vec<Request>>,
    handler: Mutex<Handler>,
    takes_websockets: AtomicBool,
}

/// Speaks HTTP/1.1, HTTP/2 and WebSocket on ports 80 and 443, until it is dropped. It answers every
/// request with [`Site::GREETING`], unless told otherwise.
pub struct Site {
    pub name: String,
    pub address: IpAddr,
    shared: Arc<Shared>,
    _running: oneshot::Sender<()>,
}

impl Site {
    pub const GREETING: &str = "hello from the mock";

    /// With a fresh name under `.test`, and a private address.
    pub fn start() -> Self {
        Self::at(&name(), private_address().into())
    }

    pub fn at(name: &str, address: IpAddr) -> Self {
        let listeners =
            outside(|| [80, 443].map(|port| net::TcpListener::bind((address, port)).unwrap()));
        let (running, dropped) = oneshot::channel();
        let shared = Arc::new(Shared {
            requests: Mutex::default(),
            handler: Mutex::new(Arc::new(|_| reply::ok(Self::GREETING))),
            takes_websockets: true.into(),
        });
        let server = serve(
            listeners,
            authority::server_config(name, &["h2", "http/1.1"], false).into(),
            shared.clone(),
            dropped,
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        thread::spawn(move || runtime.block_on(server));
        dns::set(name, &[address]);
        Self {
            name: name.into(),
            address,
            shared,
            _running: running,
        }
    }

    #[must_use]
    pub fn answering(self, handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        *self.shared.handler.lock().unwrap() = Arc::new(handler);
        self
    }

    /// Has the handler answer a request for a WebSocket too.
    #[must_use]
    pub fn without_websockets(self) -> Self {
        self.shared.takes_websockets.store(false, Ordering::Relaxed);
        self
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// Every request so far, as `METHOD /path?query`.
    pub fn request_lines(&self) -> Vec<String> {
        let line = |it: &Request| format!("{} {}", it.method(), it.uri().path_and_query().unwrap());
        self.requests().iter().map(line).collect()
    }
}

async fn serve(
    listeners: [net::TcpListener; 2],
    tls: TlsAcceptor,
    shared: Arc<Shared>,
    mut dropped: oneshot::Receiver<()>,
) {
    let [plain, secure] = listeners.map(|listener| {
        listener.set_nonblocking(true).unwrap();
        TcpListener::from_std(listener).unwrap()
    });
    loop {
        let shared = shared.clone();
        tokio::select! {
            Ok((stream, _)) = plain.accept() => tokio::spawn(converse(stream, shared)),
            Ok((stream, _)) = secure.accept() => {
                let _ = stream.set_nodelay(true);
                let handshake = tls.accept(stream);
                tokio::spawn(async move {
                    if let Ok(stream) = handshake.await {
                        converse(stream, shared).await;
                    }
                })
            }
            _ = &mut dropped => return,
        };
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Shared>,
) {
    let service = service_fn(|request| respond(request, shared.clone()));
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().half_close(true);
    // A client may hang up as it likes.
    let _ = server
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await;
}

async fn respond(
    request: hyper::Request<Incoming>,
    shared: Arc<Shared>,
) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap_or_default().to_bytes();
    let request = Request::from_parts(head, body);
    shared.requests.lock().unwrap().push(request.clone());
    if request
        .headers()
        .get(UPGRADE)
        .is_some_and(|it| it == "websocket")
        && shared.takes_websockets.load(Ordering::Relaxed)
    {
        return Ok(websocket::accept(request));
    }
    let handler = shared.handler.lock().unwrap().clone();
    Ok(handler(&request))
}
