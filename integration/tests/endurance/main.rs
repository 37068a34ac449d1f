//! Many containers, floods, a full disk, and a runtime that is killed halfway. Each size is multiplied
//! by `LAB_SCALE`: `LAB_SCALE=10 integration/run endurance` is the soak test.
//!
//! Engines: bare

mod floods;
mod full_disk;
mod progress;

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use agentrt_integration::{Bundle, Scratch, agentrt, eventually, sh};

/// Held by each test that loads every core. Beside hundreds of starts, one `state` takes seconds,
/// and the flood would be blamed for it.
static ALL_CORES: Mutex<()> = Mutex::new(());

fn scaled(size: u32) -> u32 {
    size * env::var("LAB_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

#[test]
fn many_containers_run_at_once() {
    let _turn = ALL_CORES.lock();
    let bundles: Vec<_> = (0..scaled(20))
        .map(|_| Bundle::new("exec sleep 3600"))
        .collect();
    // All together, as a batch of agents starts and ends.
    let each = |act: fn(&Bundle)| {
        thread::scope(|scope| {
            bundles
                .iter()
                .for_each(|bundle| _ = scope.spawn(move || act(bundle)))
        })
    };
    each(Bundle::start);
    each(|bundle| assert_eq!(bundle.exec("id -u").ok(), "65532"));
    each(|bundle| _ = bundle.verb(&["delete", "--force"]).ok());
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
fn the_shortest_container_sees_old_sessions_out() {
    let (data, project) = (Scratch::new(), Scratch::new());
    let old = "for i in $(seq 2000); do mkdir -p sessions/$i; : >sessions/$i/log.jsonl; done; touch -d '31 days ago' sessions/*/log.jsonl";
    sh(old).dir(&data).ok();
    agentrt(["--data-dir", data.str(), "sandbox", "--", "true"])
        .dir(&project)
        .ok();
    eventually("only the new session is left", || {
        data.join("sessions").read_dir().unwrap().count() == 1
    });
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
        let mut duration = None::<Duration>;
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
                    // A random point of this round's share, so that the rounds cover the whole step.
                    let chance = f64::from(RandomState::new().hash_one(round) as u16) / 65536.0;
                    let delay = (duration / rounds).mul_f64(f64::from(round) - chance);
                    eprintln!("{step}, round {round}: killed after {delay:?}");
                    thread::sleep(delay);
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
