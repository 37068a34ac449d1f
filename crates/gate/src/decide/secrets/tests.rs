use super::*;
use crate::decide::request::tests::{api, request};

const HELD: &str = "agentrt-placeholder-0123456789abcdef0123456789abcdef";
const REAL: &str = "real/value";

fn loan(value: &str) -> Loan {
    Loan {
        env: "TOKEN".into(),
        placeholder: HELD.into(),
        value: value.into(),
    }
}

fn idle_vault(header: Option<&str>) -> Vault {
    Vault::new(vec![Secret {
        env: "TOKEN".into(),
        hosts: vec!["api.test".parse().unwrap()],
        header: header.map(String::from),
        from_file: None,
        optional: true,
    }])
}

fn vault(header: Option<&str>) -> Vault {
    let mut vault = idle_vault(header);
    vault.lend(loan(REAL)).unwrap();
    vault
}

fn encoded(pair: &str) -> String {
    format!("Basic {}", BASE64.encode(pair))
}

/// The header as it would be sent to api.test over verified TLS, or `None` if it is refused.
fn sent(vault: &Vault, name: &str, value: &str) -> Option<String> {
    let mut request = request("GET /", &[(name, value)]);
    vault
        .swap(&api(), &mut request, true, &mut Scrubber::default())
        .ok()?;
    Some(request.headers[name].to_str().unwrap().into())
}

#[test]
fn each_form_of_credential_is_swapped() {
    let forms: [fn(&str) -> String; 5] = [
        |it| format!("Bearer {it}"),
        |it| format!("token {it}"),
        |it| encoded(&format!("git:{it}")),
        |it| encoded(&format!("{it}:")),
        |it| encoded(&format!("{it}:x-oauth-basic")),
    ];
    for form in forms {
        assert_eq!(
            sent(&vault(None), "authorization", &form(HELD)),
            Some(form(REAL))
        );
    }
    for name in ["x-key", "authorization"] {
        assert_eq!(sent(&vault(Some("x-key")), name, HELD).unwrap(), REAL);
    }
}

#[test]
fn nothing_is_swapped_in_another_header_for_another_host_or_in_the_clear() {
    let vault = vault(None);
    assert_eq!(sent(&vault, "x-api-key", HELD).unwrap(), HELD);
    assert_eq!(sent(&vault, "user-agent", HELD).unwrap(), HELD);
    let other = Destination {
        host: "other.test".parse().unwrap(),
        port: 443,
    };
    let credential = encoded(&format!("git:{HELD}"));
    for (destination, verified, strays) in [(other, true, 1), (api(), false, 1), (api(), true, 0)] {
        let mut request = request("GET /", &[("authorization", &credential)]);
        vault
            .swap(
                &destination,
                &mut request,
                verified,
                &mut Scrubber::default(),
            )
            .unwrap();
        assert_eq!(vault.strays(&request).len(), strays);
    }
}

#[test]
fn a_strangers_credential_is_refused_wherever_it_hides() {
    let named = vault(Some("x-key"));
    for (name, value) in [
        ("authorization", "Bearer theirs".into()),
        ("authorization", format!("Bearer theirs {HELD}")),
        ("authorization", format!("Bearer {HELD}, Bearer theirs")),
        ("authorization", encoded(&format!("{HELD}:theirs"))),
        (
            "authorization",
            encoded(&format!("{}:{HELD}", "theirs".repeat(6))),
        ),
        ("x-key", "theirs".into()),
        ("x_api_key", "theirs".into()),
        ("cookie", "session=theirs".into()),
        (
            "sec-websocket-protocol",
            "realtime, insecure-api-key.theirs".into(),
        ),
    ] {
        assert_eq!(sent(&named, name, &value), None, "{name}: {value}");
        assert_eq!(sent(&idle_vault(None), name, &value), Some(value));
    }
    let passes = |vault: &Vault, line, headers: &[(&str, &str)]| {
        let scrubber = &mut Scrubber::default();
        vault
            .swap(&api(), &mut request(line, headers), true, scrubber)
            .is_ok()
    };
    assert!(!passes(
        &named,
        "GET /",
        &[("x-key", HELD), ("x-key", "theirs")]
    ));
    assert!(!passes(&named, "GET /?a=1&Access%5Ftoken=theirs", &[]));
    assert!(!passes(&named, "TRACE /", &[]));
    assert!(!passes(
        &vault(Some(GOOGLE_HEADER)),
        "GET /?key=theirs",
        &[]
    ));
    assert!(passes(&named, "GET /?key=colour", &[]));
}

#[test]
fn an_echo_is_replaced_in_each_spelling() {
    let vault = vault(None);
    let mut scrubber = Scrubber::default();
    let given = encoded(&format!("git:{HELD}"));
    let mut request = request("GET /", &[("authorization", &given)]);
    vault
        .swap(&api(), &mut request, true, &mut scrubber)
        .unwrap();
    vault.teach(&api(), &mut scrubber);
    let real = request.headers["authorization"].to_str().unwrap();
    let echo = format!("real/value real%2Fvalue real\\/value {real}");
    assert_eq!(
        scrubber.whole(echo.into()),
        format!("{HELD} {HELD} {HELD} {given}")
    );
}

#[test]
fn a_value_that_cannot_be_a_header_is_refused_without_being_shown() {
    let error = idle_vault(None).lend(loan("hunter2\nsecond")).unwrap_err();
    assert!(
        error.contains("TOKEN") && !error.contains("hunter2"),
        "{error}"
    );
}
