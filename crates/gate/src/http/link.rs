//! An HTTP connection to a server.

use std::io;
use std::rc::Rc;

use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use super::body::Upload;
use super::{Executor, Stream};
use crate::decide::{Destination, Refusal};
use crate::limits;
use crate::state::{Connection, Dialled, End, Purpose};
use crate::tls::{HTTP1, HTTP2};

/// A server, and how it is spoken to.
#[derive(Clone, PartialEq, Eq)]
pub struct Origin {
    pub destination: Destination,
    /// Over TLS that the gate has verified.
    pub secure: bool,
    pub version2: bool,
}

impl Origin {
    pub fn protocol(&self) -> &'static [u8] {
        if self.version2 { HTTP2 } else { HTTP1 }
    }
}

pub struct Link {
    pub origin: Origin,
    /// It ends at the upstream proxy.
    pub at_proxy: bool,
    /// It has carried a request before.
    pub used: bool,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

impl Link {
    pub async fn dial(connection: &Rc<Connection>, origin: &Origin) -> Result<Self, Refusal> {
        let purpose = if origin.secure {
            Purpose::Tunnel
        } else {
            Purpose::PlainHttp
        };
        let server = connection.reach(&origin.destination, purpose).await?;
        let link = Self::new(connection, server, origin.secure, &[origin.protocol()]).await?;
        if link.origin != *origin {
            return Err(Refusal::Upstream(
                "the server has stopped speaking HTTP/2".into(),
            ));
        }
        Ok(link)
    }

    /// Starts to speak one of `protocols`. A failure is recorded.
    pub async fn new(
        connection: &Rc<Connection>,
        server: Dialled,
        secure: bool,
        protocols: &[&[u8]],
    ) -> Result<Self, Refusal> {
        let destination = server.destination.clone();
        let at_proxy = server.end == End::Proxy;
        let origin = |version2| Origin {
            destination,
            secure,
            version2,
        };
        let link = if secure {
            let stream = Box::pin(connection.gate.connect_tls(server, protocols)).await?;
            let version2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
            Box::pin(Self::over(connection, stream, origin(version2))).await?
        } else {
            Box::pin(Self::over(
                connection,
                server.stream,
                origin(protocols == [HTTP2]),
            ))
            .await?
        };
        Ok(Self { at_proxy, ..link })
    }

    /// Starts to speak HTTP on a `stream` that leads to `origin`. A failure is recorded.
    pub async fn over(
        connection: &Rc<Connection>,
        stream: impl Stream,
        origin: Origin,
    ) -> Result<Self, Refusal> {
        match Sender::start(connection, stream, origin.version2).await {
            Ok(sender) => Ok(Self {
                origin,
                at_proxy: false,
                used: false,
                sender,
            }),
            Err(error) => Err(connection
                .gate
                .record_failed_handshake(&origin.destination, &error)),
        }
    }

    /// Waits until it can take a request, and says whether it ever will.
    pub async fn is_usable(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    /// The answer does not borrow the link, so that HTTP/2 requests can overlap.
    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<>
    {
        self.used = true;
        match &mut self.sender {
            Sender::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(sender) => Either::Right(sender.try_send_request(request)),
        }
    }
}

impl Sender {
    async fn start(
        connection: &Rc<Connection>,
        stream: impl Stream,
        version2: bool,
    ) -> io::Result<Self> {
        let stream = TokioIo::new(stream);
        if version2 {
            let (sender, driver) = http2::Builder::new(Executor(connection.clone()))
                .initial_stream_window_size(limits::WINDOW_BYTES)
                .max_header_list_size(limits::HEAD_BYTES as u32)
                .max_send_buf_size(limits::BUFFER_BYTES)
                .handshake(stream)
                .await
                .map_err(io::Error::other)?;
            connection.spawn(driver);
            Ok(Self::Http2(sender))
        } else {
            let (sender, driver) = http1::Builder::new()
                .max_buf_size(limits::BUFFER_BYTES)
                .max_headers(limits::RESPONSE_HEADERS)
                .preserve_header_case(true)
                .title_case_headers(true)
                .handshake(stream)
                .await
                .map_err(io::Error::other)?;
            connection.spawn(driver.with_upgrades());
            Ok(Self::Http1(sender))
        }
    }
}
