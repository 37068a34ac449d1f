//! A container outlives its engine's daemons, with its guards and its deadline.
//!
//! Engines: docker-20 docker-28 containerd-1 containerd-2

use std::time::Duration;

use agentrt_integration::mock::Site;
use agentrt_integration::{Cmd, Engine, Profile, Run, checkout, eventually, json};
use jiff::Timestamp;

const DEADLINE: Duration = Duration::from_secs(30);

#[test]
fn guards_and_deadline_hold_across_a_restart() {
    let (allowed, other) = (Site::start(), Site::start());
    let profile = Profile::new(format!(
        "limits.timeout = '{DEADLINE:?}'\nnetwork.allow = [{:?}]",
        allowed.name
    ));
    let began = Timestamp::now();
    let container = Run::busybox().profile(&profile).start();

    let daemons = match Engine::current() {
        Engine::Docker { .. } => &["dockerd", "containerd"][..],
        _ => &["containerd"],
    };
    // A clock that started again would run from no earlier than this.
    container.exec("sleep 3").ok();
    let first_restart = Timestamp::now();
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

    assert_eq!(container.wait(), 137);
    let limit = container
        .log()
        .has(json!({"kind": "limit", "reason": "timeout"}));
    let ended: Timestamp = limit["time"].as_str().unwrap().parse().unwrap();
    assert!(ended >= began + DEADLINE, "it ended early");
    assert!(ended < first_restart + DEADLINE, "the clock started again");
}
