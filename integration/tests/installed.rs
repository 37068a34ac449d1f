//! The README's first example. `integration/run` also runs it with the binaries that
//! `cargo install` makes, from a path and from a git URL.
//!
//! Engines: docker-28
//! Needs: toolbox

use agentrt_integration::mock::{self, Site};
use agentrt_integration::{Run, json};

#[test]
fn one_host_answers_and_another_is_refused_and_recorded() {
    let (allowed, other) = (Site::start(), Site::start());
    let run = Run::toolbox()
        .flags([format!("--annotation=agentrt/allow={}", allowed.name)])
        .env("MOCK_AUTHORITY", &mock::authority_pem());
    let fetch = |site: &Site| {
        format!(
            "printenv MOCK_AUTHORITY >/tmp/ca.pem; curl -sS --cacert /tmp/ca.pem https://{}/",
            site.name
        )
    };
    assert_eq!(run.sh(&fetch(&allowed)).ok(), Site::GREETING);
    let refused = run.sh(&fetch(&other));
    refused.fails().says("403");
    refused
        .log()
        .has(json!({"kind": "connect", "verdict": "deny", "host": other.name, "port": 443}));
    assert!(other.requests().is_empty());
    assert_eq!(run.control().sh(&fetch(&other)).ok(), Site::GREETING);
}
