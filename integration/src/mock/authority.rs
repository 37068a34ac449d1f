//! The certificate authority of the mocks.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, LazyLock, Once};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::ring;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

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

/// Adds it to the machine's own roots, where a public site's would be.
pub fn trust_on_the_machine() {
    static ADDED: Once = Once::new();
    ADDED.call_once(|| {
        crate::machine::engine_name();
        let bundle = File::options()
            .append(true)
            .open("/etc/ssl/certs/ca-certificates.crt");
        bundle
            .unwrap()
            .write_all(authority_pem().as_bytes())
            .unwrap();
    });
}

#[expect(
    deprecated,
    reason = "the other provider needs more than a C compiler to build"
)]
pub(super) fn server_config(
    name: &str,
    protocols: &[&str],
    verifies_clients: bool,
) -> Arc<ServerConfig> {
    let provider = Arc::new(ring::default_provider());
    let mut clients = WebPkiClientVerifier::no_client_auth();
    if verifies_clients {
        let mut roots = RootCertStore::empty();
        roots.add(AUTHORITY.der().clone()).unwrap();
        clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap();
    }
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = params.signed_by(&key, &AUTHORITY).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(
            vec![certificate.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        );
    let mut config = config.unwrap();
    config.alpn_protocols = protocols
        .iter()
        .map(|name| name.as_bytes().into())
        .collect();
    Arc::new(config)
}
