//! Commands, by way of gVisor's trace.

use agentrt_integration::{Run, agentrt, eventually, json, sh};

use crate::{busybox, on_gvisor};

#[test]
fn each_command_is_recorded_with_its_parent_and_origin_and_without_its_variables() {
    let container = busybox()
        .env("PLAIN", "unmistakable")
        .start_sh("/bin/sh -c '/bin/echo inner; :'; exec sleep 3600");
    container
        .exec_with(&["-w", "/tmp"], &["/bin/true", "first"])
        .ok();
    eventually("it sleeps", || {
        container.log().to_string().contains(r#"["sleep","3600"]"#)
    });
    container.docker(&["kill"]).ok();
    container.wait();

    let log = container.log();
    let inner = log.has(json!({"kind": "exec", "argv": ["/bin/echo", "inner"], "origin": 0}));
    let shell = log.has(json!({"kind": "exec", "id": inner["parent"]}));
    assert_eq!(shell["argv"][2], "/bin/echo inner; :");
    let exec = log
        .has(json!({"kind": "exec", "argv": ["/bin/true", "first"], "cwd": "/tmp", "origin": 1}));
    assert!(exec["parent"].is_null(), "{exec}");
    log.lacks(json!({"kind": "dropped"}));
    assert!(!log.to_string().contains("unmistakable"));
    agentrt(["tree", container.id()])
        .run()
        .says("/bin/echo inner")
        .never_says("stub");
}

#[test]
fn a_command_that_the_trace_cannot_carry_is_counted() {
    let script = r#"long=$(head -c 100000 /dev/zero | tr '\0' x)
        /bin/true $long $long $long $long $long; /bin/true $'\xff'; ODD=$'\xff' /bin/true; /bin/true after"#;
    let log = on_gvisor(Run::toolbox()).run(&["bash", "-c", script]).log();
    log.has(json!({"kind": "exec", "argv": ["/bin/true", "after"]}));
    let lost = log.matching(json!({"kind": "dropped", "of": "exec"}));
    let count = |record: &serde_json::Value| {
        record["records"].as_u64().unwrap() * record["count"].as_u64().unwrap_or(1)
    };
    assert_eq!(lost.iter().map(count).sum::<u64>(), 3, "{lost:?}");
}

#[test]
fn the_recorder_is_confined_and_its_death_ends_the_container() {
    let container = busybox().start();
    let recorder = sh(&format!(
        "pgrep -f '^agentrt recorder -- {}'",
        container.id()
    ))
    .ok();
    (sh(&format!("cat /proc/{recorder}/status")).run())
        .says("Uid:\t65534\t65534\t65534")
        .says("CapBnd:\t0000000000000000")
        .says("Seccomp:\t2");
    container.exec("true").ok();
    sh(&format!("kill -KILL {recorder}")).ok();
    assert_eq!(container.wait(), 137);
    container
        .log()
        .has(json!({"kind": "limit", "reason": "helper", "detail": "the recorder died"}));
}
