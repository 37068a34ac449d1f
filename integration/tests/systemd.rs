//! What differs on a host with systemd, cgroup v2 and AppArmor. Emulation is slow, so each test
//! asks much of one container.
//!
//! Engines: guest-6.12

use agentrt_integration::{Cmd, Profile, Run, Scratch, USER, eventually, json, sh};

#[test]
fn limits_hold_in_a_scope_through_update_and_reload() {
    let container = Run::busybox()
        .profile(&Profile::new("[limits]\nmemory = '48MiB'\npids = 77"))
        .start();
    let scope = format!(
        "/sys/fs/cgroup/system.slice/docker-{}.scope",
        container.id()
    );
    let limits = || {
        sh("cat memory.max memory.swap.max pids.max")
            .dir(&scope)
            .ok()
    };
    assert_eq!(limits(), "50331648\n0\n77");
    container.docker(&["update", "--pids-limit=88"]).ok();
    // systemd writes its own idea of the limits when it reloads.
    sh("systemctl daemon-reload").ok();
    assert_eq!(limits(), "50331648\n0\n88");

    container
        .exec("cat /proc/self/cgroup /sys/fs/cgroup/pids.max; exec probe allocate 128")
        .exits(137)
        .says("0::/\n88");
    container
        .log()
        .has(json!({"kind": "limit", "reason": "memory"}));
    (container.docker(&["update", "--memory=32m", "--memory-swap=96m"])).ok();
    container.docker(&["update", "--memory=80m"]).ok();
    sh("systemctl daemon-reload").ok();
    assert_eq!(limits(), "83886080\n16777216\n88");
    container.docker(&["top"]).run().exits(0).says("sleep 3600");
    drop(container);
    eventually("the scope is gone", || !std::fs::exists(&scope).unwrap());
}

#[test]
fn cpu_limits_and_raw_settings_are_as_under_runc() {
    let run = Run::busybox().flags(["--cpus=0.5", "--cpuset-cpus=0"]);
    let [ours, runcs] =
        [(run.clone(), "agentrt"), (run.control(), "runc")].map(|(run, runtime)| {
            let container = run.start();
            let scope = format!(
                "/sys/fs/cgroup/system.slice/docker-{}.scope",
                container.id()
            );
            let limits = || {
                sh("cat cpu.max cpuset.cpus memory.oom.group")
                    .dir(&scope)
                    .ok()
            };
            let update =
                format!("{runtime} --root /run/docker/runtime-runc/moby --systemd-cgroup update");
            let mut seen = vec![limits()];
            for step in [
                "docker update --pids-limit 99 $ID".into(),
                format!("{update} --cpu-quota 25000 $ID"),
                "systemctl daemon-reload".into(),
                format!(
                    "echo '{{\"unified\": {{\"memory.oom.group\": \"1\"}}}}' | {update} -r - $ID"
                ),
            ] {
                sh(&step).env("ID", container.id()).ok();
                seen.push(limits());
            }
            seen
        });
    assert_eq!(ours, runcs);
    assert_eq!(
        [&ours[1], &ours[4]],
        ["50000 100000\n0\n0", "25000 100000\n0\n1"]
    );
}

#[test]
fn apparmor_confines_run_and_exec_and_a_paused_container_dies_with_its_warden() {
    let container = Run::busybox().start();
    let labels = container
        .exec("cat /proc/1/attr/current /proc/self/attr/current")
        .ok();
    assert_eq!(labels, ["docker-default (enforce)"; 2].join("\n"));
    container.docker(&["pause"]).ok();
    let scope = format!(
        "/sys/fs/cgroup/system.slice/docker-{}.scope",
        container.id()
    );
    sh("cat cgroup.events").dir(scope).run().says("frozen 1");
    let warden = format!("agentrt [w]arden -- {}", container.id());
    sh(&format!("kill -KILL $(pgrep --oldest -f '{warden}')")).ok();
    assert_eq!(container.wait(), 137);
}

#[test]
fn sandbox_runs_for_root_and_for_a_user() {
    let project = Scratch::new();
    project.chown(USER);
    let sandbox = Cmd::new("agentrt")
        .args(["sandbox", "--", "sh", "-c", "id -u; touch made"])
        .dir(&project);
    for sandbox in [sandbox.clone(), sandbox.as_user()] {
        sandbox.run().exits(0).says("65532").says("1 file changed");
    }
    assert!(!project.join("made").exists());
}
