//! What tools ask for by habit: the container starts without it, and the log says so.

use agentrt_integration::{Finished, Run, eventually, json, sh};

/// `script` succeeds under runc and fails under agentrt, which records a change at `path`.
#[track_caller]
fn rewritten(flags: &[&str], script: &str, path: &str) {
    let run = Run::busybox().flags(flags);
    run.control().sh(script).ok();
    let done = run.sh(&format!("echo started; {script}"));
    done.says("started").fails();
    recorded(&done, path);
}

#[track_caller]
fn recorded(done: &Finished, path: &str) {
    let log = done.log();
    log.has(json!({"kind": "exit"}));
    let changes = log.matching(json!({"kind": "rewrite"}));
    let change = changes
        .iter()
        .find(|change| change["path"].as_str().unwrap().contains(path));
    assert!(
        change.is_some_and(|change| change["reason"] != ""),
        "no change at {path} in\n{log}"
    );
}

#[test]
fn root_and_its_groups_go() {
    rewritten(&["--user=0:0"], "[ $(id -u) = 0 ]", "user");
    rewritten(&["--user=1000:0"], "[ $(id -g) = 0 ]", "user");
    rewritten(
        &["--user=1000:1000", "--group-add=0"],
        "id -G | grep -w 0",
        "user",
    );
    rewritten(&["--group-add=6"], "id -G | grep -w 6", "user");
}

#[test]
fn another_user_is_kept_with_a_home() {
    let run = Run::busybox().flags(["--user=1000:2000"]);
    assert_eq!(
        run.sh("touch ~/file /tmp/file && echo $(id -u):$(id -g)")
            .ok(),
        "1000:2000"
    );
}

#[test]
fn added_capabilities_go() {
    rewritten(
        &["--cap-add=NET_ADMIN"],
        "ip link set lo mtu 1400",
        "capabilities",
    );
}

#[test]
fn devices_go() {
    rewritten(
        &["--device=/dev/zero:/dev/extra"],
        "head -c1 /dev/extra",
        "devices",
    );
    rewritten(&[], "mknod /tmp/null c 1 3", "capabilities");
}

#[test]
fn host_namespaces_become_private() {
    rewritten(&["--pid=host"], "pidof dockerd", "namespaces");
    rewritten(
        &["--uts=host"],
        &format!(
            "[ $(readlink /proc/self/ns/uts) = {:?} ]",
            std::fs::read_link("/proc/self/ns/uts").unwrap()
        ),
        "namespaces",
    );
}

#[test]
fn the_hosts_shared_memory_becomes_a_tmpfs() {
    sh("touch /dev/shm/hosts-own").ok();
    rewritten(
        &["--ipc=host"],
        "touch /dev/shm/scratch || exit 0; test -e /dev/shm/hosts-own",
        "mounts",
    );
}

#[test]
fn unconfined_gets_the_filter() {
    rewritten(
        &["--security-opt=seccomp=unconfined"],
        "unshare --user true",
        "seccomp",
    );
}

#[test]
fn unmasked_kernel_files_are_masked_again() {
    rewritten(
        &["--security-opt=systempaths=unconfined"],
        "ls /sys/firmware | grep .",
        "maskedPaths",
    );
}

#[test]
fn a_health_check_is_sealed_too() {
    let check = "--health-cmd=id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; probe open-write /proc/self/comm; true";
    let container = Run::busybox()
        .permissive()
        .flags([check, "--health-interval=200ms"])
        .start();
    eventually("it has been checked", || {
        container.inspect(".State.Health.Status") == "healthy"
    });
    let report = container.inspect("(index .State.Health.Log 0).Output");
    assert_eq!(
        report,
        "65532\nCapBnd:\t0000000000000000\nNoNewPrivs:\t1\nEACCES"
    );
}

#[test]
fn a_privileged_exec_opens_nothing_in_a_plain_container() {
    let container = Run::busybox().start();
    let script = "id -u; grep CapBnd /proc/self/status; env | grep -c hunter2; touch /bin/x";
    let flags = ["--user=0", "--privileged", "--env=API_KEY=hunter2"];
    let output = container.exec_with(&flags, &["sh", "-c", script]).run();
    assert_eq!(
        output.fails().stdout,
        "65532\nCapBnd:\t0000000000000000\n0\n"
    );
}

#[test]
fn landlock_keeps_one_exec_out_of_anothers_descriptors() {
    let run = Run::busybox().flags(["--user=1000:1000", "--cap-drop=ALL"]);
    let peek = "readlink -v /proc/1/fd/1";
    run.control().start().exec(peek).ok();
    run.start().exec(peek).fails().says("Permission denied");
    run.sh(peek).ok();
}
