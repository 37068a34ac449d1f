//! The session's certificate authority. Its key is never written to a file.

use agentrt_policy::Host;
use agentrt_protocol::gate::AuthorityKey;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Authority(Issuer<'static, KeyPair>);

impl Authority {
    /// The certificate of a new one, as PEM, and its key.
    pub fn generate(session: &str) -> Result<(String, AuthorityKey), rcgen::Error> {
        let key = new_key()?;
        let certificate = description(session).self_signed(&key)?;
        Ok((certificate.pem(), AuthorityKey(key.serialize_pem())))
    }

    /// The one that was generated for `session`.
    pub fn with_key(session: &str, key: &AuthorityKey) -> Result<Self, rcgen::Error> {
        let key = KeyPair::from_pem_and_sign_algo(&key.0, &PKCS_ECDSA_P256_SHA256)?;
        Ok(Self(Issuer::new(description(session), key)))
    }

    pub fn issue(
        &self,
        host: &Host,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut params = CertificateParams::new([super::bare(host)])?;
        params.distinguished_name = named("agentrt gate");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((params.signed_by(&key, &self.0)?.into(), key.into()))
    }
}

/// It has no name constraints, since `agentrt allow` can add any host later.
fn description(session: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named(&format!("agentrt session {session:.12}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// rcgen's default is P-384, on which both ends of each handshake would spend milliseconds.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

/// An organisation rather than a common name, which some verifiers would take for a host.
fn named(organisation: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, organisation);
    name
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;
    use rustls::pki_types::pem::PemObject;

    use super::*;

    /// Whether a client that wants `name` accepts what the authority signs for `host`.
    fn accepted(host: &str, name: &str) -> bool {
        let (pem, key) = Authority::generate("test").unwrap();
        let authority = Authority::with_key("test", &key).unwrap();
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap())
            .unwrap();
        let provider = crate::tls::provider();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        let verifier = verifier.build().unwrap();
        let (certificate, _) = authority.issue(&host.parse().unwrap()).unwrap();
        let name = name.try_into().unwrap();
        verifier
            .verify_server_cert(&certificate, &[], &name, &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn a_certificate_is_for_one_host() {
        assert!(accepted("api.test", "api.test"));
        assert!(!accepted("api.test", "eu.api.test"));
        assert!(accepted("192.0.2.1", "192.0.2.1"));
        assert!(accepted("[2001:db8::1]", "2001:db8::1"));
        assert!(!accepted("192.0.2.1", "192.0.2.2"));
    }
}
