//! A container outlives its engine's daemons, with its guards and its deadline.
//!
//! Engines: docker-20 docker-28 containerd-1 containerd-2

use std::time::{Duration, Instant};

use agentrt_integration::mock::Site;
use agentrt_integration::{Cmd, Engine, Profile, Run, checkout, eventually, json};

const DEADLINE: Duration = Duration::from_secs(20);

#[test]
fn guards_and_deadline_hold_across_a_restart() {
    let (allowed, other) = (Site::start(), Site::start());
    let profile = Profile::new(format!(
        "limits.timeout = '{DEADLINE:?}'\nnetwork.allow = [{:?}]",
        allowed.name
    ));
    let began = Instant::now();
    let container = Run::busybox().profile(&profile).start();
    let started = Instant::now();

    let daemons = match Engine::current() {
        Engine::Docker { .. } => &["dockerd", "containerd"][..],
        _ => &["containerd"],
    };
    for daemon in daemons {
        Cmd::new(checkout().join("integration/lab/engine"))
            .args(["restart", daemon])
            .ok();
        eventually("the engine has found it again", || {
            container.exec("true").status == 0
        });
        assert_eq!(
            container
                .exec("id -u; probe open-write /proc/self/comm; true")
                .ok(),
            "65532\nEACCES"
        );
        let fetch = |site: &Site| container.exec(&format!("wget -qO- http://{}/", site.name));
        assert_eq!(fetch(&allowed).ok(), Site::GREETING);
        fetch(&other).fails().says("403");
    }

    let restarted = Instant::now();
    assert_eq!(container.wait(), 137);
    container
        .log()
        .has(json!({"kind": "limit", "reason": "timeout"}));
    assert!(began.elapsed() >= DEADLINE, "it ended early");
    assert!(
        started.elapsed() < DEADLINE + Duration::from_secs(5) && restarted.elapsed() < DEADLINE,
        "the clock started again"
    );
}
