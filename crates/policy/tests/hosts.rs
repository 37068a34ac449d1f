//! Normal forms of hosts, and what rules match.

use std::net::{IpAddr, Ipv4Addr};

use agentrt_policy::{Host, HttpRule, Rule};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn host(text: &str) -> Host {
    text.parse().unwrap()
}

fn rule(text: &str) -> Rule {
    text.parse().unwrap()
}

#[test]
fn spellings_have_one_normal_form() {
    for (text, normal) in [
        ("API.Example.COM.", "api.example.com"),
        ("B\u{dc}CHER.example", "xn--bcher-kva.example"),
        (
            "bu\u{308}cher\u{3002}example\u{3002}",
            "xn--bcher-kva.example",
        ),
        ("project_db_1", "project_db_1"),
        ("10.1.2.3.", "10.1.2.3"),
        ("[::FFFF:10.1.2.3]", "10.1.2.3"),
        ("0:0:0:0:0:0:0:1", "[::1]"),
    ] {
        assert_eq!(host(text).to_string(), normal);
    }
}

#[test]
fn odd_hosts_are_refused() {
    let long = format!("{}.test", "a".repeat(64));
    for text in [
        "",
        ".",
        "a..test",
        "a.test..",
        ".a.test",
        "a.test\0",
        "a.test\n",
        " a.test",
        "a%2etest",
        "a.test/",
        "a@b.test",
        "-a.test",
        "\u{fc}\0.test",
        "a\u{202e}.test",
        "[a.test]",
        "[10.1.2.3]",
        "fe80::1%eth0",
        "2130706433",
        "0x7f.1",
        "0X7F000001",
        "127.1",
        "010.1.2.3",
        "1.2.3.4.5",
        "1.2.3.256",
        "\u{ff11}.2.3.4",
        &long,
    ] {
        assert!(text.parse::<Host>().is_err(), "{text:?}");
    }
}

#[test]
fn rules_match_what_they_say() {
    for (text, target, port, matches) in [
        ("a.test", "a.test", 80, true),
        ("a.test", "a.test", 443, true),
        ("a.test", "a.test", 22, false),
        ("a.test", "b.a.test", 443, false),
        ("db:5432", "db", 5432, true),
        ("db:5432", "db", 443, false),
        ("*.wild.test", "a.b.wild.test", 443, true),
        ("*.wild.test", "wild.test", 443, false),
        ("*.wild.test", "notwild.test", 443, false),
        ("*.wild.test", "wild.test.other.test", 443, false),
        ("10.1.2.3:443", "::ffff:10.1.2.3", 443, true),
        ("[::1]:80", "::1", 80, true),
        ("::1", "::1", 443, true),
    ] {
        assert_eq!(
            rule(text).matches(&host(target), port),
            matches,
            "{text} {target}:{port}"
        );
    }
}

#[test]
fn usual_mistakes_get_the_right_form() {
    for (text, cure) in [
        ("https://API.example.com/v1?x", "write \"api.example.com\""),
        ("http://me:hunter2@db.test:8080/", "write \"db.test:8080\""),
        ("example.com/path", "write \"example.com\""),
        ("git@example.com", "write \"example.com\""),
        ("*", "\"*.example.com\""),
        ("*:443", "every host"),
        ("*example.com", "can only come first"),
        ("api.*.com", "can only come first"),
        (".example.com", "write \"*.example.com\""),
        ("10.0.0.0/8", "network.private"),
        ("a.test, b.test", "separately"),
        ("a.test:0", "1 to 65535"),
        ("a.test:*", "1 to 65535"),
        ("*.10.1.2.3", "four plain numbers"),
        ("", "empty"),
    ] {
        let message = text.parse::<Rule>().unwrap_err().to_string();
        assert!(
            message.contains(cure) && !message.contains("hunter2"),
            "{text}: {message}"
        );
    }
}

#[test]
fn http_rules_match_under_every_reading() {
    const CLONE: &str = "GET /*/*/info/refs?service=git-upload-pack";
    for (text, request, matches) in [
        ("GET /**", "GET /", true),
        ("GET /**", "POST /", false),
        ("GET /**", "get /", false),
        ("get, head /**", "HEAD /a", true),
        ("* /v1/**", "DELETE /v1", true),
        ("* /v1/**", "GET /v10", false),
        ("GET /*", "GET /", false),
        ("GET /*", "GET /a/b", false),
        ("GET /a", "GET /a/", false),
        ("GET /**/*.tgz", "GET /a/-/b-1.tgz", true),
        ("GET /**", "GET /@scope%2Fname", true),
        ("GET /@scope%2f*", "GET /@scope%2Fname", true),
        ("GET /users/*", "GET /users/me%2Fkeys", false),
        ("GET /users/*", "GET /users/me%5Ckeys", false),
        ("GET /a/b", "GET /a%2Fb", false),
        ("GET /a/b", "GET /%61/b", true),
        ("GET /a/**", "GET /a/..%2Fb", false),
        ("GET /a/**", "GET /a/%2e%2E/b", false),
        ("GET /a/**", "GET /a/..;/b", false),
        (
            CLONE,
            "GET /o/r/info/refs?x=1&service=git%2Dupload-pack",
            true,
        ),
        (CLONE, "GET /o/r/info/refs", false),
        (CLONE, "GET /o/r/info/refs?service=git-receive-pack", false),
        (
            CLONE,
            "GET /o/r/info/refs?service=git-upload-pack&%73ervice=other",
            false,
        ),
        (
            CLONE,
            "GET /o/r/info/refs?service=git-upload-pack&Service=other",
            false,
        ),
        (
            CLONE,
            "GET /o/r/info/refs?service=git-upload-pack&x=;service=other",
            false,
        ),
    ] {
        let (method, target) = request.split_once(' ').unwrap();
        let (path, query) = target
            .split_once('?')
            .map_or((target, None), |(p, q)| (p, Some(q)));
        let rule: HttpRule = text.parse().unwrap();
        assert_eq!(
            rule.matches(method, path, query),
            matches,
            "{text} against {request}"
        );
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
}

#[test]
fn bad_http_rules_are_refused() {
    for text in [
        "GET",
        "/a",
        "GET a",
        "GTE /",
        "GET /a**",
        "GET /a/../b",
        "GET //",
        "GET /?a",
        "GET /%2a",
    ] {
        assert!(text.parse::<HttpRule>().is_err(), "{text}");
    }
}

#[test]
fn many_stars_cost_little() {
    let rule: HttpRule = format!("GET {}/b", "/**/a".repeat(30)).parse().unwrap();
    assert!(!rule.matches("GET", &"/a".repeat(4000), None));
}

const NAME: &str = "([a-z0-9_][a-z0-9-]{0,8}\\.){0,3}[a-z]{1,6}";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_parses_is_plain_and_stable(text in ".{0,12}|[a-cX0-9.:*\\[\\]\u{df}\u{ff0e}\u{ad}-]{0,12}") {
        if let Ok(parsed) = text.parse::<Host>() {
            let normal = parsed.to_string();
            prop_assert!(normal.bytes().all(|b| b.is_ascii_graphic() && !b.is_ascii_uppercase()));
            prop_assert_eq!(host(&normal), parsed);
        }
        if let Ok(parsed) = text.parse::<Rule>() {
            prop_assert_eq!(rule(&parsed.to_string()), parsed);
        }
    }

    #[test]
    fn case_and_a_trailing_dot_change_nothing(name in NAME) {
        prop_assert_eq!(host(&format!("{}.", name.to_uppercase())).to_string(), name);
    }

    #[test]
    fn a_control_byte_anywhere_is_refused(name in NAME, at: prop::sample::Index, byte in 0..0x20_u8) {
        let mut name = name;
        name.insert(at.index(name.len() + 1), byte.into());
        prop_assert!(name.parse::<Host>().is_err());
    }

    #[test]
    fn an_address_is_never_a_name(bits: u32) {
        let address = Ipv4Addr::from(bits);
        let [a, b, c, d] = address.octets();
        prop_assert_eq!(host(&address.to_ipv6_mapped().to_string()), Host::Address(address.into()));
        for odd in [format!("{bits}"), format!("{bits:#x}"), format!("0{a:o}.{b}.{c}.{d}"), format!("{a}.{b}.{c}.{d:#x}")] {
            prop_assert!(odd.parse::<Host>().is_err(), "{}", odd);
        }
    }

    #[test]
    fn a_wildcard_compares_whole_labels(suffix in "[ab]{1,2}(\\.[ab]{1,2})?", name in "[ab]{1,2}(\\.[ab]{1,2}){0,3}") {
        let (want, have): (Vec<_>, Vec<_>) = (suffix.split('.').collect(), name.split('.').collect());
        let below = have.len() > want.len() && have.ends_with(&want);
        prop_assert_eq!(rule(&format!("*.{suffix}")).matches(&host(&name), 443), below);
    }

    #[test]
    fn the_rule_for_a_target_allows_it_and_no_neighbour(name in NAME, address: IpAddr, port in 1..u16::MAX) {
        for target in [host(&name), Host::Address(address)] {
            let narrow = rule(&Rule::for_target(&target, port).to_string());
            prop_assert!(narrow.matches(&target, port));
            prop_assert!(!narrow.matches(&target, port + 1));
            let child = host(&format!("a.{name}"));
            prop_assert!(!narrow.matches(&child, port));
        }
    }

    #[test]
    fn paths_match_as_a_plain_recursion_says(
        pattern in prop::collection::vec("a|b|\\*|\\*\\*", 1..5),
        path in prop::collection::vec("a|b", 1..6),
    ) {
        fn slowly(pattern: &[String], path: &[String]) -> bool {
            match pattern.split_first() {
                None => path.is_empty(),
                Some((first, rest)) if first == "**" => (0..=path.len()).any(|n| slowly(rest, &path[n..])),
                Some((first, rest)) => path.first().is_some_and(|p| first == "*" || first == p) && slowly(rest, &path[1..]),
            }
        }
        let rule: HttpRule = format!("GET /{}", pattern.join("/")).parse().unwrap();
        prop_assert_eq!(rule.matches("GET", &format!("/{}", path.join("/")), None), slowly(&pattern, &path));
    }
}
