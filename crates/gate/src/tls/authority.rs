//! The session's certificate authority. Its key exists only in this process's memory.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use agentrt_policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// An authority that can vouch for `hosts` and the names below them, and for nothing else.
    pub fn new(session: &str, hosts: &[&Host]) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = named(&format!("agentrt session {session:.12}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(hosts));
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

/// An organisation rather than a common name, which some verifiers would hold to the constraints.
fn named(organisation: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, organisation);
    name
}

/// A kind of name that no constraint mentions is unconstrained, so both kinds are always mentioned.
fn constraints(hosts: &[&Host]) -> NameConstraints {
    let range =
        |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let subtree = |host: &&Host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.as_str().into()),
        Host::Address(address) => range(*address, if address.is_ipv4() { 32 } else { 128 }),
    };
    let mut permitted_subtrees: Vec<_> = hosts.iter().map(subtree).collect();
    let mut excluded_subtrees = Vec::new();
    let names = hosts
        .iter()
        .filter(|host| matches!(host, Host::Name(_)))
        .count();
    if names == 0 {
        permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    }
    if names == hosts.len() {
        let everything: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        excluded_subtrees.extend(everything.map(|address| range(address, 0)));
    }
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees,
    }
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    /// Whether a client accepts what an authority for `constrained_to` signs for `host`.
    fn accepted(constrained_to: &str, host: &str) -> bool {
        let host: Host = host.parse().unwrap();
        let authority = Authority::new("test", &[&constrained_to.parse().unwrap()]).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(authority.0.der().clone()).unwrap();
        let provider = crate::tls::provider();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        let verifier = verifier.build().unwrap();
        let (certificate, _) = authority.issue(&host).unwrap();
        let name = crate::tls::bare(&host).try_into().unwrap();
        verifier
            .verify_server_cert(&certificate, &[], &name, &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn even_its_own_key_cannot_vouch_for_another_host() {
        assert!(accepted("api.test", "api.test"));
        assert!(accepted("api.test", "eu.api.test"));
        assert!(!accepted("api.test", "bank.test"));
        assert!(!accepted("api.test", "notapi.test"));
        assert!(!accepted("api.test", "192.0.2.1"));
        assert!(accepted("192.0.2.1", "192.0.2.1"));
        assert!(!accepted("192.0.2.1", "192.0.2.2"));
        assert!(!accepted("192.0.2.1", "[2001:db8::1]"));
        assert!(!accepted("192.0.2.1", "bank.test"));
    }
}
