//! What happens on a connection to an allowed destination, whether it came by CONNECT or by capture.

use std::io;
use std::rc::Rc;

use tokio::time::timeout;

use super::{Connection, Dialled, End, Limit, Peeked, relay};
use crate::decide::request::check_server_name;
use crate::decide::{Destination, Refusal};
use crate::tls::hello;
use crate::{http, limits};

/// The first byte of a TLS handshake record.
const HANDSHAKE: u8 = 0x16;
/// A fatal `access_denied` alert, which gives the client something better to print than a reset.
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

/// How a client began.
enum Opening {
    Http { version2: bool },
    Tls { protocols: Vec<&'static [u8]> },
}

pub async fn tunnel(connection: &Rc<Connection>, mut client: Peeked, server: Dialled) {
    let (gate, destination) = (&connection.gate, &server.destination);
    let inspected = gate.inspects(destination);
    if server.end == End::Inside || !inspected && !matches!(destination.port, 80 | 443) {
        // The server may be the one to speak first.
        return relay::both_ways(connection, client, server.stream).await;
    }
    match timeout(limits::PATIENCE, opening(&mut client, destination)).await {
        Ok(Ok(Ok(Opening::Tls { .. }))) if !inspected => {
            relay::both_ways(connection, client, server.stream).await;
        }
        Ok(Ok(Ok(Opening::Tls { protocols }))) => {
            Box::pin(http::serve_inspected(
                connection, client, server, &protocols,
            ))
            .await;
        }
        Ok(Ok(Ok(Opening::Http { version2 }))) => {
            Box::pin(http::serve_plain(connection, client, server, version2)).await;
        }
        Ok(Ok(Err(refusal))) => {
            gate.record_refusal(destination, &refusal);
            let _ = client.stream.try_write(&ACCESS_DENIED);
        }
        Ok(Err(_)) => {}
        Err(_) => gate.record_limit(Limit::SlowClient),
    }
}

/// Looks at the client's first bytes, and leaves them to be read again. Port 80 carries HTTP, port
/// 443 carries TLS, and another inspected port may carry either.
async fn opening(
    client: &mut Peeked,
    destination: &Destination,
) -> io::Result<Result<Opening, Refusal>> {
    let tls = match destination.port {
        80 => false,
        443 => true,
        _ => client.peek().await? == [HANDSHAKE],
    };
    if !tls {
        let version2 = client.peek().await? == *b"PRI ";
        return Ok(Ok(Opening::Http { version2 }));
    }
    match hello::read(client).await {
        Ok(hello) => {
            client.unread(hello.bytes);
            let protocols = hello.protocols;
            let checked = check_server_name(destination, hello.server_name.as_deref());
            Ok(checked.map(|()| Opening::Tls { protocols }))
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(Refusal::Ambiguous(
            "it did not start with a TLS ClientHello",
        ))),
        Err(error) => Err(error),
    }
}
