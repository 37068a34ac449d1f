//! The two TLS handshakes of a connection that the gate opens. A failure of either is recorded with
//! its cure.

use std::io;

use agentrt_protocol::inside;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, client, server};

use super::{Dialled, Gate};
use crate::decide::{Destination, Refusal};
use crate::limits;
use crate::peeked::Peeked;
use crate::tls::{Trust, noting_certificate_request};

impl Gate {
    /// Verifies the server, and offers it the application `protocols`.
    pub async fn connect_tls(
        &self,
        server: Dialled,
        protocols: &[&[u8]],
    ) -> Result<client::TlsStream<Peeked>, Refusal> {
        let destination = server.destination;
        let trust = match self.vault.borrow().may_bind(&destination) {
            true => Trust::Operators,
            false => Trust::ContainersToo,
        };
        let handshake = self
            .tls
            .connect(&destination.host, trust, protocols, server.stream);
        let (stream, was_asked) = noting_certificate_request(handshake).await;
        let stream = stream.map_err(|error| self.record_failed_handshake(&destination, &error))?;
        // Under TLS 1.3 a server that insists says so only after the handshake, by ending the connection.
        if was_asked {
            let cure = self.end_to_end_cure(&destination);
            let why = format!(
                "the server asks for a client certificate, which the gate cannot pass on{cure}"
            );
            self.record_refusal(&destination, &Refusal::Distrusted(why));
        }
        Ok(stream)
    }

    /// Presents the gate to a client as `destination`, which speaks the application `protocols`.
    pub async fn accept_tls(
        &self,
        destination: &Destination,
        protocols: &[&[u8]],
        client: Peeked,
    ) -> Option<server::TlsStream<Peeked>> {
        let handshake = async {
            let config = self.tls.server_config(&destination.host, protocols)?;
            timeout(limits::PATIENCE, TlsAcceptor::from(config).accept(client)).await?
        };
        let error = match handshake.await {
            Ok(stream) => return Some(stream),
            Err(error) => error,
        };
        let cure = self.distrust_cure(destination);
        let why = format!("the client gave up on the gate's TLS: {error}{cure}");
        // Without an alert, it may only have lost interest.
        let refusal = match error.kind() {
            io::ErrorKind::InvalidData => Refusal::Distrusted(why),
            _ => Refusal::Upstream(why),
        };
        self.record_refusal(destination, &refusal);
        None
    }

    /// Node finishes the handshake before it looks at the certificate, and then just leaves.
    pub fn record_silent_client(&self, destination: &Destination) {
        let cure = self.distrust_cure(destination);
        let why = format!("the client left the gate's TLS without a request{cure}");
        self.record_refusal(destination, &Refusal::Upstream(why));
    }

    pub fn record_failed_handshake(&self, destination: &Destination, error: &io::Error) -> Refusal {
        let cure = self.end_to_end_cure(destination);
        let refusal = match certificate_flaw(error) {
            Some(flaw) => Refusal::Unverified(flaw + &cure),
            None => Refusal::Upstream(format!(
                "the handshake with the server failed: {error}{cure}"
            )),
        };
        self.record_refusal(destination, &refusal);
        refusal
    }

    fn distrust_cure(&self, destination: &Destination) -> String {
        format!(
            "; it must trust {}/{}{}",
            inside::DIRECTORY,
            inside::AUTHORITY,
            self.end_to_end_cure(destination)
        )
    }
}

/// What is wrong with the server's certificate, if that is why the handshake failed.
fn certificate_flaw(error: &io::Error) -> Option<String> {
    let rustls::Error::InvalidCertificate(flaw) = error.get_ref()?.downcast_ref()? else {
        return None;
    };
    Some(match flaw {
        rustls::CertificateError::UnknownIssuer => {
            "the server's certificate has an unknown issuer, so nothing was sent; \
             the operator can add its root to network.ca_file"
                .into()
        }
        rustls::CertificateError::Other(flaw) => format!(
            "the server's certificate is bad, perhaps self-signed, so nothing was sent: {:.300}",
            flaw.to_string()
        ),
        _ => format!(
            "the server's certificate is bad, so nothing was sent: {:.300}",
            flaw.to_string()
        ),
    })
}
