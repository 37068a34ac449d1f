//! The WebSocket side of a site.

use futures_util::{SinkExt, StreamExt};
use hyper::header::{AUTHORIZATION, SEC_WEBSOCKET_KEY};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Message, Result};

use super::Request;
use super::reply::{self, Response};

/// Greets the client with its own Authorization header, if it sent one, and echoes each message.
pub fn accept(request: Request) -> Response {
    let key = derive_accept_key(request.headers()[SEC_WEBSOCKET_KEY].as_bytes());
    tokio::spawn(echo(request));
    let headers = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-accept", &key),
    ];
    reply::with(101, &headers, "")
}

async fn echo(mut request: Request) -> Result<()> {
    let stream = hyper::upgrade::on(&mut request)
        .await
        .map_err(std::io::Error::other)?;
    let mut socket =
        WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, None).await;
    if let Some(credential) = request.headers().get(AUTHORIZATION) {
        socket
            .send(Message::text(credential.to_str().unwrap()))
            .await?;
    }
    while let Some(message) = socket.next().await.transpose()? {
        if message.is_text() || message.is_binary() {
            socket.send(message).await?;
        }
    }
    Ok(())
}
