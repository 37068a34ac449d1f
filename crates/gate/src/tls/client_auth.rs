//! Noticing that a server asks for a client certificate. The gate has none, as a workload's key stays with it.

use std::cell::Cell;
use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

tokio::task_local! {
    /// rustls tells of the request only to the resolver, which all connections share.
    static WAS_ASKED: Cell<bool>;
}

/// Runs a client's `handshake`, and also returns whether the server asked for a certificate.
pub async fn noting_certificate_request<T>(handshake: impl Future<Output = T>) -> (T, bool) {
    WAS_ASKED
        .scope(Cell::new(false), async {
            (handshake.await, WAS_ASKED.with(Cell::get))
        })
        .await
}

#[derive(Debug)]
pub(super) struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        // This fails only if nobody wants to know.
        let _ = WAS_ASKED.try_with(|was_asked| was_asked.set(true));
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
