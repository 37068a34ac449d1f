//! Responses for a [`Site`](super::Site) to give.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{HeaderMap, HeaderName};
use tokio::sync::mpsc;

pub type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub fn ok(body: impl Into<Bytes>) -> Response {
    with(200, &[], body)
}

pub fn with(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).boxed());
    *response.status_mut() = status.try_into().unwrap();
    *response.headers_mut() = header_map(headers);
    response
}

/// A response whose body comes through the [`Feed`], and ends when that is dropped.
pub fn streamed(headers: &[(&str, &str)]) -> (Response, Feed) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    let body = StreamBody::new(poll_fn(move |cx| frames.poll_recv(cx).map(|it| it.map(Ok))));
    (with(200, headers, "").map(|_| body.boxed()), Feed(sender))
}

/// What is sent after the client has gone is lost.
pub struct Feed(mpsc::UnboundedSender<Frame<Bytes>>);

impl Feed {
    pub fn send(&self, piece: impl Into<Bytes>) {
        let _ = self.0.send(Frame::data(piece.into()));
    }

    pub fn end_with(self, trailers: &[(&str, &str)]) {
        let _ = self.0.send(Frame::trailers(header_map(trailers)));
    }
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    let parse = |(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    headers.iter().map(parse).collect()
}
