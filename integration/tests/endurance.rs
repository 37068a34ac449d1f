//! Many containers, floods, and a runtime that is killed halfway. Each size is multiplied by
//! `LAB_SCALE`: `LAB_SCALE=10 integration/run endurance` is the soak test.
//!
//! Engines: bare

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use agentrt_integration::{Bundle, json, sh};

fn scaled(size: u32) -> u32 {
    size * env::var("LAB_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

#[test]
fn many_containers_run_at_once() {
    let bundles: Vec<_> = (0..scaled(20)).map(|_| Bundle::running()).collect();
    for bundle in &bundles {
        assert_eq!(bundle.exec("id -u").ok(), "65532");
    }
    for bundle in &bundles {
        bundle.verb(&["delete", "--force"]).ok();
    }
    bundles.iter().for_each(Bundle::leaves_nothing);
}

#[test]
fn many_containers_run_in_a_row() {
    let bundle = Bundle::new("true");
    for _ in 0..scaled(100) {
        bundle.verb(&["run"]).ok();
    }
    bundle.leaves_nothing();
}

#[test]
fn killing_the_runtime_at_any_point_leaves_nothing_unguarded_or_behind() {
    const REPORT: &str =
        "echo $(id -u) $(grep Seccomp: /proc/self/status) $(probe open-write /proc/self/comm)";
    let steps = [
        "create $ID",
        "start $ID",
        "exec $ID sh -c \"$REPORT\"",
        "delete --force $ID",
    ];
    let rounds = scaled(5);
    for (position, step) in steps.iter().enumerate() {
        // The first round is not cut short, and tells how long the step takes.
        let mut duration = None;
        for round in 0..=rounds {
            let bundle = Bundle::new(&format!("{REPORT}; exec sleep 3600"));
            let call = |step: &str| {
                bundle
                    .script(&format!(
                        "exec $RUNTIME {step} </dev/null >>output 2>>errors"
                    ))
                    .env("REPORT", REPORT)
            };
            for earlier in &steps[..position] {
                call(earlier).ok();
            }
            let victim = call(step).spawn();
            match duration {
                None => duration = Some(victim.finish().exits(0).elapsed),
                Some(duration) => {
                    thread::sleep(duration * round / (rounds + 1));
                    victim.signal(rustix::process::Signal::KILL);
                    let _ = victim.finish();
                }
            }
            // An engine may carry on regardless.
            steps[position + 1..]
                .iter()
                .for_each(|later| call(later).attempt());
            call("delete --force $ID").ok();
            eprintln!("{step}, round {round}: {}", bundle.directory.read("errors"));
            bundle.leaves_nothing();
            // The container can be deleted while it reports.
            for report in bundle.directory.read("output").lines() {
                assert!(
                    report
                        .split(' ')
                        .all(|word| ["65532", "Seccomp:", "2", "EACCES", ""].contains(&word)),
                    "{report}"
                );
            }
        }
    }
}

#[test]
fn a_flood_slows_no_deadline_and_swells_no_helper() {
    const MOST_KIBIBYTES: u64 = 32 << 10;
    let seconds = scaled(3);
    let acts = [
        "wget -qO- http://n$i.test/",
        "nslookup n$i.test",
        "/bin/true $i",
        "unshare --user true",
    ];
    let floods =
        acts.map(|act| format!("(i=0; while :; do i=$((i + 1)); {act}; done) >/dev/null 2>&1 &"));
    let [flooder, neighbour] =
        [floods.concat() + " wait", "exec sleep 3600".into()].map(|script| {
            let mut bundle = Bundle::new(&script);
            bundle.config["annotations"] = json!({"agentrt/timeout": format!("{seconds}s")});
            bundle.create().ok();
            bundle
        });
    let helpers = sh(&format!(
        "exec pgrep -f 'agentrt (warden|gate) -- {}'",
        flooder.id
    ))
    .ok();
    let began = Instant::now();
    let mut largest = 0;
    for bundle in [&flooder, &neighbour] {
        bundle.verb(&["start"]).ok();
    }
    while [&flooder, &neighbour]
        .iter()
        .any(|bundle| bundle.status() != "stopped")
    {
        assert!(
            began.elapsed() < Duration::from_secs(u64::from(seconds) + 3),
            "a deadline is late"
        );
        for pid in helpers.lines() {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let resident = status
                .lines()
                .find_map(|line| line.strip_prefix("RssAnon:"));
            largest = largest.max(resident.map_or(0, |text| {
                text.trim_end_matches("kB").trim().parse().unwrap()
            }));
        }
        thread::sleep(Duration::from_millis(200));
    }
    assert!(
        (1..MOST_KIBIBYTES).contains(&largest),
        "a helper had {largest} KiB"
    );
    let log = agentrt_integration::Log::of(&flooder.id);
    for kind in ["connect", "dns", "exec", "syscall"] {
        log.has(json!({"kind": kind}));
    }
    log.has(json!({"kind": "exit", "reason": "timeout"}));
}
