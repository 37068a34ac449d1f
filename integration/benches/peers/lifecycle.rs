//! What a container and an exec cost.

use std::fs;
use std::thread;

use agentrt_integration::{Bundle, Cmd, sh, unique};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{Row, as_docker_would, milliseconds};

/// The state is in /run, as an engine has it.
pub fn call(runtime: &str, bundle: &Bundle, arguments: &[&str]) {
    let root = format!("/run/bench-{}", runtime.replace('/', "-"));
    Cmd::new(runtime)
        .args(["--root", &root])
        .args(arguments)
        .dir(&bundle.directory)
        .ok_promptly();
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

pub fn on_a_busy_machine() {
    let loops = [(); 4].map(|()| sh("while :; do :; done").spawn());
    let beside_loops = Row {
        rounds: 101,
        ..row("create to delete, beside four busy loops")
    };
    beside_loops.compare(sides(&["/bin/true"]).each_ref(), |(runtime, bundle)| {
        life(runtime, bundle)
    });
    drop(loops);

    let lanes = ["agentrt", "crun"].map(|runtime| {
        let bundles = [(); 8].map(|()| as_docker_would(runtime, &["/bin/true"]));
        (runtime, bundles)
    });
    let eight_at_a_time = Row {
        rounds: 11,
        ..row("time per container, eight at a time")
    };
    eight_at_a_time.compare(lanes.each_ref(), |(runtime, bundles)| {
        time_per_life(runtime, bundles)
    });
}

/// Runs containers one after another in each of the `bundles`, all at once.
fn time_per_life(runtime: &str, bundles: &[Bundle]) -> f64 {
    const IN_A_ROW: usize = 10;
    let lane = |bundle| (0..IN_A_ROW).for_each(|_| _ = life(runtime, bundle));
    let all = milliseconds(|| {
        thread::scope(|scope| {
            for bundle in bundles {
                scope.spawn(move || lane(bundle));
            }
        })
    });
    all / (IN_A_ROW * bundles.len()) as f64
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
