//! What happens on a connection to an allowed destination, whether it came by CONNECT or by capture.

use std::io;
use std::rc::Rc;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::{Connection, Dialled, End, Limit, Peeked, relay};
use crate::decide::opening::{Scrutiny, starts_tls};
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
    Http {
        version2: bool,
    },
    Tls {
        protocols: Vec<&'static [u8]>,
    },
    /// With TLS that stays closed.
    Closed,
}

pub async fn tunnel(connection: &Rc<Connection>, mut client: Peeked, mut server: Dialled) {
    let (gate, destination) = (&connection.gate, &server.destination);
    let scrutiny = Scrutiny::of(
        destination.port,
        gate.inspects(destination),
        server.is_shared,
    );
    let passes_unread = match scrutiny {
        _ if server.end == End::Inside => true,
        Scrutiny::None => true,
        Scrutiny::IfWeb => !begins_with_tls(&mut client, &mut server.stream).await,
        Scrutiny::Name | Scrutiny::Requests => false,
    };
    if passes_unread {
        return relay::both_ways(connection, client, server.stream).await;
    }
    match timeout(
        limits::PATIENCE,
        opening(&mut client, destination, scrutiny),
    )
    .await
    {
        Ok(Ok(Ok(Opening::Closed))) => relay::both_ways(connection, client, server.stream).await,
        Ok(Ok(Ok(Opening::Tls { protocols }))) => {
            Box::pin(http::serve_opened(connection, client, server, &protocols)).await;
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

/// Waits for either side to speak, since in many protocols the server is first. Nothing is consumed.
async fn begins_with_tls(client: &mut Peeked, server: &mut Peeked) -> bool {
    let mut first = Vec::with_capacity(2048);
    tokio::select! {
        biased;
        _ = client.read_buf(&mut first) => {}
        _ = server.peek::<1>() => {}
    }
    let is_tls = starts_tls(&first);
    client.unread(first);
    is_tls
}

/// Looks at the client's first bytes, and leaves them to be read again. Port 80 carries HTTP, port
/// 443 carries TLS, and another port may carry either.
async fn opening(
    client: &mut Peeked,
    destination: &Destination,
    scrutiny: Scrutiny,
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
            let is_another_protocol = scrutiny == Scrutiny::IfWeb && protocols.is_empty();
            let checked = match hello.server_name.as_deref() {
                // Many clients of databases and queues give no name.
                None if is_another_protocol => Ok(()),
                given => check_server_name(destination, given),
            };
            Ok(checked.map(
                |()| match is_another_protocol || scrutiny == Scrutiny::Name {
                    true => Opening::Closed,
                    false => Opening::Tls { protocols },
                },
            ))
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(Refusal::Ambiguous(
            "it did not start with a TLS ClientHello",
        ))),
        Err(error) => Err(error),
    }
}
