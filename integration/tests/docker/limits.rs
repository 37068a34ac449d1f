//! Each limit takes effect, and the log names it.

use std::time::Duration;

use agentrt_integration::{Profile, Run, Scratch, eventually, json};

#[test]
fn memory_is_limited_where_the_engine_set_no_limit() {
    let run = Run::busybox().profile(&Profile::new("limits.memory = '32MiB'"));
    let allocate = ["probe", "allocate", "128"];
    run.control().run(&allocate).ok();
    run.clone().flags(["--memory=512m"]).run(&allocate).ok();
    let done = run.run(&allocate);
    done.exits(137);
    done.log().has(json!({"kind": "limit", "reason": "memory"}));
    done.log().has(json!({"kind": "exit", "reason": "memory"}));
}

#[test]
fn processes_are_limited_where_the_engine_set_no_limit() {
    let run = Run::busybox().profile(&Profile::new("limits.pids = 20"));
    let crowd = "for i in $(seq 40); do sleep 60 & done";
    run.control().sh(crowd).ok();
    run.clone().flags(["--pids-limit=100"]).sh(crowd).ok();
    let done = run.sh(crowd);
    done.fails().says("can't fork");
    done.log().has(json!({"kind": "limit", "reason": "pids"}));
}

#[test]
fn disk_counts_scratch_directories_and_the_workspace() {
    let host = Scratch::new();
    let run = Run::busybox()
        .profile(&Profile::new("limits.disk = '8MiB'"))
        .volume(&host, "/work")
        .workdir("/work");
    let fill = |place, mebibytes| {
        format!("dd if=/dev/zero of={place}/file bs=1M count={mebibytes}; exec sleep 3600")
    };
    let modest = run.start_sh(&fill("/tmp", 4));
    for container in ["/tmp", "/root", "/work"].map(|place| run.start_sh(&fill(place, 24))) {
        assert_eq!(container.wait(), 137);
        container
            .log()
            .has(json!({"kind": "limit", "reason": "disk"}));
        container
            .log()
            .has(json!({"kind": "exit", "reason": "disk"}));
    }
    modest.exec("test -s /tmp/file").ok();
}

#[test]
fn swap_does_not_lift_the_memory_limit() {
    let run = Run::busybox().profile(&Profile::new("limits.memory = '32MiB'"));
    let with_swap = "cd /sys/fs/cgroup; cat memory/memory.memsw.limit_in_bytes 2>&- ||
        { grep -q max memory.swap.max && echo 9223372036854775807 || echo $(($(cat memory.max) + $(cat memory.swap.max))); }";
    assert_eq!(run.sh(with_swap).ok(), (32 << 20).to_string());
    assert!(run.control().sh(with_swap).ok().len() > 15);
    let container = run.start();
    for (flags, mebibytes) in [
        (&["--memory=64m", "--memory-swap=96m"][..], 96),
        (&["--memory=48m"], 96),
        (&["--memory-swap=128m"], 128),
        (&["--memory=128m"], 128),
        (&["--memory=64m", "--memory-swap=64m"], 64),
    ] {
        container.docker(&[&["update"], flags].concat()).ok();
        let limit = container.exec(with_swap).ok();
        assert_eq!(limit, (mebibytes << 20).to_string(), "{flags:?}");
    }
}

#[test]
fn disk_counts_a_deleted_file_and_stops_a_fast_writer_among_many_files() {
    let run = Run::busybox().profile(&Profile::new("limits.disk = '50MiB'"));
    let deleted = "exec 3>/tmp/f; rm /tmp/f; dd if=/dev/zero bs=1M count=100 >&3; sleep 3";
    run.control().sh(deleted).ok();
    let done = run.sh(deleted);
    done.exits(137);
    done.log().has(json!({"kind": "exit", "reason": "disk"}));

    let crowded = run
        .sh("cd /tmp; seq 60000 | xargs touch; sleep 1; dd if=/dev/zero of=big bs=1M count=1000");
    crowded.exits(137);
    let limit = crowded
        .log()
        .has(json!({"kind": "limit", "reason": "disk"}));
    let written: u64 = limit["detail"]
        .as_str()
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(written < 150 << 20, "{limit}");
}

#[test]
fn over_the_disk_limit_a_restart_may_delete_and_may_not_add() {
    let run = Run::busybox().profile(&Profile::new("limits.disk = '8MiB'"));
    let container = run.start();
    let fill = |name| {
        container
            .exec(&format!(
                "dd if=/dev/zero of=/tmp/{name} bs=1M count=24; sleep 60"
            ))
            .exits(137)
            .status
    };
    for name in ["first", "second"] {
        fill(name);
        container.wait();
        container.docker(&["start"]).ok();
        container.exec("sleep 2.5; test -s /tmp/first").ok();
    }
    container.exec("rm /tmp/first /tmp/second; sleep 1.5; dd if=/dev/zero of=/tmp/small bs=1M count=4; sleep 1.5").ok();
}

#[test]
fn an_exec_ends_at_its_own_deadline_with_its_children() {
    let container = Run::busybox()
        .profile(&Profile::new("limits.exec_timeout = '2s'"))
        .start();
    container.exec("echo quick").ok();
    let slow = container.exec("trap '' TERM; sleep 777 & sleep 777");
    assert!(slow.exits(137).elapsed >= Duration::from_secs(2), "{slow}");
    container
        .log()
        .has(json!({"kind": "limit", "reason": "exec-timeout"}));
    eventually("its children are gone", || {
        !container.docker(&["top"]).ok().contains("sleep 777")
    });
    container.exec("echo still here").ok();
}

#[test]
fn the_deadline_ends_a_paused_container() {
    let container = Run::busybox()
        .profile(&Profile::new("limits.timeout = '5s'"))
        .start();
    container.docker(&["pause"]).ok();
    assert_eq!(container.wait(), 137);
    container
        .log()
        .has(json!({"kind": "exit", "reason": "timeout"}));
}

#[test]
fn each_start_has_its_own_deadline_in_one_session() {
    let done = Run::busybox()
        .profile(&Profile::new("limits.timeout = '2s'"))
        .sh("sleep 3600");
    done.exits(137);
    let again = done.container.docker(&["start", "--attach"]).run();
    assert!(
        again.exits(137).elapsed >= Duration::from_secs(2),
        "{again}"
    );
    eventually("both ends are recorded", || {
        done.log()
            .matching(json!({"kind": "exit", "reason": "timeout"}))
            .len()
            == 2
    });
}
