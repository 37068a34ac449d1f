//! The engine's filter narrows ours, and never widens it.

use agentrt_policy::Profile;
use serde_json::{Value, json};

use crate::host::{Host, allowances, rules, spec};

fn under(default: &str, rules: Value) -> Result<Value, agentrt_harden::Error> {
    Host::default().checked(&spec(&[(
        "/linux/seccomp",
        json!({"defaultAction": default, "syscalls": rules}),
    )]))
}

fn errno(spec: &Value, call: &str) -> Value {
    rules(spec, call).next().unwrap()["errnoRet"].clone()
}

#[test]
fn every_call_of_both_architectures_has_been_decided_on() {
    let hardened = Host::default().checked(&spec(&[])).unwrap();
    // `iter` stops short of the last call, which both have.
    let x86 = syscalls::x86_64::Sysno::iter()
        .chain([syscalls::x86_64::Sysno::last()])
        .map(|call| call.name());
    // The table gives aarch64 the calls with 64-bit time, which it lacks, and renames newfstatat.
    let arm = syscalls::aarch64::Sysno::iter()
        .filter(|call| !(403..=423).contains(&call.id()))
        .map(|call| call.name());
    for name in x86.chain(arm).filter(|name| *name != "fstatat") {
        assert!(
            rules(&hardened, name).next().is_some(),
            "{name} is not in the list"
        );
    }
}

#[test]
fn what_the_engine_denies_stays_denied_with_its_errno() {
    let hardened = under(
        "SCMP_ACT_ALLOW",
        json!([
            {"names": ["chmod"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13},
            {"names": ["mkdir"], "action": "SCMP_ACT_KILL_PROCESS"},
        ]),
    )
    .unwrap();
    assert_eq!(
        [errno(&hardened, "chmod"), errno(&hardened, "mkdir")],
        [13, 1]
    );
    assert_eq!(allowances(&hardened, "read"), [Value::Null]);
}

#[test]
fn a_call_newer_than_the_engines_list_seems_not_to_exist() {
    let hardened = under(
        "SCMP_ACT_ERRNO",
        json!([{"names": ["read", "statx"], "action": "SCMP_ACT_ALLOW"}]),
    )
    .unwrap();
    assert_eq!(
        [errno(&hardened, "write"), errno(&hardened, "fchmodat2")],
        [1, 38]
    );
    let names = ["read", syscalls::Sysno::last().name()];
    let rules = json!([{"names": names, "action": "SCMP_ACT_ALLOW"}]);
    assert_eq!(
        errno(&under("SCMP_ACT_ERRNO", rules).unwrap(), "fchmodat2"),
        1
    );
}

#[test]
fn conditions_on_arguments_are_intersected() {
    let condition = |op, value| json!({"index": 0, "value": value, "op": op});
    let families = |conditions| {
        let hardened = under(
            "SCMP_ACT_ERRNO",
            json!([{"names": ["socket"], "action": "SCMP_ACT_ALLOW", "args": conditions}]),
        );
        allowances(&hardened.unwrap(), "socket")
            .iter()
            .map(|it| it[0]["value"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(families(json!([condition("SCMP_CMP_NE", 10)])), [1, 2, 16]);
    assert_eq!(
        families(json!([
            condition("SCMP_CMP_EQ", 2),
            condition("SCMP_CMP_EQ", 17)
        ])),
        [2]
    );
}

#[test]
fn a_rule_that_cannot_be_translated_is_refused() {
    for rule in [
        json!({"names": ["mkdir"], "action": "SCMP_ACT_NOTIFY"}),
        json!({"names": ["mkdir"], "action": "SCMP_ACT_ERRNO", "errnoRet": 0}),
        json!({"names": ["mkdir"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 6, "value": 0, "op": "SCMP_CMP_EQ"}]}),
    ] {
        let message = under("SCMP_ACT_ALLOW", json!([rule]))
            .unwrap_err()
            .to_string();
        assert!(message.contains("seccomp rule for mkdir"), "{message}");
    }
}

#[test]
fn ptrace_needs_the_profile() {
    for (name, allowed) in [("default", 0), ("coding", 1)] {
        let host = Host {
            profile: Profile::builtin(name).unwrap(),
            ..Host::default()
        };
        assert_eq!(
            allowances(&host.checked(&spec(&[])).unwrap(), "ptrace").len(),
            allowed
        );
    }
}
