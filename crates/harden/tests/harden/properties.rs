//! Whatever the spec, it is refused, or it keeps the promises and is a fixed point.

use std::cell::Cell;

use agentrt_harden::harden_exec;
use agentrt_policy::Profile;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::host::{Host, SEALED_PID, spec};

const PLACES: &[&str] = &[
    "/",
    "/work",
    "/work/sub",
    "/workspace",
    "/root",
    "/root/.cache",
    "/tmp",
    "/usr",
    "/etc",
    "/etc/hosts",
    "/etc/passwd",
    "/dev/shm",
    "/link",
    "/a/../b/",
];

/// Mostly one of `usual`, so that most specs get past the refusals.
fn rarely<T: Clone + std::fmt::Debug + 'static>(
    usual: &[T],
    rare: &[T],
) -> impl Strategy<Value = T> + use<T> {
    prop_oneof![30 => select(usual.to_vec()), 1 => select(rare.to_vec())]
}

fn process() -> impl Strategy<Value = Value> {
    let id = || rarely(&[0, 0, 2, 1000, 65532, 4_000_000], &[u32::MAX]);
    let variables = vec![
        "GITHUB_TOKEN=hunter2",
        "PGPASSWORD=hunter2",
        "URL=postgres://me:hunter2@db/x",
        "https_proxy=http://me:hunter2@proxy",
        "HOME=/",
        "HOME=/usr",
        "HOME=/link",
        "HOME=/home/x",
        "PATH=",
        "PATH=/bin",
        "NO_PROXY=*",
        "ALL_PROXY=socks5://p",
    ];
    let capabilities = option::of(subsequence(
        vec!["CAP_SYS_ADMIN", "CAP_NET_RAW", "CAP_BPF"],
        0..=3,
    ));
    (id(), id(), option::of(vec(id(), 0..3)), subsequence(variables, 0..6), select(PLACES), capabilities, any::<Option<bool>>()).prop_map(
        |(uid, gid, groups, env, cwd, set, no_new)| {
            let capabilities = set.map(|set| json!({"bounding": set, "effective": set, "ambient": set}));
            json!({"user": {"uid": uid, "gid": gid, "additionalGids": groups}, "args": ["sh"], "env": env, "cwd": cwd,
                "capabilities": capabilities, "noNewPrivileges": no_new})
        },
    )
}

fn mount() -> impl Strategy<Value = Value> {
    let anonymous =
        "/volumes/0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef/_data";
    let sources = rarely(
        &[
            "/home/me/repo",
            "/srv/out",
            "/srv/out/a.txt",
            "/home/me/a.txt",
            "/var/lib",
            anonymous,
        ],
        &[
            "/",
            "/proc/1",
            "/dev/sda",
            "/dev/shm",
            "/run/x",
            "/a.sock",
            "/fifo",
            "/root/.ssh",
            "/disguised/run",
            "/var/lib/agentrt/x",
            "/missing",
        ],
    );
    let options = subsequence(
        vec![
            "rbind",
            "rw",
            "ro",
            "rro",
            "suid",
            "dev",
            "exec",
            "noexec",
            "rshared",
            "size=1m",
            "x-agentrt.copy-on-write",
        ],
        0..4,
    );
    let kinds = rarely(
        &["bind", "bind", "tmpfs"],
        &["proc", "sysfs", "overlay", "ext4", "cgroup2"],
    );
    (kinds, sources, rarely(&PLACES[1..], &["/", "/proc", "/proc/sys", "/sys", "/dev", "/dev/null"]), options)
        .prop_map(|(kind, source, destination, options)| json!({"type": kind, "source": source, "destination": destination, "options": options}))
}

fn namespaces() -> impl Strategy<Value = Value> {
    let kinds = subsequence(
        vec!["pid", "ipc", "uts", "network", "cgroup", "time"],
        0..=6,
    );
    let owners = vec(
        rarely(
            &[None, None, Some(SEALED_PID)],
            &[Some("/proc/1/"), Some("/proc/9/")],
        ),
        6,
    );
    let namespace = |(kind, owner): (&str, Option<&str>)| json!({"type": kind, "path": owner.map(|it| format!("{it}ns/{kind}"))});
    (kinds, owners)
        .prop_map(move |(kinds, owners)| kinds.into_iter().zip(owners).map(namespace).collect())
}

fn seccomp() -> impl Strategy<Value = Value> {
    let action = || {
        rarely(
            &[
                "SCMP_ACT_ALLOW",
                "SCMP_ACT_ERRNO",
                "SCMP_ACT_KILL",
                "SCMP_ACT_LOG",
            ],
            &["SCMP_ACT_NOTIFY"],
        )
    };
    let operators = ["EQ", "NE", "LT", "GE", "MASKED_EQ"].map(|it| format!("SCMP_CMP_{it}"));
    let argument = (
        0..3,
        select(vec![0, 1, 2, 8, 16, 40]),
        select(operators.to_vec()),
    )
        .prop_map(|(index, value, op)| json!({"index": index, "value": value, "op": op}));
    let names = subsequence(
        vec![
            "socket",
            "clone",
            "ioctl",
            "mount",
            "read",
            "personality",
            "fchmodat2",
            "nonesuch",
        ],
        1..4,
    );
    let rule = (names, action(), option::of(1..40u32), vec(argument, 0..3))
        .prop_map(|(names, action, errno, args)| json!({"names": names, "action": action, "errnoRet": errno, "args": args}));
    option::of((action(), vec(rule, 0..5))).prop_map(|section| {
        json!(section.map(|(action, rules)| json!({"defaultAction": action, "syscalls": rules})))
    })
}

fn specs() -> impl Strategy<Value = Value> {
    let limit = || option::of(select(vec![-1, 0, 1 << 30]));
    (process(), vec(mount(), 0..5), namespaces(), seccomp(), limit(), limit(), any::<[bool; 2]>()).prop_map(
        |(process, mounts, namespaces, seccomp, memory, pids, [privileged, read_only])| {
            let devices = privileged.then(|| json!([{"path": "/dev/sda", "type": "b", "major": 8, "minor": 0}]));
            let hooks = privileged.then(|| json!({"startContainer": [{"path": "/bin/sh"}]}));
            let resources = json!({"memory": {"limit": memory}, "pids": pids.map(|it| json!({"limit": it})), "devices": [{"allow": privileged}]});
            let linux = json!({"namespaces": namespaces, "seccomp": seccomp, "devices": devices, "resources": resources});
            spec(&[("/process", process), ("/mounts", json!(mounts)), ("/linux", linux), ("/hooks", json!(hooks)), ("/root/readonly", json!(read_only))])
        },
    )
}

#[test]
fn a_hardened_spec_keeps_the_promises_and_hardens_to_itself() {
    let profiles =
        ["default", "strict", "coding", "benchmark"].map(|name| Profile::builtin(name).unwrap());
    let hosts = (
        select(profiles.to_vec()),
        select(vec!["/etc", "/proc", "/data"]),
        select(vec!["/link", "/tmp", "/root"]),
    );
    let config = Config {
        cases: 600,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    };
    let taken = Cell::new(0);
    let ran = TestRunner::new(config).run(
        &(specs(), process(), hosts),
        |(spec, exec, (mut profile, target, link))| {
            profile.filesystem.write_through = vec!["/srv/out".parse().unwrap()];
            let host = Host {
                profile,
                links: [(link.into(), target.into())].into(),
                ..Host::default()
            };
            if host.checked(&spec).is_ok() {
                taken.set(taken.get() + 1);
                let container = host.harden(&spec).unwrap();
                if let Ok(exec) =
                    harden_exec(serde_json::from_value(exec).unwrap(), container.context())
                {
                    host.assert_process(&json!(exec.process()));
                }
            }
            Ok(())
        },
    );
    ran.unwrap();
    assert!(
        (200..590).contains(&taken.get()),
        "{} of the specs were taken",
        taken.get()
    );
}
