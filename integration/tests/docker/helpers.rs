//! The processes that guard a container from outside: if one dies, the container dies.

use std::fs;

use agentrt_integration::{Bundle, Container, Log, Run, eventually, json, sh};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};

const HELPERS: [&str; 3] = ["warden", "gate", "watchdog"];
const LOOKUP: &str = "nslookup -type=a denied.test";

fn proc_file(pid: i32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

/// The pid of this container's `helper`. The watchdog is a fork of the warden, under another name.
fn find(container: &Container, helper: &str) -> Option<i32> {
    let verb = if helper == "gate" { "gate" } else { "warden" };
    let found = sh(&format!(
        "exec pgrep -f '^[^ ]*agentrt {verb} -- {}'",
        container.id()
    ))
    .run();
    (found.stdout.lines().map(|pid| pid.parse().unwrap()))
        .find(|&pid| (proc_file(pid, "comm") == "agentrt-watch\n") == (helper == "watchdog"))
}

/// One whose gate has started.
fn with_all_helpers() -> Container {
    let container = Run::busybox().start();
    container.exec(LOOKUP).says("NXDOMAIN");
    container
}

fn dies_with_each_helper(paused: bool) {
    for helper in HELPERS {
        let container = with_all_helpers();
        if paused {
            container.docker(&["pause"]).ok();
        }
        let init = Pid::from_raw(container.inspect(".State.Pid").parse().unwrap()).unwrap();
        let init = pidfd_open(init, PidfdFlags::empty()).unwrap();
        let victim = Pid::from_raw(find(&container, helper).expect(helper)).unwrap();

        kill_process(victim, Signal::KILL).unwrap();
        let limit = Timespec {
            tv_sec: 10,
            tv_nsec: 0,
        };
        let ended = poll(&mut [PollFd::new(&init, PollFlags::IN)], Some(&limit)).unwrap();
        assert_eq!(ended, 1, "it outlived its {helper}");

        assert_eq!(container.wait(), 137);
        if helper != "warden" {
            container
                .log()
                .has(json!({"kind": "limit", "reason": "helper"}));
        }
        eventually("the other helpers have gone", || {
            HELPERS
                .iter()
                .all(|helper| find(&container, helper).is_none())
        });
        container.docker(&["rm"]).ok();
    }
}

#[test]
fn a_running_container_dies_with_each_helper() {
    dies_with_each_helper(false);
}

#[test]
fn a_paused_container_dies_with_each_helper() {
    dies_with_each_helper(true);
}

#[test]
fn helpers_stand_outside_the_container_and_hold_none_of_its_streams() {
    let container = with_all_helpers();
    let init: i32 = container.inspect(".State.Pid").parse().unwrap();
    let link = |pid, name: &str| fs::read_link(format!("/proc/{pid}/{name}")).unwrap();
    for helper in HELPERS {
        let pid = find(&container, helper).expect(helper);
        assert!(
            !proc_file(pid, "cgroup").contains(container.id()),
            "{helper}"
        );
        assert_ne!(link(pid, "ns/pid"), link(init, "ns/pid"), "{helper}");
        assert_eq!(link(pid, "cwd").to_str(), Some("/"), "{helper}");
        let held = sh(&format!("readlink /proc/{pid}/fd/*")).run();
        held.never_says(link(init, "fd/1").to_str().unwrap());
    }
}

#[test]
fn every_thread_of_the_gate_is_confined() {
    let container = with_all_helpers();
    let gate = find(&container, "gate").unwrap();
    for task in fs::read_dir(format!("/proc/{gate}/task")).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        for line in [
            "CapPrm:\t0000000000000000",
            "CapBnd:\t0000000000000000",
            "NoNewPrivs:\t1",
            "Seccomp:\t2",
        ] {
            assert!(status.contains(line), "no {line} in\n{status}");
        }
        assert!(!status.contains("Uid:\t0\t"), "{status}");
    }
}

#[test]
fn the_gate_starts_at_the_first_packet_that_is_for_it() {
    let container = Run::busybox().start();
    let own_server = "echo hello | nc -l -p 8000 & until nc localhost 8000; do :; done";
    container.exec(own_server).says("hello");
    assert_eq!(find(&container, "gate"), None);
    container.exec(LOOKUP).says("NXDOMAIN");
    assert!(find(&container, "gate").is_some());
}

#[test]
fn any_way_out_starts_the_gate() {
    for first in [
        "wget -qO- http://denied.test/",
        "wget -Y off -qO- http://198.18.0.9/",
    ] {
        let finished = Run::busybox().sh(first);
        finished.fails().says("403");
        finished
            .log()
            .has(json!({"kind": "connect", "verdict": "deny"}));
    }
}

/// A running container whose gate is still to come, after `command` was applied to the binary that made it.
fn after_a_change_of_the_binary(command: &str) -> Bundle {
    let bundle = Bundle::new("exec sleep 3600");
    let start = "cp /usr/bin/agentrt . && ./$RUNTIME run --detach $ID </dev/null >output 2>&1";
    bundle.script(&format!("{start} && {command} agentrt")).ok();
    bundle
}

#[test]
fn a_gate_that_cannot_start_ends_the_container() {
    // An upgrade removes the binary, and that does no harm.
    let control = after_a_change_of_the_binary("rm");
    control.exec(LOOKUP).says("NXDOMAIN");
    assert_eq!(control.status(), "running");

    let broken = after_a_change_of_the_binary("chmod a-x");
    broken.exec(LOOKUP).never_says("NXDOMAIN");
    broken.await_stop();
    let record = Log::of(&broken.id).has(json!({"kind": "limit", "reason": "helper"}));
    assert!(
        record.to_string().contains("cannot start the gate"),
        "{record}"
    );
}
