//! Entry points for the fuzz targets: each hands hostile bytes to one of the gate's own readers, and
//! panics if a promise breaks. The product calls none of them.

use std::cell::Cell;

use agentrt_policy::credential::PLACEHOLDER_PREFIX;
use agentrt_policy::{HttpRule, Network, Secret};
use agentrt_protocol::gate::Loan;
use bytes::Bytes;
use futures_util::FutureExt;

use crate::decide::names::{Names, Question};
use crate::decide::request::{check_host, check_rules, proxy_target, recorded_path};
use crate::decide::scrub::Scrubber;
use crate::decide::secrets::Vault;
use crate::decide::{Allowlist, Destination};
use crate::serve::dns_exchange;

const SECRET: &str = "s3cret";

/// The first byte picks a reader, and the rest is its input.
pub fn any(bytes: &[u8]) {
    let readers: [fn(&[u8]); 9] = [
        lookup,
        client_hello,
        request,
        echo,
        websocket,
        response,
        resolver_files,
        lookups_on_a_stream,
        judged_body,
    ];
    if let Some((&pick, input)) = bytes.split_first() {
        readers[usize::from(pick) % readers.len()](input);
    }
}

fn lookup(bytes: &[u8]) {
    if let Some(question) = Question::parse(bytes) {
        let nothing = Allowlist::new(Network::default());
        let (_, event) = Names::default().answer(&question, &nothing, false);
        assert_eq!(event.verdict(), Some(agentrt_protocol::Verdict::Deny));
        let allow = vec!["*.a.test".parse().expect("a rule")];
        let some = Allowlist::new(Network {
            allow,
            ..Network::default()
        });
        let (_, event) = Names::default().answer(&question, &some, false);
        let is_allowed = event.verdict() == Some(agentrt_protocol::Verdict::Allow);
        assert!(!is_allowed || event.host().is_some_and(|host| host.ends_with(".a.test")));
    }
}

/// No document passes that starts with a mutation, whatever follows.
fn judged_body(bytes: &[u8]) {
    use crate::decide::body::check;
    let rule = agentrt_policy::BodyRule::GraphqlQuery;
    let request = |start: &str| {
        serde_json::json!({"query": format!("{start}{}", String::from_utf8_lossy(bytes))})
            .to_string()
    };
    // Only a crash matters for these two.
    let _ = (check(rule, bytes), check(rule, request("").as_bytes()));
    assert!(check(rule, request("mutation ").as_bytes()).is_err());
}

/// Each answer is framed whole, and carries the id of the query that stood at its place.
fn lookups_on_a_stream(bytes: &[u8]) {
    fn frame<'a>(stream: &mut &'a [u8]) -> &'a [u8] {
        let length = u16::from_be_bytes([stream[0], stream[1]]);
        &stream
            .split_off(..2 + usize::from(length))
            .expect("a frame")[2..]
    }
    let answer = |query: &[u8]| Some(Question::parse(query)?.refuse());
    let mut unread = bytes;
    let mut answers = Vec::new();
    while let Some(Some(())) = dns_exchange(&mut unread, &mut answers, answer).now_or_never() {}
    let mut queries = bytes;
    let mut answers = &answers[..];
    while !answers.is_empty() {
        assert_eq!(frame(&mut answers)[..2], frame(&mut queries)[..2]);
    }
}

fn client_hello(mut bytes: &[u8]) {
    let whole = bytes;
    if let Some(Ok(hello)) = crate::tls::hello::read(&mut bytes).now_or_never() {
        assert_eq!([&hello.bytes, bytes].concat(), whole);
    }
}

/// Lines: the method, the target, and then each header's name and its value.
fn request(bytes: &[u8]) {
    let placeholder = format!("{PLACEHOLDER_PREFIX}{:032}", 0);
    let text = String::from_utf8_lossy(bytes).replace('$', &placeholder);
    let mut lines = text.lines();
    let mut builder = hyper::Request::builder()
        .method(lines.next().unwrap_or(""))
        .uri(lines.next().unwrap_or(""));
    while let (Some(name), Some(value)) = (lines.next(), lines.next()) {
        builder = builder.header(name, value);
    }
    let Ok((mut head, ())) = builder.body(()).map(hyper::Request::into_parts) else {
        return;
    };
    let destination = Destination {
        host: "api.test".parse().expect("a host"),
        port: 443,
    };
    let _ = (
        proxy_target(&head.method, &head.uri),
        check_host(&destination, &head),
        recorded_path(&head.uri),
    );

    crate::http::fuzz::forward(head.clone(), destination.clone());

    let rule: HttpRule = "GET /a/**".parse().expect("a rule");
    if check_rules(&[&rule], &mut head).is_ok() {
        let path = head.uri.path();
        assert!(path == "/a" || path.starts_with("/a/"));
        assert!(!path.split('/').any(|segment| segment == ".."));
    }

    let mut vault = Vault::new(vec![Secret {
        env: "TOKEN".into(),
        hosts: vec!["api.test".parse().expect("a rule")],
        header: None,
        from_file: None,
        optional: false,
    }]);
    let env = "TOKEN".into();
    let value = SECRET.into();
    vault
        .lend(Loan {
            env,
            placeholder,
            value,
        })
        .expect("a loan");
    let before = head.clone();
    let _ = vault.swap(&destination, &mut head, true, &mut Scrubber::default());
    vault.strays(&head);
    let mut headers = head.headers.iter().zip(&before.headers);
    assert!(headers.all(|(now, then)| now == then || now.0 == "authorization"));
}

/// Lines, each header's name and then its value. After a zero byte, the body, in pieces of as many
/// bytes as its first says.
fn response(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let mut lines = parts
        .next()
        .unwrap_or_default()
        .split(|&byte| byte == b'\n');
    let mut builder = hyper::Response::builder();
    while let (Some(name), Some(value)) = (lines.next(), lines.next()) {
        builder = builder.header(name, value);
    }
    if let (Some(fields), Some([size, body @ ..])) = (builder.headers_ref(), parts.next()) {
        crate::http::fuzz::respond(fields.clone(), body.chunks(usize::from(*size) + 1));
    }
}

/// The engine's `hosts` and `resolv.conf`, which repeat what flags and pods' specs say.
fn resolver_files(bytes: &[u8]) {
    let _ = crate::state::NameServers::parse(bytes);
    assert!(crate::state::parse_hosts(bytes).len() <= bytes.len() / 2);
}

pub(crate) fn scrubber() -> Scrubber {
    let mut scrubber = Scrubber::default();
    scrubber.replace(SECRET, "X");
    scrubber
}

/// A zero byte cuts the stream into pieces.
fn echo(bytes: &[u8]) {
    let mut scrubber = scrubber();
    let pieces = bytes.split(|&byte| byte == 0).map(Bytes::copy_from_slice);
    let mut clean: Vec<u8> = pieces.flat_map(|piece| scrubber.feed(piece)).collect();
    clean.extend(scrubber.finish());
    assert!(!scrubber.finds(&clean));
}

/// What comes out is well-formed.
fn websocket(bytes: &[u8]) {
    let pass = |bytes: &[u8]| {
        let mut clean = Vec::new();
        let count = Cell::default();
        let outcome =
            crate::http::scrub_frames(bytes, &mut clean, scrubber(), &count).now_or_never();
        (matches!(outcome, Some(Ok(()))), clean)
    };
    let (_, once) = pass(bytes);
    assert!(pass(&once).0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::decide::seeded())]

        #[test]
        fn no_reader_panics_on_noise(bytes in prop::collection::vec(any::<u8>(), 0..64)) {
            super::any(&bytes);
        }

        #[test]
        fn no_request_leaves_its_rule_or_gets_the_secret_elsewhere(
            text in "GET\n/a(/|\\.|%2e|%2f|%25|;|\\\\|\\?|a|\\$){0,9}(\n(authorization|cookie|x)\n(Bearer )?\\$?){0,3}",
        ) {
            super::request(text.as_bytes());
        }
    }
}
