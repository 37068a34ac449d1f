//! Telling what a connection carries, on a port that has no fixed protocol.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use crate::decide::Refusal;
use crate::decide::opening::Protocol;
use crate::limits;
use crate::peeked::Peeked;

/// A client that stops for this long, before it is known what it speaks, is waiting for an answer.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq)]
pub enum Sniffed {
    /// What has not been passed on has been put back.
    Carries(Protocol),
    /// As `Carries`, for a client that was slow. The server has had some of its bytes, so another
    /// connection is needed.
    Late(Protocol),
    /// The client left without a word.
    Nothing,
    /// The connection must be closed.
    Refused(Refusal),
}

/// Reads until either side has said enough, since in many protocols the server is first.
pub async fn sniff(
    client: &mut Peeked<impl AsyncRead + AsyncWrite + Unpin>,
    server: &mut Peeked<impl AsyncRead + AsyncWrite + Unpin>,
) -> Sniffed {
    let mut from_client = Vec::with_capacity(2048);
    let mut from_server = Vec::with_capacity(64);
    let protocol = loop {
        let has_begun = !from_client.is_empty();
        tokio::select! {
            biased;
            read = client.read_buf(&mut from_client) => match Protocol::of_client(&from_client) {
                Some(protocol) => break protocol,
                // The HTTP server refuses a head of this length.
                None if from_client.len() > limits::HEAD_BYTES => break Protocol::Http1,
                None if matches!(read, Ok(1..)) => {}
                None if from_client.is_empty() => return Sniffed::Nothing,
                // Half a line is no request, and nothing can follow it.
                None => break Protocol::Other,
            },
            _ = server.read_buf(&mut from_server) => break Protocol::of_server(&from_server),
            () = sleep(PAUSE), if has_begun => {
                let outcome = relay_while_unknown(client, server, from_client).await;
                return outcome.unwrap_or(Sniffed::Refused(Refusal::Upstream("the connection broke".into())));
            }
        }
    };
    client.unread(from_client);
    server.unread(from_server);
    Sniffed::Carries(protocol)
}

/// Relays a conversation whose first line, which is `said` so far, may never end, as after a bare `PING`.
///
/// The bytes that would make that line a request, or a hello of TLS, are never passed on. The gate could
/// not check the Host of a request whose beginning the server has already.
async fn relay_while_unknown(
    client: &mut Peeked<impl AsyncRead + AsyncWrite + Unpin>,
    server: &mut Peeked<impl AsyncRead + AsyncWrite + Unpin>,
    mut said: Vec<u8>,
) -> io::Result<Sniffed> {
    let mut passed_on = 0;
    let mut answer = Vec::with_capacity(2048);
    let mut has_answered = false;
    let mut server_is_done = false;
    loop {
        server.write_all(&said[passed_on..]).await?;
        server.flush().await?;
        passed_on = said.len();
        tokio::select! {
            read = client.read_buf(&mut said) => match Protocol::of_client(&said) {
                None if !matches!(read, Ok(1..)) => break,
                None if said.len() <= limits::HEAD_BYTES => {}
                Some(Protocol::Other) => break,
                Some(protocol) if !has_answered => {
                    client.unread(said);
                    return Ok(Sniffed::Late(protocol));
                }
                _ => return Ok(Sniffed::Refused(Refusal::Ambiguous(
                    "it began as another protocol, and went on as HTTP or TLS might",
                ))),
            },
            // A server can be made to speak by now, so that no longer tells what it is.
            read = server.read_buf(&mut answer), if !server_is_done => {
                has_answered = true;
                server_is_done = !matches!(read, Ok(1..));
                client.write_all(&answer).await?;
                client.flush().await?;
                answer.clear();
                if server_is_done {
                    client.shutdown().await?;
                }
            }
        }
    }
    client.unread(said.split_off(passed_on));
    Ok(Sniffed::Carries(Protocol::Other))
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    /// The client sends `first`, waits for the server's answer to it, and sends `second`. Returns the
    /// outcome, and what is left for the relay. The server has had `first` alone.
    fn converse(first: &[u8], second: &[u8]) -> (Sniffed, Vec<u8>) {
        let (mut client, clients_end) = duplex(4096);
        let (mut server, servers_end) = duplex(4096);
        let gate = async {
            let mut clients_end = Peeked::from(clients_end);
            let sniffed = sniff(&mut clients_end, &mut Peeked::from(servers_end)).await;
            (sniffed, clients_end.early.to_vec())
        };
        let peers = async {
            client.write_all(first).await.unwrap();
            server.read_exact(&mut vec![0; first.len()]).await.unwrap();
            server.write_all(b"!").await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), b'!');
            client.write_all(second).await.unwrap();
            assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        runtime.block_on(async { tokio::join!(gate, peers).0 })
    }

    #[test]
    fn a_short_first_message_gets_its_answer() {
        for first in [&b"PING"[..], b"a", b"\n", b"\x16"] {
            assert_eq!(
                converse(first, b"x\0"),
                (Sniffed::Carries(Protocol::Other), b"x\0".into())
            );
        }
    }

    #[test]
    fn a_pause_does_not_get_a_request_past_the_gate() {
        for (first, second) in [
            (&b"GET / HT"[..], &b"TP/1.1\r\nHost: other.test\r\n\r\n"[..]),
            (b"\r\n", b"PRI * HTTP/2.0\r\n"),
            (b"\x16\x03", b"\x01\x02\x00"),
        ] {
            assert!(matches!(
                converse(first, second).0,
                Sniffed::Refused(Refusal::Ambiguous(_))
            ));
        }
    }
}
