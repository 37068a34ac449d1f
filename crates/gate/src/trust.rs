//! The files through which the workload comes to trust the session's authority. Pure.

use agentrt_protocol::inside::{AUTHORITY, TRUST_BUNDLE, TRUST_STORE};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// Each file's name in [`agentrt_protocol::inside::DIRECTORY`], with its content.
///
/// Most variables that name a bundle replace the trust store, so the bundles repeat the image's own
/// roots. The authority comes first, where no flaw further down can hide it.
pub fn files(image_roots_pem: &[u8], authority_pem: &str) -> Vec<(&'static str, Vec<u8>)> {
    let bundle = [authority_pem.as_bytes(), b"\n", image_roots_pem].concat();
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&bundle)
        .map_while(Result::ok)
        .collect();
    vec![
        (AUTHORITY, authority_pem.into()),
        (TRUST_STORE, java_key_store(&certificates)),
        (TRUST_BUNDLE, bundle),
    ]
}

/// The JKS format. Unlike with PKCS #12, the JVM reads its certificates when given no password.
fn java_key_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const CREATED: u64 = 0;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(CREATED.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    // The checksum, for programs that give the customary password. The phrase is the format's.
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for unit in "changeit".encode_utf16() {
        checksum.update(&unit.to_be_bytes());
    }
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certificate(name: &str) -> rcgen::Certificate {
        rcgen::generate_simple_self_signed([name.into()])
            .unwrap()
            .cert
    }

    #[test]
    fn a_damaged_image_bundle_hides_neither_the_authority_nor_earlier_roots() {
        let (authority, root) = (certificate("authority.test"), certificate("root.test"));
        let image = root.pem() + "-----BEGIN CERTIFICATE-----\n!!";
        let files = files(image.as_bytes(), &authority.pem());
        let (_, store) = files.iter().find(|(name, _)| *name == TRUST_STORE).unwrap();
        assert_eq!(store[8..12], 2u32.to_be_bytes());
        for certificate in [authority, root] {
            assert!(memchr::memmem::find(store, certificate.der()).is_some());
        }
    }
}
