//! Verifies a server as the container's own clients would have.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// OpenSSL also accepts a server whose own, self-signed certificate is among its roots.
#[derive(Debug)]
pub struct Lenient {
    strict: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl Lenient {
    pub fn new(
        mut roots: RootCertStore,
        listed: Vec<CertificateDer<'static>>,
    ) -> Result<Self, Error> {
        roots.add_parsable_certificates(listed.iter().cloned());
        let strict = WebPkiServerVerifier::builder_with_provider(roots.into(), super::provider());
        let strict = strict
            .build()
            .map_err(|error| Error::General(error.to_string()))?;
        Ok(Self { strict, listed })
    }
}

impl ServerCertVerifier for Lenient {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.strict.verify_server_cert(own, chain, name, ocsp, now) {
            // The dates are checked before this flaw is found.
            Err(Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.listed.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

    use super::*;

    /// As `openssl req -x509` makes it.
    fn self_signed() -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["own.test".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .self_signed(&KeyPair::generate().unwrap())
            .unwrap()
            .into()
    }

    #[test]
    fn a_listed_certificate_vouches_for_its_own_name_alone() {
        let listed = self_signed();
        let other = self_signed();
        let verifier = Lenient::new(RootCertStore::empty(), vec![listed.clone()]).unwrap();
        let accepts = |certificate, name: &'static str| {
            let name = name.try_into().unwrap();
            verifier
                .verify_server_cert(certificate, &[], &name, &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(&listed, "own.test"));
        assert!(!accepts(&listed, "bank.test"));
        assert!(!accepts(&other, "own.test"));
    }
}
