//! Keys and roots for the connections that the gate opens. Nothing is parsed before its first use.

mod authority;
mod client_auth;
pub mod hello;
mod verifier;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use agentrt_policy::Host;
use agentrt_protocol::gate::{AuthorityKey, GateConfig};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::{During, Error, plain};
use crate::limits;
use crate::peeked::Peeked;
use crate::shared_file::read_whole;
pub use authority::Authority;
pub use client_auth::noting_certificate_request;

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP1_0: &[u8] = b"http/1.0";
pub const HTTP2: &[u8] = b"h2";

/// Where Debian, Fedora, SUSE and Alpine keep the system's roots.
const SYSTEM_ROOTS: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Whose roots may vouch for a server.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trust {
    /// The host's and the profile's. An image must not choose who gets a secret.
    Operators,
    /// Also those that the container's own clients would have accepted.
    ContainersToo,
}

/// The names of application protocols, as ALPN has them.
type Protocols = Vec<Vec<u8>>;

pub struct Keys {
    authority: Authority,
    system_roots: Option<File>,
    further_roots: RootCertStore,
    /// The containers' PEM files, the latest last.
    bundles: RefCell<Vec<File>>,
    clients: RefCell<HashMap<Trust, Arc<ClientConfig>>>,
    servers: RefCell<HashMap<(Host, Protocols), Arc<ServerConfig>>>,
}

impl Keys {
    /// Opens every file that will be needed: later the gate cannot.
    pub fn new(config: &GateConfig, key: &AuthorityKey, bundle: File) -> Result<Self, Error> {
        let authority = Authority::with_key(&config.session, key)
            .map_err(io::Error::other)
            .during("read the key of the session's certificate authority")?;
        let further_roots = config.network.ca_file.as_deref().map(read_roots);
        Ok(Self {
            authority,
            system_roots: SYSTEM_ROOTS.iter().find_map(|path| File::open(path).ok()),
            further_roots: further_roots.unwrap_or(Ok(RootCertStore::empty()))?,
            bundles: vec![bundle].into(),
            clients: RefCell::default(),
            servers: RefCell::default(),
        })
    }

    /// Takes a container's bundle of roots, or takes it again because it has grown.
    pub fn trust(&self, bundle: File) {
        let inode = |file: &File| {
            rustix::fs::fstat(file)
                .ok()
                .map(|it| (it.st_dev, it.st_ino))
        };
        let mut bundles = self.bundles.borrow_mut();
        bundles.retain(|known| inode(known) != inode(&bundle));
        if bundles.len() == limits::BUNDLES {
            bundles.remove(0);
        }
        bundles.push(bundle);
        self.clients.borrow_mut().remove(&Trust::ContainersToo);
    }

    /// Shakes hands with `host` and verifies it, offering it the application `protocols`.
    pub async fn connect(
        &self,
        host: &Host,
        trust: Trust,
        protocols: &[&[u8]],
        stream: Peeked,
    ) -> io::Result<TlsStream<Peeked>> {
        let name = ServerName::try_from(bare(host)).map_err(io::Error::other)?;
        let config = self.client_config(trust).map_err(io::Error::other)?;
        let protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let connector = TlsConnector::from(config);
        let handshake = connector.with_alpn(protocols).connect(name, stream);
        tokio::time::timeout(limits::DIAL_TIME, handshake).await?
    }

    fn client_config(&self, trust: Trust) -> Result<Arc<ClientConfig>, rustls::Error> {
        if let Some(config) = self.clients.borrow().get(&trust) {
            return Ok(config.clone());
        }
        let mut roots = self.further_roots.clone();
        roots.add_parsable_certificates(self.system_roots.iter().flat_map(certificates));
        let mut config = client_config(roots.clone())?;
        if trust == Trust::ContainersToo {
            let listed = self
                .bundles
                .borrow()
                .iter()
                .flat_map(certificates)
                .collect();
            let verifier = verifier::Lenient::new(roots, listed)?;
            config
                .dangerous()
                .set_certificate_verifier(Arc::new(verifier));
        }
        let config = Arc::new(config);
        self.clients.borrow_mut().insert(trust, config.clone());
        Ok(config)
    }

    /// How the gate presents itself as `host`.
    pub fn server_config(&self, host: &Host, protocols: &[&[u8]]) -> io::Result<Arc<ServerConfig>> {
        let mut servers = self.servers.borrow_mut();
        let protocols: Protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let key = (host.clone(), protocols.clone());
        if let Some(config) = servers.get(&key) {
            return Ok(config.clone());
        }
        let (certificate, private_key) = self.authority.issue(host).map_err(io::Error::other)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|it| {
                it.with_no_client_auth()
                    .with_single_cert(vec![certificate], private_key)
            })
            .map_err(io::Error::other)?;
        config.alpn_protocols = protocols;
        config.session_storage = rustls::server::ServerSessionMemoryCache::new(32);
        if servers.len() >= limits::CERTIFICATES {
            servers.clear();
        }
        Ok(servers.entry(key).or_insert(Arc::new(config)).clone())
    }
}

#[expect(
    deprecated,
    reason = "the other provider needs more than a C compiler to build"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn client_config(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_cert_resolver(Arc::new(client_auth::NoCertificate)))
}

fn certificates(pem: &File) -> Vec<CertificateDer<'static>> {
    let pem = read_whole(pem).unwrap_or_default();
    CertificateDer::pem_slice_iter(&pem).flatten().collect()
}

fn read_roots(path: &Path) -> Result<RootCertStore, Error> {
    let unusable = |problem: String| Error::CaFile {
        path: path.into(),
        problem,
    };
    let pem = fs::read(path).map_err(|error| unusable(plain(&error)))?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        let added = certificate.ok().and_then(|der| roots.add(der).ok());
        added.ok_or_else(|| unusable(format!("certificate {} is damaged", roots.len() + 1)))?;
    }
    if roots.is_empty() {
        return Err(unusable("it holds no certificate".into()));
    }
    Ok(roots)
}

/// The host as a certificate names it: an IPv6 address has no brackets.
fn bare(host: &Host) -> String {
    match host {
        Host::Name(name) => name.as_str().into(),
        Host::Address(address) => address.to_string(),
    }
}
