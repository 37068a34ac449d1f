//! A workload that does all it can to keep the helpers busy.

use std::time::{Duration, Instant};
use std::{fs, thread};

use agentrt_integration::{Bundle, Log, Scratch, agentrt, json, patience, sh};
use jiff::Timestamp;

use crate::{ALL_CORES, scaled};

#[test]
fn a_flood_slows_no_deadline_and_swells_no_helper() {
    // As docs/performance.md states them.
    const MOST: [(&str, u64); 3] = [("RssAnon:", 32 << 10), ("Threads:", 16), ("FDSize:", 8192)];
    let _turn = ALL_CORES.lock();
    let seconds = scaled(3);
    let acts = [
        "wget -qO- http://n$i.test/",
        "nslookup n$i.test",
        "/bin/true $i",
        "unshare --user true",
        // Calls whose callers are killed while they wait, and connections that are left open.
        "(unshare --user true & kill -9 $!)",
        "[ $i -gt 200 ] && sleep 1 || (sleep 60 | nc 127.0.0.53 65053 &)",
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
    let mut largest = [0; 3];
    for bundle in [&flooder, &neighbour] {
        bundle.verb(&["start"]).ok();
    }
    let give_up = Instant::now() + Duration::from_secs(seconds.into()) + patience(60);
    while [&flooder, &neighbour]
        .iter()
        .any(|bundle| bundle.status() != "stopped")
    {
        assert!(Instant::now() < give_up, "a deadline was not kept");
        for pid in helpers.lines() {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            for ((key, _), largest) in MOST.iter().zip(&mut largest) {
                let value = status.lines().find_map(|line| line.strip_prefix(key));
                *largest = value
                    .map_or(0, |text| {
                        text.trim_end_matches("kB").trim().parse().unwrap()
                    })
                    .max(*largest);
            }
        }
        thread::sleep(Duration::from_millis(200));
    }
    for ((key, most), largest) in MOST.into_iter().zip(largest) {
        assert!(
            (1..=most).contains(&largest),
            "a helper had {key} {largest}"
        );
    }
    let log = Log::of(&flooder.id);
    for kind in ["connect", "dns", "exec", "syscall"] {
        log.has(json!({"kind": kind}));
    }
    for log in [log, Log::of(&neighbour.id)] {
        log.has(json!({"kind": "exit", "reason": "timeout"}));
        // The warden's own times leave out how long this test waited for a processor.
        let time_of = |kind: &str| -> Timestamp {
            let record = log.has(json!({"kind": kind}));
            record["time"].as_str().unwrap().parse().unwrap()
        };
        let lasted = time_of("limit").duration_since(time_of("start"));
        assert!(
            lasted.unsigned_abs() < Duration::from_secs(seconds.into()) + patience(3),
            "it lasted {lasted}"
        );
    }
}

#[test]
fn after_a_flood_of_long_commands_the_latest_are_kept_and_the_gap_shows() {
    let (data, project) = (Scratch::new(), Scratch::new());
    let profile = data.write("small.toml", "limits.log = '1MiB'");
    let verb = |words: &[&str]| {
        agentrt(["--data-dir", data.str()])
            .args(words)
            .dir(&project)
    };
    for (times, has_gaps) in [(1, false), (1500, true)] {
        let script = format!(
            "long=$(seq 1000); for i in $(seq {times}); do /bin/true $long; done; /bin/echo the last"
        );
        verb(&[
            "--profile",
            profile.to_str().unwrap(),
            "sandbox",
            "--",
            "sh",
            "-c",
            &script,
        ])
        .ok();
        Log::printed_by(verb(&["log", "last", "--json"]))
            .has(json!({"argv": ["/bin/echo", "the", "last"]}));
        assert_eq!(verb(&["sessions"]).ok().contains("log has gaps"), has_gaps);
        verb(&["log", "last", "--check"]).ok();
    }
    assert!(fs::metadata(data.join("last/log.jsonl")).unwrap().len() <= 1 << 20);
}
