//! A key store for the JVM.

use super::certificates::Certificate;

/// The JKS format. Unlike with PKCS #12, the JVM reads its certificates when given no password.
pub(super) fn key_store(certificates: &[Certificate]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const CREATED: u64 = 0;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();

    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    store.reserve(certificates.iter().map(|it| it.len() + 64).sum());
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(CREATED.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend_from_slice(certificate);
    }
    // The checksum, for programs that give the customary password. The phrase is the format's.
    let mut checksum = sha1dc::Hasher::new();
    for unit in "changeit".encode_utf16() {
        checksum.update(&unit.to_be_bytes());
    }
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    // It guards nothing, so a collision is no matter.
    let checksum = checksum
        .finalize()
        .unwrap_or_else(|collision| collision.digest());
    store.extend(checksum.as_bytes());
    store
}
