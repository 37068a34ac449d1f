//! Telling what a connection carries, on a port that has no fixed protocol.

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::decide::opening::Protocol;
use crate::limits;
use crate::peeked::Peeked;

/// Reads until either side has said enough, since in many protocols the server is first. All that was
/// read is put back. `None` if the client left without a word.
pub async fn sniff(
    client: &mut Peeked<impl AsyncRead + Unpin>,
    server: &mut Peeked<impl AsyncRead + Unpin>,
) -> Option<Protocol> {
    let mut from_client = Vec::with_capacity(2048);
    let mut from_server = Vec::with_capacity(64);
    let protocol = loop {
        tokio::select! {
            biased;
            read = client.read_buf(&mut from_client) => match Protocol::of_client(&from_client) {
                Some(protocol) => break Some(protocol),
                // The HTTP server refuses a head of this length.
                None if from_client.len() > limits::HEAD_BYTES => break Some(Protocol::Http1),
                None if matches!(read, Ok(1..)) => {}
                None if from_client.is_empty() => break None,
                // Half a line is no request, and nothing can follow it.
                None => break Some(Protocol::Other),
            },
            _ = server.read_buf(&mut from_server) => break Some(Protocol::of_server(&from_server)),
        }
    };
    client.unread(from_client);
    server.unread(from_server);
    protocol
}
