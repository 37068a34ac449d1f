//! The part of [`crate::fuzz`] that rewrites messages for their next hop.

use hyper::header::{
    CONTENT_LENGTH, HOST, HeaderMap, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;

use super::link::Origin;
use super::{body, headers};
use crate::decide::Destination;
use crate::decide::scrub::Scrubber;
use crate::fuzz::scrubber;

/// A checked request has one framing and one host, and carries no further requests.
pub fn forward(mut head: Parts, destination: Destination) {
    if headers::forward_request(&mut head, true).is_err() {
        return;
    }
    let has = |name| head.headers.contains_key(name);
    assert!(!(has(TRANSFER_ENCODING) && has(CONTENT_LENGTH) || has(PROXY_AUTHORIZATION)));
    assert!(
        headers::items(&head.headers, UPGRADE)
            .iter()
            .all(|it| it == "websocket")
    );
    let host = destination.host.to_string();
    let origin = Origin {
        destination,
        secure: true,
        version2: false,
    };
    if headers::address(&mut head, &origin, true).is_ok() {
        assert_eq!(head.uri.host(), Some(host.as_str()));
        assert!(head.headers.get_all(HOST).iter().eq([&host]));
    }
}

/// No secret gets through a response with these `fields`, and a body in these `pieces`.
pub fn respond<'a>(fields: HeaderMap, pieces: impl Iterator<Item = &'a [u8]>) {
    let (mut head, ()) = hyper::Response::new(()).into_parts();
    head.headers = fields;
    if headers::forward_response(&mut head, true).is_err() {
        return;
    }
    let finder: Scrubber = scrubber();
    headers::scrub_head(&mut head, &finder);
    for (name, value) in &head.headers {
        assert!(!finder.finds(name.as_ref()) && !finder.finds(value.as_bytes()));
    }
    assert!(!finder.finds(&body::clean(&mut head, scrubber(), pieces)));
}
