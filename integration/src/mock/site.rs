//! A web site with a name, an address and a certificate of its own.

use std::convert::Infallible;
use std::net::{self, IpAddr};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::{dns, private_address};
use crate::{outside, unique};

pub type Request = hyper::Request<Bytes>;
type Requests = Arc<Mutex<Vec<Request>>>;

static AUTHORITY: LazyLock<CertifiedIssuer<KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "mock authority");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

/// The root that signs every site's certificate.
pub fn authority_pem() -> String {
    AUTHORITY.pem()
}

/// Answers every request on ports 80 and 443 with [`Site::GREETING`], until it is dropped.
pub struct Site {
    pub name: String,
    pub address: IpAddr,
    requests: Requests,
    _running: oneshot::Sender<()>,
}

impl Site {
    pub const GREETING: &str = "hello from the mock";

    /// With a fresh name under `.test`, and a private address.
    pub fn start() -> Self {
        Self::at(
            &format!("{}.test", unique("site")),
            private_address().into(),
        )
    }

    pub fn at(name: &str, address: IpAddr) -> Self {
        let listeners =
            outside(|| [80, 443].map(|port| net::TcpListener::bind((address, port)).unwrap()));
        let (running, dropped) = oneshot::channel();
        let requests = Requests::default();
        let server = serve(listeners, acceptor(name), requests.clone(), dropped);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        thread::spawn(move || runtime.block_on(server));
        dns::set(name, &[address]);
        Self {
            name: name.into(),
            address,
            requests,
            _running: running,
        }
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

#[expect(
    deprecated,
    reason = "the other provider needs more than a C compiler to build"
)]
fn acceptor(name: &str) -> TlsAcceptor {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new([name.to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &AUTHORITY).unwrap();
    let config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
    Arc::new(config.unwrap()).into()
}

async fn serve(
    listeners: [net::TcpListener; 2],
    tls: TlsAcceptor,
    requests: Requests,
    mut dropped: oneshot::Receiver<()>,
) {
    let [plain, secure] = listeners.map(|listener| {
        listener.set_nonblocking(true).unwrap();
        TcpListener::from_std(listener).unwrap()
    });
    loop {
        let requests = requests.clone();
        tokio::select! {
            Ok((stream, _)) = plain.accept() => tokio::spawn(converse(stream, requests)),
            Ok((stream, _)) = secure.accept() => {
                let handshake = tls.accept(stream);
                tokio::spawn(async move {
                    if let Ok(stream) = handshake.await {
                        converse(stream, requests).await;
                    }
                })
            }
            _ = &mut dropped => return,
        };
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, requests: Requests) {
    let respond = |request: hyper::Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap_or_default().to_bytes();
        requests
            .lock()
            .unwrap()
            .push(Request::from_parts(head, body));
        Ok::<_, Infallible>(hyper::Response::new(Full::<Bytes>::from(Site::GREETING)))
    };
    // A client may hang up as it likes.
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service_fn(respond))
        .await;
}
