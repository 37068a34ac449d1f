//! What a container and an exec cost.

use std::fs;
use std::process::{Command, Stdio};

use agentrt_integration::{Bundle, sh};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{Row, as_docker_would, milliseconds};

/// Waits with no polling, which the library's commands would add to so short a time.
fn call(runtime: &str, bundle: &Bundle, before: &[&str], after: &[&str]) {
    let status = Command::new(runtime)
        .arg("--root")
        .arg(bundle.root())
        .args(before)
        .arg(&bundle.id)
        .args(after)
        .current_dir(&bundle.directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    assert!(status.unwrap().success(), "{runtime} {before:?} failed");
}

pub fn times() {
    let sides = |argv| ["agentrt", "crun"].map(|runtime| (runtime, as_docker_would(runtime, argv)));
    let row = |work| Row {
        work,
        peer: "crun",
        unit: "ms",
        rounds: 101,
    };

    row("create, start, exit, delete").compare(&sides(&["/bin/true"][..]), |(runtime, bundle)| {
        milliseconds(|| {
            call(runtime, bundle, &["create", "--pid-file", "pid"], &[]);
            let init = pidfd_open(
                Pid::from_raw(bundle.pid() as i32).unwrap(),
                PidfdFlags::empty(),
            )
            .unwrap();
            call(runtime, bundle, &["start"], &[]);
            poll(&mut [PollFd::new(&init, PollFlags::IN)], None).unwrap();
            call(runtime, bundle, &["delete"], &[]);
        })
    });

    let waiting = sides(&["sleep", "3600"]);
    waiting.iter().for_each(|(_, bundle)| bundle.start());
    row("exec of /bin/true").compare(&waiting, |(runtime, bundle)| {
        milliseconds(|| call(runtime, bundle, &["exec"], &["/bin/true"]))
    });
}

pub fn memory() {
    const CONTAINERS: u32 = 50;
    let _running: Vec<_> = (0..CONTAINERS).map(|_| Bundle::running()).collect();
    let helpers = sh("exec pgrep -f '^[^ ]*agentrt (warden|gate) '").ok();
    let kibibytes = helpers.lines().map(|pid| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        let line = rollup
            .lines()
            .find_map(|line| line.strip_prefix("Pss:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap()
    });
    let each = kibibytes.sum::<f64>() * 1024.0 / 1e6 / f64::from(CONTAINERS);
    println!(
        "| helpers' memory per idle container (PSS, {CONTAINERS} running) | {each:.1} MB | | |"
    );
}
