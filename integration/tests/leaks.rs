//! Tests that look at the whole machine, and so take turns.
//!
//! Engines: docker-20 docker-28

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use agentrt_integration::{BUSYBOX, Bundle, Cmd, Run, Scratch, eventually, sh};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Processes, mounts, cgroups and files under /run. Docker 20 unmounts its network namespaces at
/// once, but removes their mount points only later.
fn census() -> String {
    sh("ps -eo comm=; cut -d ' ' -f 2 /proc/mounts; find /sys/fs/cgroup -type d; find /run ! -path '/run/docker/netns/*'").ok()
}

#[track_caller]
fn leaves_nothing(work: impl Fn(usize), times: usize) {
    let _turn = alone();
    // The first container makes directories that all share.
    work(0);
    eventually("its helpers have gone", || {
        !sh("ps -eo comm=").ok().contains("agentrt")
    });
    let before = census();
    (1..=times).for_each(work);
    let mut left = Vec::new();
    for _ in 0..100 {
        left = census()
            .lines()
            .filter(|line| !before.lines().any(|known| known == *line))
            .map(String::from)
            .collect();
        if left.is_empty() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    assert_eq!(left, [""; 0]);
}

#[test]
fn a_hundred_runs_leave_nothing() {
    let project = Scratch::new();
    let volume = format!("--volume={}:/workspace", project.str());
    leaves_nothing(
        |round| {
            let run = agentrt_integration::docker(["run", "--rm", "--runtime=agentrt", &volume]);
            // Setting up a bridge port takes Docker longer than all the rest.
            let network = if round % 10 == 0 {
                "--network=bridge"
            } else {
                "--network=none"
            };
            run.args([network, BUSYBOX, "true"]).ok();
        },
        100,
    );
}

#[test]
fn failed_and_killed_runs_leave_nothing() {
    leaves_nothing(
        |_| {
            Run::busybox().run(&["nonesuch"]).exits(127);
            Run::busybox()
                .volume("/proc", "/door")
                .sh("true")
                .exits(125);
            Run::busybox()
                .start()
                .exec_with(&["-d"], &["sleep", "3600"])
                .ok();
        },
        3,
    );
}

#[test]
fn a_stranger_that_got_the_same_pid_is_left_alone() {
    let _turn = alone();
    let bundle = Bundle::new("true");
    bundle.start();
    let pid = bundle.pid();
    eventually("its process is reaped", || {
        !fs::exists(format!("/proc/{pid}")).unwrap()
    });
    let mut stranger = None;
    eventually("a stranger has its pid", || {
        // This belongs to the machine's own pid namespace.
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        stranger.insert(Cmd::new("cat").spawn()).pid() == pid
    });
    assert_eq!(bundle.status(), "stopped");
    bundle.verb(&["kill"]).arg("KILL").run().fails();
    bundle.verb(&["delete", "--force"]).ok();
    stranger.unwrap().finish().exits(0);
}
