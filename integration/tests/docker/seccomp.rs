//! Tests that are generated from the shipped list of system calls.
//!
//! Every call is made for real, with arguments that make it fail or do nothing. The control is a
//! container under runc with no filter, and with the same user and lack of capabilities.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use agentrt_integration::{Profile, Run, Scratch, json};
use serde::Deserialize;
use syscalls::Sysno;

static LIST: LazyLock<List> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../profiles/seccomp/workload.toml")).unwrap()
});

#[derive(Deserialize)]
struct List {
    allow: Vec<Entry>,
    deny: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    names: Vec<String>,
    #[serde(default)]
    when: Vec<Condition>,
    #[serde(default)]
    ptrace: bool,
    errno: Option<String>,
}

#[derive(Deserialize)]
struct Condition {
    arg: usize,
    mask: Option<u64>,
    is: u64,
}

#[derive(Debug)]
struct Call {
    name: &'static str,
    number: i32,
    args: [u64; 6],
}

impl Entry {
    fn covers(&self, call: &Call) -> bool {
        let holds =
            |when: &Condition| call.args[when.arg] & when.mask.unwrap_or(u64::MAX) == when.is;
        self.names.iter().any(|name| name == call.name) && self.when.iter().all(holds)
    }

    /// Arguments that meet its conditions, and each that is one bit away from those.
    fn arguments(&self) -> Vec<[u64; 6]> {
        if self.when.is_empty() {
            return vec![[u64::MAX; 6]];
        }
        let mut meeting = [0; 6];
        self.when
            .iter()
            .for_each(|when| meeting[when.arg] = when.is);
        let mut all = vec![meeting];
        for when in &self.when {
            // Bit 32 shows whether a filter is fooled by the half that the kernel ignores.
            let bits = (0..32)
                .map(|bit| 1 << bit)
                .filter(|bit| when.mask.unwrap_or(u64::MAX) & bit != 0);
            for bit in bits.chain([1 << 32]) {
                let mut near = meeting;
                near[when.arg] ^= bit;
                all.push(near);
            }
        }
        all
    }
}

impl Call {
    /// The errno that the list prescribes, or `None` if it lets the call through.
    fn denial(&self, ptrace: bool) -> Option<&'static str> {
        match LIST.deny.iter().find(|entry| entry.covers(self)) {
            Some(entry) => entry.errno.as_deref(),
            None if LIST
                .allow
                .iter()
                .any(|entry| entry.covers(self) && (ptrace || !entry.ptrace)) =>
            {
                None
            }
            None => Some("EPERM"),
        }
    }
}

fn calls() -> Vec<Call> {
    let mut calls = Vec::new();
    for entry in LIST.allow.iter().chain(&LIST.deny) {
        // `sync` would wait for all the host's disks. `vfork` wrecks the stack of the probe.
        let names = entry
            .names
            .iter()
            .filter(|name| !["sync", "vfork"].contains(&name.as_str()));
        for call in names.filter_map(|name| name.parse::<Sysno>().ok()) {
            let with = |args| Call {
                name: call.name(),
                number: call.id(),
                args,
            };
            calls.extend(entry.arguments().into_iter().map(with));
        }
    }
    calls
}

fn probe(calls: &[Call]) -> String {
    let words = calls.iter().map(|call| {
        format!(
            " {},{}",
            call.number,
            call.args.map(|arg| arg.to_string()).join(",")
        )
    });
    format!("ulimit -c 0; probe syscall{}", words.collect::<String>())
}

fn unconfined() -> Run {
    Run::busybox().flags([
        "--security-opt=seccomp=unconfined",
        "--security-opt=no-new-privileges",
        "--user=65532:65532",
        "--cap-drop=ALL",
    ])
}

fn follows_the_list(ptrace: bool) {
    let calls = calls();
    let script = probe(&calls);
    let run = unconfined().profile(&Profile::new(format!("process.ptrace = {ptrace}")));
    let unfiltered = run.control().sh(&script).ok();
    let (done, container) = (run.sh(&script), run.start());
    for (outcomes, log) in [
        (done.ok(), done.log()),
        (container.exec(&script).ok(), container.log()),
    ] {
        assert_eq!(outcomes.lines().count(), calls.len());
        let mut differ_from_control = BTreeSet::new();
        for ((call, outcome), control) in calls.iter().zip(outcomes.lines()).zip(unfiltered.lines())
        {
            // The warden lets no command run whose name it cannot read.
            let control = if call.name == "execveat" {
                "EFAULT"
            } else {
                control
            };
            assert_eq!(outcome, call.denial(ptrace).unwrap_or(control), "{call:x?}");
            if outcome != control {
                differ_from_control.insert(call.name);
            }
        }
        assert!(
            differ_from_control.len() > 20,
            "the control shows little: {differ_from_control:?}"
        );

        // Where the kernel would have given the same errno, only the record shows who refused.
        // Every new thread tries `clone3`, so that is not recorded.
        let denied = calls
            .iter()
            .filter(|call| call.denial(ptrace).is_some() && call.name != "clone3");
        let denied: BTreeSet<_> = denied.map(|call| call.name.to_owned()).collect();
        log.has(json!({"kind": "syscall", "name": calls.last().unwrap().name}));
        let records = log.matching(json!({"kind": "syscall", "verdict": "deny"}));
        let recorded: BTreeSet<_> = records
            .iter()
            .map(|record| record["name"].as_str().unwrap().to_owned())
            .collect();
        assert_eq!(recorded, denied);
    }
}

#[test]
fn each_listed_call_does_as_listed_in_run_and_exec() {
    follows_the_list(false);
}

#[test]
fn ptrace_adds_only_what_is_listed_for_it() {
    follows_the_list(true);
}

#[test]
fn an_unlisted_number_gets_enosys_from_the_filter() {
    let x32_getpid = 0x4000_0000 | Sysno::getpid.id();
    let done = unconfined().sh(&format!("probe syscall 1000 {x32_getpid} -2"));
    assert_eq!(done.ok(), "ENOSYS\nENOSYS\nENOSYS");
    done.log()
        .has(json!({"kind": "syscall", "verdict": "deny"}));
}

#[test]
fn the_engines_own_filter_still_applies_and_is_recorded() {
    let files = Scratch::new();
    let filter = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}],
    });
    let flag = format!(
        "--security-opt=seccomp={}",
        files.write("filter.json", filter.to_string()).display()
    );
    Run::busybox().sh("mkdir /tmp/new").ok();
    let container = Run::busybox().flags([flag]).start();
    container
        .exec("mkdir /tmp/new")
        .fails()
        .says("Operation not permitted");
    container.exec("unshare --user true").fails();
    let record = container
        .log()
        .has(json!({"kind": "syscall", "verdict": "deny"}));
    assert!(
        record["name"].as_str().unwrap().starts_with("mkdir"),
        "{record}"
    );
}
