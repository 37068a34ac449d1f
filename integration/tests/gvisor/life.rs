//! The engine's verbs, the limits and the streams.

use agentrt_integration::{
    Bundle, Container, Profile, Run, Scratch, Value, eventually, json, patience, sh,
};

use crate::{busybox, on_gvisor, under_runsc};

fn trapping(signal: &str) -> Container {
    let container = busybox().start_sh(&format!(
        "trap 'exit 3' {signal}; echo ready; sleep 3600 & wait"
    ));
    eventually("the trap is set", || {
        container.docker(&["logs"]).ok() == "ready"
    });
    container
}

#[test]
fn statuses_are_the_commands_own() {
    busybox().sh("exit 42").exits(42);
    busybox()
        .flags(["--init"])
        .sh("exit 5")
        .exits(5)
        .never_says("WARN");
    busybox()
        .sh("trap 'exit 6' TERM; kill 1; sleep 3600 & wait")
        .exits(6);
    busybox()
        .run(&["missing"])
        .exits(127)
        .says("executable file not found");
    busybox()
        .run(&["/etc/passwd"])
        .exits(126)
        .says("permission denied");
    let container = busybox().start();
    for (script, status) in [("exit 7", 7), ("exit 128", 128), ("kill -TERM $$", 143)] {
        container.exec(script).exits(status);
    }
    container.exec_with(&[], &["missing"]).run().exits(127);
    container.docker(&["kill"]).ok();
    assert_eq!(container.wait(), 137);
    assert!(container.log().has(json!({"kind": "exit"}))["reason"].is_null());
}

#[test]
fn signals_arrive() {
    for (signal, verb) in [
        ("TERM", &["stop"][..]),
        ("USR1", &["kill", "-s", "USR1"]),
        ("37", &["kill", "-s", "37"]),
    ] {
        let container = trapping(signal);
        container.docker(verb).ok();
        assert_eq!(container.wait(), 3, "{signal}");
    }
}

#[test]
fn a_command_outlives_the_stop_of_its_child() {
    // gVisor can lose a stop that races the child's `execve`, so it is sent until it shows.
    let script =
        "sleep 3600 & until grep -q stopped /proc/$!/status; do kill -STOP $! || exit; done
                  /bin/true; /bin/true; kill -KILL $!; echo alive";
    assert_eq!(busybox().sh(script).ok(), "alive");
    assert_eq!(busybox().start().exec(script).ok(), "alive");
}

#[test]
fn the_container_outlives_an_exec_whose_children_end_with_it() {
    let container = busybox().start();
    let script = "for i in $(seq 12); do sleep 3600 & children=\"$children $!\"; done; sleep .1; kill -KILL $children";
    for _ in 0..10 {
        container.exec(script).ok();
    }
    assert_eq!(container.exec("echo alive").ok(), "alive");
}

#[test]
fn a_paused_container_stands_still_and_can_be_stopped() {
    let container = busybox().start_and_pause_for(1);
    container.docker(&["pause"]).ok();
    container.docker(&["stop"]).ok();
    assert_eq!(container.wait(), 3);
}

#[test]
fn top_lists_the_command_and_each_exec() {
    let container = busybox().start();
    container.exec_with(&["-d"], &["sleep", "1234"]).ok();
    let top = container.docker(&["top"]).args(["-o", "pid,args"]).run();
    top.says("sleep 3600")
        .says("sleep 1234")
        .never_says("runsc");
    assert_eq!(top.ok().lines().count(), 3);
}

#[test]
fn at_the_limit_on_pids_a_fork_fails_and_the_container_lives() {
    let script = "for i in $(seq 90); do sleep 3600 & done";
    let run = Run::busybox().flags(["--pids-limit=80"]);
    let control = under_runsc(&run).sh(&format!("({script}); echo alive"));
    control.fails().never_says("alive");

    let container = on_gvisor(run).start();
    container
        .exec(&format!(
            "(exec >/dev/null 2>/tmp/errors; {script}); exec cat /tmp/errors"
        ))
        .says("can't fork");
    assert_eq!(container.inspect(".State.Running"), "true");
    eventually("it is recorded", || {
        !container
            .log()
            .matching(json!({"kind": "limit", "reason": "pids"}))
            .is_empty()
    });
}

#[test]
fn memory_is_limited_and_update_moves_the_limit() {
    let run = busybox().flags(["--memory=160m", "--memory-swap=160m"]);
    run.sh("grep MemTotal /proc/meminfo").says(" 163840 kB");
    let killed = run.run(&["probe", "allocate", "256"]);
    killed.exits(137);
    killed
        .log()
        .has(json!({"kind": "exit", "reason": "memory"}));

    let container = run.start();
    container
        .docker(&["update", "--memory=512m", "--memory-swap=512m", "--cpus=1"])
        .ok();
    container.exec("probe allocate 256").ok();
    let stats: Value = container
        .docker(&["stats", "--no-stream", "--format={{json .}}"])
        .run()
        .json();
    assert!(
        stats["MemUsage"].as_str().unwrap().ends_with("/ 512MiB"),
        "{stats}"
    );
    (container
        .docker(&["update", "--pids-limit=9"])
        .run()
        .fails())
    .says("fixed at the start");
}

#[test]
fn an_exec_past_its_time_dies_with_its_descendants() {
    let profile = Profile::new(format!(
        "limits.exec_timeout = '{}s'",
        patience(3).as_secs()
    ));
    let container = busybox().profile(&profile).start();
    container
        .exec("trap '' TERM; (setsid sleep 1001 &); sleep 1002")
        .exits(137);
    container
        .log()
        .has(json!({"kind": "limit", "reason": "exec-timeout"}));
    container
        .exec("kill -STOP $PPID; exec sleep 1003")
        .exits(137);
    eventually("they are dead", || {
        !container
            .exec("ps -o args")
            .stdout
            .lines()
            .any(|it| it.starts_with("sleep 100"))
    });
}

#[test]
fn an_exec_and_the_first_process_keep_their_own_limits() {
    let script = "ulimit -Sn 100; ulimit -f 1000; touch /tmp/set; until test -e /tmp/seen; do sleep 0.1; done; ulimit -n";
    let container = busybox()
        .flags(["--ulimit=nofile=200:300"])
        .start_sh(script);
    container
        .exec("until test -e /tmp/set; do sleep 0.1; done")
        .ok();
    assert_eq!(
        container.exec("ulimit -n; ulimit -f").ok(),
        "200\nunlimited"
    );
    container.exec_with(&["-d"], &["touch", "/tmp/seen"]).ok();
    container.wait();
    assert_eq!(container.docker(&["logs"]).ok(), "100");
}

#[test]
fn a_signal_for_all_reaches_each_process_once() {
    let bundle = Bundle::new("trap 'echo first' USR1; sh -c \"trap 'echo second; exit' USR1; echo ready; sleep 3600 & wait\"; sleep 1").under("agentrt-gvisor");
    bundle.start();
    eventually("it is ready", || {
        bundle.directory.read("output") == "ready\n"
    });
    bundle.runtime(&["kill", "--all", &bundle.id, "USR1"]).ok();
    bundle.await_stop();
    assert_eq!(bundle.directory.read("output"), "ready\nsecond\nfirst\n");
}

#[test]
fn the_callers_pipe_stays_blocking() {
    let flags_after = |runtime| {
        let bundle = Bundle::new("true").under(runtime);
        let script = "{ $RUNTIME create $ID && $RUNTIME start $ID && sleep 1 && grep flags /proc/self/fdinfo/1; } | cat";
        bundle.script(script).ok()
    };
    assert_eq!(flags_after("/opt/lab/runsc"), "flags:\t04001");
    assert_eq!(flags_after("agentrt-gvisor"), "flags:\t01");
}

#[test]
fn a_file_as_a_stream_keeps_what_it_has() {
    let script = "{ read -r _; echo before; $RUNTIME create $ID; } <input >output 2>&1 && $RUNTIME start $ID";
    let written = |runtime| {
        let mut bundle = Bundle::new("cat; echo error >&2").under(runtime);
        bundle.config["process"]["env"] = json!(["PATH=/bin"]);
        bundle.save();
        bundle.directory.write("input", "taken\nleft\n");
        bundle.script(script).ok();
        bundle.await_stop();
        bundle.directory.read("output")
    };
    assert!(!written("/opt/lab/runsc").starts_with("before"));
    assert_eq!(written("agentrt-gvisor"), "before\nleft\nerror\n");
}

#[test]
fn the_engine_sees_what_is_written_and_the_workload_what_is_copied_in() {
    let script = "echo made >/tmp/file; echo made >$HOME/file";
    let changes = |run: Run| {
        let container = run.start();
        container.exec(script).ok();
        (container.docker(&["diff"]).run(), container)
    };
    changes(under_runsc(&Run::busybox())).0.never_says("/file");
    let (listed, container) = changes(busybox());
    listed.says("A /tmp/file").says("A /root/file");

    container.exec("cat /bin/new").fails();
    let file = Scratch::new();
    let copy = format!(
        "docker cp {} {}:/bin/new",
        file.write("new", "copied").display(),
        container.name
    );
    sh(&copy).ok();
    assert_eq!(container.exec("cat /bin/new").ok(), "copied");
}

#[test]
fn an_exec_runs_before_the_start_and_delete_leaves_nothing() {
    let bundle = Bundle::new("exec sleep 3600").under("agentrt-gvisor");
    bundle.create().ok();
    assert_eq!(bundle.exec("echo early").ok(), "early");
    bundle.verb(&["start"]).ok();
    let namespace = sh(&format!("readlink /proc/{}/ns/pid", bundle.pid())).ok();
    let members = || {
        sh(&format!(
            "readlink /proc/[0-9]*/ns/pid | grep -cF '{namespace}'"
        ))
        .run()
        .stdout
    };
    assert_ne!(members(), "0\n");
    bundle.verb(&["delete", "--force"]).ok();
    bundle.leaves_nothing();
    eventually("runsc has gone", || members() == "0\n");
}
