use proptest::prelude::*;

use super::*;

fn parsed<T: std::str::FromStr<Err: fmt::Debug>>(words: &str) -> Vec<T> {
    words
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect()
}

fn list(allow: &str, deny: &str, private: &str) -> Allowlist {
    Allowlist::new(Network {
        allow: parsed(allow),
        deny: parsed(deny),
        private: parsed(private),
        ..Network::default()
    })
}

fn to(host: &str, port: u16) -> Destination {
    let host = host.parse().unwrap();
    Destination { host, port }
}

/// The route to `host` on port 443 if it has these addresses, on a host whose own is 203.0.113.9.
fn route(list: &Allowlist, host: &str, addresses: &str) -> Result<Route, Refusal> {
    let admitted = list.admit(&to(host, 443))?;
    let target = list.check(admitted, &parsed(addresses), &parsed("203.0.113.9"))?;
    Ok(target.route)
}

#[test]
fn names_and_ports() {
    let list = list("a.test db:5432 *.wild.test", "no.wild.test", "");
    let verdict = |host, port| list.admit(&to(host, port)).err();
    for (host, port) in [
        ("A.Test.", 80),
        ("a.test", 443),
        ("db", 5432),
        ("x.y.wild.test", 443),
    ] {
        assert_eq!(verdict(host, port), None, "{host}");
    }
    for host in [
        "db",
        "b.a.test",
        "wild.test",
        "notwild.test",
        "wild.test.other.test",
    ] {
        assert_eq!(verdict(host, 443), Some(Refusal::NotAllowed), "{host}");
    }
    assert_eq!(verdict("a.test", 22), Some(Refusal::NotAllowed));
    assert_eq!(verdict("a.test", 0), Some(Refusal::PortZero));
    assert_eq!(verdict("no.wild.test", 443), Some(Refusal::Denied));
}

#[test]
fn who_may_have_which_address() {
    let plain = list("a.test *.wild.test", "203.0.113.66", "");
    let listed = list("a.test *.wild.test", "203.0.113.66", "0.0.0.0/0 ::/0");
    // The address; then whether an exact name, a wildcard, and a listed range may have it.
    let table = [
        ("203.0.113.1", [true, true, true]),
        ("64:ff9b::203.0.113.1", [true, true, true]),
        ("10.0.0.1", [true, false, true]),
        ("::ffff:10.0.0.1", [true, false, true]),
        ("64:ff9b::10.0.0.1", [true, false, true]),
        ("127.0.0.1", [false, false, true]),
        ("::ffff:127.0.0.1", [false, false, true]),
        ("169.254.169.254", [false, false, true]),
        ("64:ff9b::169.254.169.254", [false, false, true]),
        ("203.0.113.9", [false, false, true]),
        ("64:ff9b::203.0.113.9", [false, false, true]),
        ("0.0.0.0", [false, false, false]),
        ("203.0.113.66", [false, false, false]),
        ("64:ff9b::203.0.113.66", [false, false, false]),
    ];
    for (address, expected) in table {
        let cases = [
            (&plain, "a.test"),
            (&plain, "x.wild.test"),
            (&listed, "x.wild.test"),
        ];
        let allowed = cases.map(|(list, host)| route(list, host, address).is_ok());
        assert_eq!(allowed, expected, "{address}");
    }
}

#[test]
fn a_mixed_answer_keeps_only_checked_addresses() {
    let list = list("*.wild.test", "", "");
    let kept = route(
        &list,
        "x.wild.test",
        "127.0.0.1 ::ffff:203.0.113.1 10.0.0.1",
    );
    assert_eq!(kept, Ok(Route::Direct(parsed("203.0.113.1"))));
}

#[test]
fn a_rule_that_is_an_address_allows_that_address() {
    let list = list("127.0.0.1 203.0.113.9", "", "");
    for address in ["127.0.0.1", "203.0.113.9"] {
        assert_eq!(
            route(&list, address, address),
            Ok(Route::Direct(parsed(address)))
        );
    }
    assert_eq!(
        route(&list, "127.0.0.2", "127.0.0.2"),
        Err(Refusal::NotAllowed)
    );
}

#[test]
fn the_upstream_proxy_gets_only_names_whose_every_known_address_passes() {
    let mut list = list("*.wild.test db", "", "");
    list.network.upstream_proxy = Some("http://proxy.test:3128".parse().unwrap());
    assert_eq!(route(&list, "x.wild.test", ""), Ok(Route::UpstreamProxy));
    assert_eq!(
        route(&list, "x.wild.test", "203.0.113.1"),
        Ok(Route::UpstreamProxy)
    );
    assert!(route(&list, "x.wild.test", "203.0.113.1 10.0.0.1").is_err());
    assert_eq!(
        route(&list, "db", "10.0.0.1"),
        Ok(Route::Direct(parsed("10.0.0.1")))
    );
}

#[test]
fn live_changes_that_would_do_nothing_are_refused() {
    let mut list = list("*.wild.test", "no.wild.test", "");
    let rule = |text: &str| text.parse::<Rule>().unwrap();
    assert!(
        list.allow(rule("no.wild.test"))
            .unwrap_err()
            .contains("deny beats allow")
    );
    assert!(
        list.revoke(rule("other.test"))
            .unwrap_err()
            .contains("[*.wild.test]")
    );
    list.revoke(rule("*.a.wild.test")).unwrap();
    assert!(
        list.allow(rule("x.a.wild.test"))
            .unwrap_err()
            .contains("was revoked")
    );
    list.allow(rule("*.a.wild.test")).unwrap();
    assert!(list.admit(&to("x.a.wild.test", 443)).is_ok());
}

const NAME: &str = "([ab]\\.){0,3}test";

fn rule() -> impl Strategy<Value = Rule> {
    ("(\\*\\.)?", NAME, "(:80|:443|:22)?")
        .prop_map(|(star, name, port)| format!("{star}{name}{port}").parse().unwrap())
}

fn allowlist() -> impl Strategy<Value = Network> {
    let rules = |most| prop::collection::vec(rule(), 0..most);
    (rules(8), rules(3)).prop_map(|(allow, deny)| Network {
        allow,
        deny,
        ..Network::default()
    })
}

fn everywhere() -> impl Iterator<Item = Destination> {
    let names = "test a.test b.test a.a.test a.b.test b.a.test b.b.test c.a.a.test a.b.a.test";
    names
        .split(' ')
        .flat_map(|name| [80, 443, 22].map(|port| to(name, port)))
}

proptest! {
    #![proptest_config(crate::decide::seeded())]

    #[test]
    fn a_name_resolves_exactly_when_some_port_is_open(network in allowlist(), name in NAME) {
        let list = Allowlist::new(network);
        let open = [80, 443, 22].iter().any(|&port| list.admit(&to(&name, port)).is_ok());
        prop_assert_eq!(list.admit_name(&name.parse()?).is_ok(), open);
    }

    #[test]
    fn spelling_never_changes_a_verdict(network in allowlist(), name in NAME) {
        let list = Allowlist::new(network);
        let verdict = |name: &str| list.admit(&to(name, 443)).err();
        prop_assert_eq!(verdict(&name), verdict(&format!("{}.", name.to_uppercase())));
    }

    #[test]
    fn revoke_closes_what_the_rule_matches_and_nothing_else(network in allowlist(), rule in rule()) {
        let before = Allowlist::new(network.clone());
let mut after = Allowlist::new(network);
        let _ = after.revoke(rule.clone());
        for it in everywhere() {
            let expected = before.admit(&it).is_ok() && !rule.matches(&it.host, it.port);
            prop_assert_eq!(after.admit(&it).is_ok(), expected, "{}", it);
        }
    }

    #[test]
    fn allow_never_beats_the_profiles_deny_list(network in allowlist(), rule in rule()) {
        let before = Allowlist::new(network.clone());
let mut after = Allowlist::new(network);
        let _ = after.allow(rule.clone());
        for it in everywhere() {
            let expected = match before.admit(&it) {
                Err(Refusal::NotAllowed) => rule.matches(&it.host, it.port),
                verdict => verdict.is_ok(),
            };
            prop_assert_eq!(after.admit(&it).is_ok(), expected, "{}", it);
        }
    }
}
