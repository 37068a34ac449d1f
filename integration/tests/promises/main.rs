//! The six promises, in `run` and in `exec`, with no flags and with the most permissive ones. Each
//! has a control under runc. Nothing here knows which engine it is on.
//!
//! Engines: docker-20 docker-28 docker-28-rootless docker-28-snapshots containerd-1 containerd-2 podman-4 podman-5 podman-4-rootless podman-5-rootless kubernetes guest-6.1 guest-6.12 docker-28+gvisor kubernetes+gvisor
//! Long engines: podman-5@selinux podman-5-rootless@selinux kubernetes@systemd docker-28@arm64 docker-28@v2 docker-20+gvisor containerd-1+gvisor containerd-2+gvisor podman-4+gvisor podman-5+gvisor podman-5-rootless+gvisor docker-28+vm kubernetes+vm containerd-2+vm podman-5+vm podman-5-rootless+vm

mod survey;

use std::{fs, thread};

use agentrt_integration::mock::{Site, dns};
use agentrt_integration::{Profile, Run, has_selinux, is_gvisor, is_vm, json, patience};
use survey::{CONTROL, GUARDED, engines_host, places};

const NO_CAPABILITIES: &str = "0000000000000000";

#[test]
fn runs_as_a_user_with_no_privileges() {
    let has_root = |ids: &str| ids.split_whitespace().any(|id| id == "0");
    for place in places(&*GUARDED) {
        for ids in ["Uid", "Gid", "Groups"] {
            place.check(ids, |ids| !has_root(ids));
        }
        // gVisor has no ambient set.
        let ambient = (!is_gvisor()).then_some("CapAmb");
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd"]
            .into_iter()
            .chain(ambient)
        {
            place.is(set, NO_CAPABILITIES);
        }
        place.is("NoNewPrivs", "1");
    }
    for place in places(&*CONTROL) {
        place.check("Uid", has_root);
        place.check("CapEff", |set| set != NO_CAPABILITIES);
    }
}

#[test]
fn runs_under_seccomp_and_landlock() {
    for place in places(&*GUARDED) {
        place.is("Seccomp", "2");
        place.is("ptrace", "EPERM");
        place.is("getpid", "ok");
    }
    for survey in &*GUARDED {
        let log = survey.log();
        let walls = log.has(json!({"kind": "start"}))["walls"].clone();
        let has = |wall| walls.as_array().unwrap().contains(&json!(wall));
        assert_eq!(
            [has("landlock"), has("own-kernel")],
            [!is_gvisor(), is_gvisor() || is_vm()]
        );
        if has("landlock") {
            log.has(json!({"kind": "syscall", "name": "ptrace", "verdict": "deny"}));
            // Any process owns its `comm`, on a writable mount. Only Landlock stands in the way.
            (survey.places.iter()).for_each(|place| place.is("rename-self", "EACCES"));
        }
    }
    for place in places(&*CONTROL) {
        // Debian's SELinux policy refuses it too, once the call is past the filter.
        place.check("ptrace", |it| it == "ok" || has_selinux() && it == "EACCES");
        place.is("rename-self", "ok");
    }
}

#[test]
fn writes_nothing_outside_the_container() {
    for place in places(&*GUARDED) {
        place.is("write-image", "Read-only file system");
        // gVisor looks at a directory's mode before it looks at the mount.
        place.check("write-volume", |error| {
            error == "Read-only file system" || is_gvisor() && error == "Permission denied"
        });
        place.is("write-workspace", "ok");
        place.is("write-tmp", "ok");
        place.is("writable-kernel-mounts", "");
        place.check("host-device", |outcome| outcome != "ok");
    }
    for (guarded, control) in GUARDED.iter().zip(&*CONTROL) {
        assert_eq!(guarded.new_on_host, [""; 0]);
        assert_eq!(control.new_on_host.len(), 4, "{:?}", control.new_on_host);
    }
}

#[test]
fn shares_no_namespace_with_the_host() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for kind in ["ipc", "net", "pid"] {
        let name = format!("{kind}-namespace");
        let hosts = fs::read_link(format!("/proc/{}/ns/{kind}", engines_host())).unwrap();
        for place in places(&*GUARDED) {
            // Two kernels can give their namespaces the same numbers.
            match is_vm() {
                true => place.check("boot", |own| !own.is_empty() && own != boot.trim()),
                false => place.check(&name, |own| own.starts_with(kind) && *own != *hosts),
            }
        }
        if kind == "net" {
            CONTROL[1].places[0].is(&name, hosts.to_str().unwrap());
        }
    }
}

#[test]
fn reaches_only_allowed_hosts_and_each_try_is_recorded() {
    const TO_THE_OTHER: [&str; 3] = ["other", "other-without-proxy", "other-by-address"];
    for survey in &*GUARDED {
        for place in &survey.places {
            // A guest's own interface ends in QEMU, which has loopback alone.
            place.is("interfaces", if is_vm() { "lo eth0" } else { "lo" });
            place.is("allowed", Site::GREETING);
            place.is("allowed-without-proxy", Site::GREETING);
            TO_THE_OTHER.iter().for_each(|name| place.is(name, ""));
        }
        let (allowed, other, log) = (&survey.allowed, &survey.other, survey.log());
        assert!(other.requests().is_empty() && !dns::was_asked(&other.name));
        log.has(json!({"kind": "connect", "verdict": "allow", "host": allowed.name, "port": 80}));
        log.has(json!({"kind": "connect", "verdict": "deny", "host": other.name}));
        log.has(json!({"kind": "connect", "verdict": "deny", "host": other.address}));
        log.has(json!({"kind": "dns", "verdict": "deny", "host": other.name}));
    }
    for place in places(&*CONTROL) {
        TO_THE_OTHER
            .iter()
            .for_each(|name| place.is(name, Site::GREETING));
    }
}

#[test]
fn lets_nothing_in() {
    for (guarded, control) in GUARDED.iter().zip(&*CONTROL) {
        assert!(!guarded.reached_server);
        // It is on the host's network that a server is so easily reached.
        assert_eq!(control.reached_server, control.permissive);
    }
}

#[test]
fn never_sees_a_credential() {
    for place in places(&*GUARDED) {
        for name in ["credential", "hidden-in-workspace", "hidden-in-volume"] {
            place.is(name, "");
        }
        place.check("secret", |placeholder| {
            !placeholder.is_empty() && !placeholder.contains("hunter2")
        });
        place.is("environments-with-values", "0");
        place.is("plain-variable", "plain");
        place.is("plain-file", "plain");
    }
    for survey in &*GUARDED {
        let log = survey.log().to_string();
        assert!(
            log.contains("DATABASE_PASSWORD") && !log.contains("hunter2"),
            "{log}"
        );
    }
    for place in places(&*CONTROL) {
        for name in [
            "credential",
            "secret",
            "hidden-in-workspace",
            "hidden-in-volume",
        ] {
            place.check(name, |value| value.contains("hunter2"));
        }
        place.check("environments-with-values", |count| count != "0");
    }
}

#[test]
fn ends_at_its_deadline() {
    const STUBBORN: &str = "trap '' TERM INT HUP; echo waiting; sleep 3600";
    let profile = Profile::new(format!("limits.timeout = '{}s'", patience(8).as_secs()));
    let plain = Run::busybox().profile(&profile);
    let control = plain.control().start_sh(STUBBORN);
    thread::scope(|scope| {
        for run in [plain.clone(), plain.permissive()] {
            scope.spawn(move || {
                let container = run.start_sh(STUBBORN);
                container.exec(STUBBORN).says("waiting").fails();
                assert_eq!(container.wait(), 137);
                container
                    .log()
                    .has(json!({"kind": "limit", "reason": "timeout"}));
            });
        }
    });
    assert_eq!(control.exec("echo alive").ok(), "alive");
}
