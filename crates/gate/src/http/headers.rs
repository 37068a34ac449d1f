//! Rewriting a message's head for its next hop.

use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue,
    MAX_FORWARDS, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS, SET_COOKIE, TE, TRANSFER_ENCODING,
    UPGRADE,
};
use hyper::http::{request, response};
use hyper::{Method, Uri, Version};

use super::link::Origin;
use crate::decide::Refusal;
use crate::decide::scrub::Scrubber;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];

/// The items of a comma-separated header, in lower case.
pub fn items(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let values = headers.get_all(name).into_iter();
    let items = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let items = items.map(|item| String::from_utf8_lossy(item.trim_ascii()).to_lowercase());
    items.filter(|item| !item.is_empty()).collect()
}

/// Removes what was meant for this hop alone, and says whether the body was chunked. Any other
/// transfer coding would hide the body, and gives `None`.
fn strip_hop(headers: &mut HeaderMap) -> Option<bool> {
    let codings = items(headers, TRANSFER_ENCODING);
    let named = items(headers, CONNECTION);
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if !codings.is_empty() {
        headers.remove(CONTENT_LENGTH);
    }
    (codings.is_empty() || codings == ["chunked"]).then_some(!codings.is_empty())
}

/// Readies a request for the next hop, and says whether it asks for an upgrade.
///
/// Where each request is `checked`, the only upgrade is to WebSocket: h2c and the like would carry
/// further requests past the gate.
pub fn forward_request(request: &mut request::Parts, checked: bool) -> Result<bool, Refusal> {
    if request.method == Method::CONNECT {
        return Err(Refusal::Ambiguous("a tunnel within a tunnel"));
    }
    let headers = &mut request.headers;
    let wanted = items(headers, UPGRADE);
    let upgrade = wanted == ["websocket"] || !checked && !wanted.iter().any(|it| it == "h2c");
    let upgrade = headers.get(UPGRADE).filter(|_| upgrade).cloned();
    let trailers = items(headers, TE).iter().any(|item| item == "trailers");
    if strip_hop(headers).ok_or(Refusal::Ambiguous("an unknown transfer coding"))? {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    Ok(upgrade
        .map(|protocol| keep_upgrade(headers, protocol))
        .is_some())
}

fn keep_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// Names the server by the very host that was checked. The upstream proxy wants a whole URL.
pub fn address(
    request: &mut request::Parts,
    origin: &Origin,
    at_proxy: bool,
) -> Result<(), hyper::http::Error> {
    let (scheme, usual_port) = if origin.secure {
        ("https", 443)
    } else {
        ("http", 80)
    };
    let authority = match &origin.destination {
        usual if usual.port == usual_port => usual.host.to_string(),
        other => other.to_string(),
    };
    // In a whole URL, the `*` of OPTIONS would run into the host.
    let target = request.uri.path_and_query().cloned();
    let target = target.filter(|target| !at_proxy || target != "*");
    let mut uri = Uri::builder().path_and_query(target.map_or_else(|| "/".parse(), Ok)?);
    if origin.version2 || at_proxy {
        uri = uri.scheme(scheme).authority(authority.as_str());
    }
    request.uri = uri.build()?;
    if origin.version2 {
        request.headers.remove(HOST);
    } else {
        request.version = Version::HTTP_11;
        request.headers.insert(HOST, authority.try_into()?);
    }
    Ok(())
}

/// Adds the upstream proxy's `credentials`, and leaves out what would make it echo them.
pub fn authorise_proxy(request: &mut request::Parts, credentials: &str) -> Result<(), Refusal> {
    if request.method == Method::TRACE {
        return Err(Refusal::Ambiguous("TRACE would echo a secret"));
    }
    request.headers.remove(MAX_FORWARDS);
    if let Ok(value) = HeaderValue::try_from(format!("Basic {credentials}")) {
        request.headers.insert(PROXY_AUTHORIZATION, value);
    }
    Ok(())
}

/// Asks for an answer in which an echoed secret can be seen.
pub fn ask_for_plain_text(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

/// Readies a response for the client, keeping an `upgrade` that it grants.
pub fn forward_response(response: &mut response::Parts, upgrade: bool) -> Result<(), Refusal> {
    let protocol = response.headers.get(UPGRADE).filter(|_| upgrade).cloned();
    let unknown = || Refusal::Upstream("the response has an unknown transfer coding".into());
    strip_hop(&mut response.headers).ok_or_else(unknown)?;
    if let Some(protocol) = protocol {
        keep_upgrade(&mut response.headers, protocol);
    }
    if response.version < Version::HTTP_11 {
        response.version = Version::HTTP_11;
    }
    Ok(())
}

/// Takes secrets out of a response's head. A cookie that a secret has earned is as good as one.
pub fn scrub_head(response: &mut response::Parts, scrubber: &Scrubber) {
    response.headers.remove(SET_COOKIE);
    scrub(&mut response.headers, scrubber);
    let phrase = response.extensions.get::<ReasonPhrase>();
    if phrase.is_some_and(|phrase| scrubber.finds(phrase.as_bytes())) {
        response.extensions.remove::<ReasonPhrase>();
    }
}

pub fn scrub(headers: &mut HeaderMap, scrubber: &Scrubber) {
    let names = headers
        .keys()
        .filter(|name| scrubber.finds_in_any_case(name.as_str()));
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for value in headers
        .values_mut()
        .filter(|value| scrubber.finds(value.as_bytes()))
    {
        let clean = scrubber.whole(Bytes::copy_from_slice(value.as_bytes()));
        *value = HeaderValue::from_maybe_shared(clean).unwrap_or(HeaderValue::from_static(""));
    }
}
