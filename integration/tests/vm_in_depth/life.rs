//! The engine's verbs, the streams and the limits. A test asks much of each container, as a boot is dear.

use std::time::{SystemTime, UNIX_EPOCH};

use agentrt_integration::{Profile, Run, eventually, json, patience, sh};

use crate::{busybox, in_a_vm};

#[test]
fn statuses_and_signals_are_the_commands_own() {
    let missing = busybox().run(&["missing"]);
    missing.exits(127).says("executable file not found");

    let script = "trap 'echo real-time' 37; trap 'exit 3' TERM; echo ready; while :; do sleep 3600 & wait; done";
    let container = busybox().start_sh(script);
    for (script, status) in [("exit 7", 7), ("exit 128", 128), ("kill -TERM $$", 143)] {
        container.exec(script).exits(status);
    }
    container.exec_with(&[], &["missing"]).run().exits(127);
    container.exec_with(&["-t"], &["missing"]).run().exits(127);
    container.exec_with(&[], &["/etc/passwd"]).run().exits(126);
    let as_another = container.exec_with(
        &["--user=1000:100"],
        &["sh", "-c", "touch /tmp/made; stat -c %u:%g /tmp/made"],
    );
    assert_eq!(as_another.ok(), "1000:100");
    container.exec_with(&["-d"], &["sleep", "1234"]).ok();
    let top = container.docker(&["top"]).args(["-o", "pid,args"]).run();
    top.says("sleep 1234").never_says("qemu");

    container.docker(&["kill", "-s", "37"]).ok();
    eventually("the signal arrives", || {
        container.docker(&["logs"]).ok() == "ready\nreal-time"
    });
    container.docker(&["stop"]).ok();
    assert_eq!(container.wait(), 3);
    let log = container.log();
    assert!(log.has(json!({"kind": "exit", "status": 3}))["reason"].is_null());
    log.has(json!({"kind": "exec", "argv": ["sh", "-c", "exit 128"], "origin": 2}));
}

#[test]
fn streams_carry_every_byte_and_a_stalled_one_holds_up_no_other() {
    let container = busybox().start();
    let name = &container.name;
    let script = format!(
        "set -e; head -c 5000000 /dev/urandom >/tmp/{name}
         docker exec -i {name} cat </tmp/{name} | cmp - /tmp/{name}
         docker exec {name} sh -c 'seq 100000 >&2' 2>&1 >/dev/null | wc -l"
    );
    assert_eq!(sh(&script).ok(), "100000");

    let mut stalled = sh(&format!(
        "docker exec {name} yes | {{ head -c 9; sleep 3600; }}"
    ))
    .spawn();
    stalled.wait_for("y\ny\n");
    assert_eq!(container.exec("echo alive").ok(), "alive");
    // A server that an exec leaves behind keeps its streams, and does not keep the exec.
    container.exec("sleep 1001 & echo left").says("left");
    container.exec("ps -o args").says("sleep 1001");
}

#[test]
fn a_terminal_has_a_name_a_size_and_job_control() {
    let (container, run) = in_a_vm(Run::toolbox())
        .flags(["-it"])
        .prepare(&["bash", "--norc"]);
    let mut shell = run.tty().spawn();
    shell.send("echo $(tty) is mine >/dev/tty; sh -c 'echo job $((6 * 7)); exec sleep 3600'\r");
    shell.wait_for("/dev/pts/0 is mine");
    shell.wait_for("job 42");
    shell.send("\x1a");
    shell.wait_for("Stopped");

    let resize = format!(
        "http://engine/containers/{}/resize?h=33&w=99",
        container.name
    );
    sh(&format!(
        "curl -fsS --unix-socket /run/docker.sock -X POST '{resize}'"
    ))
    .ok();
    shell.send("until stty size | grep '33 99'; do :; done | tr ' ' x\r");
    shell.wait_for("33x99");
    let much = container.exec_with(&["-t"], &["seq", "100000"]).ok();
    assert_eq!(much.lines().count(), 100_000);

    shell.send("kill -KILL %1; sh -c 'echo job $((7 * 7)); exec sleep 3600'\r");
    shell.wait_for("job 49");
    shell.send("\x03");
    shell.wait_for("^C");
    shell.send("echo status $?; exit 5\r");
    shell.finish().exits(5).says("status 130");
}

#[test]
fn a_paused_guest_stands_still_and_then_knows_the_time() {
    let container = busybox().start_and_pause_for(5);

    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs()
    };
    eventually("its clock is the host's", || {
        let before = now();
        let guests: u64 = container.exec("date +%s").ok().parse().unwrap();
        (before..=now()).contains(&guests)
    });
    container.docker(&["pause"]).ok();
    container.docker(&["stop"]).ok();
    assert_eq!(container.wait(), 3);
}

#[test]
fn the_guest_follows_the_limits_and_running_out_is_recorded() {
    let limits = ["--memory=640m", "--cpus=1", "--pids-limit=40"];
    // It forks nothing more while it waits, as it would end at a fork that is refused.
    let wait = "mkfifo /tmp/go; cat /tmp/go; exec probe allocate 640";
    let container = busybox().flags(limits).start_sh(wait);
    assert_eq!(container.exec("nproc").ok(), "1");
    container.exec("probe allocate 200").ok();
    // The guest's caches fill all its memory, and the host must have room for that.
    container
        .exec("set -e; dd if=/dev/zero of=/tmp/large bs=1M count=700; dd if=/tmp/large of=/dev/null bs=1M; rm /tmp/large")
        .ok();
    let forks = container.exec("for i in $(seq 50); do sleep 2 & done");
    forks.says("can't fork");
    eventually("there is room again", || container.exec("true").status == 0);

    container.docker(&["update", "--cpus=2"]).ok();
    for change in [
        &["--pids-limit=9"][..],
        &["--memory=1g", "--memory-swap=1g"],
    ] {
        let update = container.docker(&["update"]).args(change).run();
        update.fails().says("fixed at the start");
    }

    container
        .exec_with(&["-d"], &["sh", "-c", "echo >/tmp/go"])
        .ok();
    assert_eq!(container.wait(), 137);
    let log = container.log();
    log.has(json!({"kind": "limit", "reason": "pids"}));
    log.has(json!({"kind": "limit", "reason": "memory"}));
    log.has(json!({"kind": "exit", "reason": "memory"}));
}

#[test]
fn an_exec_past_its_time_dies_with_its_descendants() {
    let profile = Profile::new(format!(
        "limits.exec_timeout = '{}s'",
        patience(2).as_secs()
    ));
    let container = busybox().profile(&profile).start();
    let stubborn = container.exec("trap '' TERM; (setsid sleep 1001 &); sleep 1002");
    stubborn.exits(137);
    container
        .log()
        .has(json!({"kind": "limit", "reason": "exec-timeout"}));
    container
        .exec("ps -o args")
        .says("sleep 3600")
        .never_says("sleep 100");
}
