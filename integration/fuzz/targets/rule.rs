//! Hosts and rules have one normal form, which means the same when it is read again.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use agentrt_policy::{Host, HttpRule, Rule};

fn normal<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    let shown = value.to_string();
    assert!(!shown.contains(char::is_control), "{shown:?}");
    assert_eq!(shown.parse().ok().as_ref(), Some(&value), "{shown:?}");
    Some(value)
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, other) = input.split_once('\n').unwrap_or((input, input));
    if let Some(rule) = normal::<HttpRule>(text) {
        let _ = rule.matches("GET", other, other.split_once('?').map(|(_, query)| query));
    }
    let (rule, host) = (normal::<Rule>(text), normal::<Host>(other));
    if let Some(host) = &host {
        assert!(Rule::for_target(host, 5432).matches(host, 5432));
    }
    if let (Some(rule), Some(host)) = (rule, host) {
        let is_meant = match rule.is_wildcard() {
            true => host.to_string().ends_with(&format!(".{}", rule.host())),
            false => host == *rule.host(),
        };
        assert_eq!(rule.matches_host(&host), is_meant, "{rule} and {host}");
    }
});
