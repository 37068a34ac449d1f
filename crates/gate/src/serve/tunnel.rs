//! What happens on a connection to an allowed destination, whether it came by CONNECT or by capture.

use std::io;
use std::rc::Rc;

use tokio::time::timeout;

use super::relay;
use super::sniff::{Sniffed, sniff};
use crate::decide::opening::{Protocol, Scrutiny};
use crate::decide::request::check_server_name;
use crate::decide::{Destination, Refusal};
use crate::peeked::Peeked;
use crate::state::{Connection, Dialled, End, Limit, Purpose};
use crate::tls::hello::{self, Hello};
use crate::{http, limits};

/// The first byte of a TLS handshake record.
const HANDSHAKE: u8 = 0x16;
/// A fatal `access_denied` alert, which gives the client something better to print than a reset.
const ACCESS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];

pub async fn tunnel(connection: &Rc<Connection>, mut client: Peeked, mut server: Dialled) {
    let gate = &connection.gate;
    let port = server.destination.port;
    let scrutiny = match server.end {
        End::Inside => Scrutiny::None,
        _ => Scrutiny::of(port, gate.inspects(&server.destination), server.is_shared),
    };
    let protocol = match scrutiny {
        Scrutiny::None => Protocol::Other,
        Scrutiny::IfWeb => match Box::pin(sniff(&mut client, &mut server.stream)).await {
            Sniffed::Carries(protocol) => protocol,
            Sniffed::Late(protocol) => {
                // A refusal has been recorded.
                let Ok(another) = dial_again(connection, &server.destination).await else {
                    return;
                };
                server = another;
                protocol
            }
            // The server may still have something to say.
            Sniffed::Nothing => Protocol::Other,
            Sniffed::Refused(refusal) => return gate.record_refusal(&server.destination, &refusal),
        },
        Scrutiny::Name | Scrutiny::Requests => {
            match timeout(limits::PATIENCE, web_protocol(&mut client, port)).await {
                Ok(Ok(protocol)) => protocol,
                Ok(Err(_client_left)) => return,
                Err(_elapsed) => return gate.record_limit(Limit::SlowClient),
            }
        }
    };
    match protocol {
        Protocol::Other => relay::both_ways(connection, client, server.stream).await,
        Protocol::Tls => Box::pin(serve_tls(connection, client, server, scrutiny)).await,
        Protocol::Http1 | Protocol::Http2 => {
            let version2 = protocol == Protocol::Http2;
            Box::pin(http::serve_plain(connection, client, server, version2)).await;
        }
    }
}

/// Where only the web is spoken: port 80 carries HTTP, port 443 carries TLS, and another port either.
async fn web_protocol(client: &mut Peeked, port: u16) -> io::Result<Protocol> {
    if port == 443 || port != 80 && client.peek().await? == [HANDSHAKE] {
        Ok(Protocol::Tls)
    } else if client.peek().await? == *b"PRI " {
        Ok(Protocol::Http2)
    } else {
        Ok(Protocol::Http1)
    }
}

async fn serve_tls(
    connection: &Rc<Connection>,
    mut client: Peeked,
    server: Dialled,
    scrutiny: Scrutiny,
) {
    let gate = &connection.gate;
    let refuse = |client: &Peeked, refusal| {
        gate.record_refusal(&server.destination, &refusal);
        // The connection closes whether or not the alert fits.
        let _ = client.stream.try_write(&ACCESS_DENIED);
    };
    let mut hello = match timeout(limits::PATIENCE, hello::read(&mut client)).await {
        Ok(Ok(hello)) => hello,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            return refuse(
                &client,
                Refusal::Ambiguous("it did not start with a TLS ClientHello"),
            );
        }
        Ok(Err(_client_left)) => return,
        Err(_elapsed) => return gate.record_limit(Limit::SlowClient),
    };
    client.unread(std::mem::take(&mut hello.bytes));

    let http_versions = hello.http_versions();
    let may_be_anything = scrutiny == Scrutiny::IfWeb && http_versions.is_empty();
    // Many clients of databases and queues give no name. The gate then gives the allowed one.
    if (hello.server_name.is_some() || !may_be_anything)
        && let Err(refusal) = check_server_name(&server.destination, hello.server_name.as_deref())
    {
        return refuse(&client, refusal);
    }
    if scrutiny == Scrutiny::Name {
        relay::both_ways(connection, client, server.stream).await;
    } else if may_be_anything {
        Box::pin(open_and_look(connection, client, server, &hello)).await;
    } else {
        Box::pin(http::serve_opened(
            connection,
            client,
            server,
            &http_versions,
        ))
        .await;
    }
}

/// Opens TLS whose client has not said that it speaks HTTP. It need not say so, and Node does not.
async fn open_and_look(
    connection: &Rc<Connection>,
    client: Peeked,
    server: Dialled,
    hello: &Hello,
) {
    let gate = &connection.gate;
    let destination = server.destination.clone();
    let offered: Vec<_> = hello.protocols.iter().map(Vec::as_slice).collect();
    let Ok(server) = gate.connect_tls(server, &offered).await else {
        // The connection closes whether or not the alert fits.
        let _ = client.stream.try_write(&ACCESS_DENIED);
        return;
    };
    let chosen = server.get_ref().1.alpn_protocol();
    let Some(client) = gate
        .accept_tls(&destination, chosen.as_slice(), client)
        .await
    else {
        return;
    };
    let mut client = Peeked::from(client);
    let mut server = Peeked::from(server);
    let protocol = match sniff(&mut client, &mut server).await {
        Sniffed::Carries(protocol) => protocol,
        Sniffed::Late(protocol) => {
            // A failure of either step has been recorded.
            let Ok(another) = dial_again(connection, &destination).await else {
                return;
            };
            let Ok(another) = gate.connect_tls(another, &offered).await else {
                return;
            };
            server = Peeked::from(another);
            protocol
        }
        Sniffed::Nothing => return gate.record_silent_client(&destination),
        Sniffed::Refused(refusal) => return gate.record_refusal(&destination, &refusal),
    };
    match protocol {
        Protocol::Http1 | Protocol::Http2 => {
            let version2 = protocol == Protocol::Http2;
            http::serve_decrypted(connection, client, server, destination, version2).await;
        }
        Protocol::Tls | Protocol::Other => relay::decrypted(client, server).await,
    }
}

async fn dial_again(
    connection: &Rc<Connection>,
    destination: &Destination,
) -> Result<Dialled, Refusal> {
    Box::pin(connection.reach(destination, Purpose::of_tunnel(destination))).await
}
