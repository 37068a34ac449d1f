//! The session's certificate authority. Its key exists only in this process's memory.

use agentrt_policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// It has no name constraints, since `agentrt allow` can add any host later.
    pub fn new(session: &str) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = named(&format!("agentrt session {session:.12}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub fn pem(&self) -> String {
        self.0.pem()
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
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?.into(), key.into()))
    }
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

    use super::*;

    /// Whether a client that wants `name` accepts what the authority signs for `host`.
    fn accepted(host: &str, name: &str) -> bool {
        let authority = Authority::new("test").unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(authority.0.der().clone()).unwrap();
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
