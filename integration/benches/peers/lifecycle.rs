//! What a container and an exec cost.

use std::fs;
use std::process::{Command, Stdio};

use agentrt_integration::{Bundle, sh, unique};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{Row, as_docker_would, milliseconds};

/// Waits with no polling, which the library's commands would add to so short a time. The state is
/// in /run, as an engine has it.
pub fn call(runtime: &str, bundle: &Bundle, arguments: &[&str]) {
    let status = Command::new(runtime)
        .args([
            "--root",
            &format!("/run/bench-{}", runtime.replace('/', "-")),
        ])
        .args(arguments)
        .current_dir(&bundle.directory)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    assert!(status.unwrap().success(), "{runtime} {arguments:?} failed");
}

fn sides(argv: &[&str]) -> [(&'static str, Bundle); 2] {
    ["agentrt", "crun"].map(|runtime| (runtime, as_docker_would(runtime, argv)))
}

fn row(work: &str) -> Row<'_> {
    Row {
        work,
        peer: "crun",
        unit: "ms",
        rounds: 301,
    }
}

pub fn whole_life(work: &str) {
    row(work).compare(sides(&["/bin/true"]).each_ref(), |(runtime, bundle)| {
        life(runtime, bundle)
    });
}

/// In milliseconds.
pub fn life(runtime: &str, bundle: &Bundle) -> f64 {
    let id = &unique("life");
    milliseconds(|| {
        call(runtime, bundle, &["create", "--pid-file", "pid", id]);
        let init = pidfd_open(
            Pid::from_raw(bundle.pid() as i32).unwrap(),
            PidfdFlags::empty(),
        )
        .unwrap();
        call(runtime, bundle, &["start", id]);
        poll(&mut [PollFd::new(&init, PollFlags::IN)], None).unwrap();
        call(runtime, bundle, &["delete", id]);
    })
}

pub fn times() {
    whole_life("create, start, exit, delete");
    let waiting = sides(&["sleep", "3600"]);
    let each = |arguments| {
        waiting
            .iter()
            .for_each(|(runtime, bundle)| call(runtime, bundle, arguments))
    };
    each(&["run", "--detach", "waiting"]);
    row("exec of /bin/true").compare(waiting.each_ref(), |(runtime, bundle)| {
        milliseconds(|| call(runtime, bundle, &["exec", "waiting", "/bin/true"]))
    });
    each(&["delete", "--force", "waiting"]);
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
        "| helpers' memory per idle container (PSS, {CONTAINERS} running) | {each:.1} MB | | | |"
    );
}
