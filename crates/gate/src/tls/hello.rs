//! Reading a ClientHello, however it is split, without taking part in the handshake.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{HTTP1, HTTP2};
use crate::limits;

pub struct Hello {
    /// Every byte that was read.
    pub bytes: Vec<u8>,
    pub server_name: Option<String>,
    /// The application protocols that the client offers.
    pub protocols: Vec<Vec<u8>>,
}

impl Hello {
    /// The versions of HTTP among them, best first.
    pub fn http_versions(&self) -> Vec<&'static [u8]> {
        let is_offered = |version: &&[u8]| self.protocols.iter().any(|it| it == version);
        [HTTP2, HTTP1].into_iter().filter(is_offered).collect()
    }
}

/// Fails with `InvalidData` if the client does not speak TLS.
pub async fn read(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Hello> {
    let mut acceptor = Acceptor::default();
    let mut bytes = Vec::with_capacity(2048);
    while bytes.len() < limits::HEAD_BYTES {
        let start = bytes.len();
        if client.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fresh = &bytes[start..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh)?;
            let accepted = acceptor.accept().map_err(|_| io::ErrorKind::InvalidData)?;
            if let Some(accepted) = accepted {
                let hello = accepted.client_hello();
                return Ok(Hello {
                    server_name: hello.server_name().map(String::from),
                    protocols: hello.alpn().into_iter().flatten().map(Vec::from).collect(),
                    bytes,
                });
            }
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use rustls::{ClientConnection, RootCertStore};
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn client_hello(name: &'static str) -> Vec<u8> {
        let config = crate::tls::client_config(RootCertStore::empty()).unwrap();
        let mut client = ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[tokio::test]
    async fn a_hello_in_many_records_and_single_bytes_is_read_whole() {
        let whole = client_hello("api.test");
        let record = |piece: &[u8]| [&whole[..3], &[0, piece.len() as u8], piece].concat();
        let split: Vec<u8> = whole[5..].chunks(40).flat_map(record).collect();
        let (mut near, mut far) = tokio::io::duplex(1);
        let (hello, sent) = tokio::join!(read(&mut far), near.write_all(&split));
        sent.unwrap();
        let hello = hello.unwrap();
        assert_eq!(hello.server_name.as_deref(), Some("api.test"));
        assert_eq!(hello.bytes, split);
    }

    #[tokio::test]
    async fn other_protocols_and_half_a_hello_are_told_apart() {
        let kind = async |mut bytes: &[u8]| read(&mut bytes).await.err().map(|error| error.kind());
        assert_eq!(
            kind(b"SSH-2.0-x\r\n").await,
            Some(io::ErrorKind::InvalidData)
        );
        let half = &client_hello("api.test")[..50];
        assert_eq!(kind(half).await, Some(io::ErrorKind::UnexpectedEof));
    }
}
