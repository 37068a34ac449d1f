//! State, signals and clean-up under stress.

use std::thread;

use agentrt_integration::{Bundle, eventually, json, sh};

use crate::clear_error;

#[test]
fn start_reports_a_command_that_fails_to_execute() {
    let mut bundle = Bundle::new("");
    bundle
        .script("echo '#!/bin/nonesuch' >rootfs/script; chmod +x rootfs/script")
        .ok();
    bundle.config["process"]["args"] = json!(["/script"]);
    bundle.create().ok();
    bundle
        .verb(&["start"])
        .run()
        .fails()
        .says("no such file or directory");
    bundle.await_stop();
}

#[test]
fn start_returns_only_once_the_command_runs() {
    let mut bundle = Bundle::new("");
    bundle.config["process"]["args"] = json!(["sleep", "3600"]);
    bundle.start();
    assert_eq!(
        sh(&format!("readlink /proc/{}/exe", bundle.pid())).ok(),
        "/bin/busybox"
    );
}

#[test]
fn a_signal_leaves_the_status_true() {
    let bundle = Bundle::running();
    for signal in ["SIGWINCH", "cont", "37"] {
        bundle.verb(&["kill"]).arg(signal).ok();
        assert_eq!(bundle.status(), "running");
    }
    clear_error(&bundle.verb(&["kill"]).arg("NONESUCH").run());
    bundle.verb(&["pause"]).ok();
    bundle.verb(&["kill"]).arg("TERM").ok();
    assert_eq!(bundle.status(), "paused");
    bundle.verb(&["kill"]).arg("KILL").ok();
    bundle.await_stop();
}

#[test]
fn force_deletes_a_paused_container_with_a_child_cgroup() {
    let bundle = Bundle::running();
    bundle.script("for cgroup in /sys/fs/cgroup/*/$ID /sys/fs/cgroup/$ID; do [ ! -d $cgroup ] || mkdir $cgroup/child; done").ok();
    bundle.verb(&["pause"]).ok();
    bundle.verb(&["delete", "--force"]).ok();
    bundle.leaves_nothing();
}

#[test]
fn state_can_be_read_while_it_changes() {
    let bundle = Bundle::running();
    thread::scope(|scope| {
        let change = "for i in $(seq 25); do $RUNTIME pause $ID && $RUNTIME resume $ID && $RUNTIME update --pids-limit 9$i $ID || exit; done";
        let writer = scope.spawn(|| bundle.script(change).ok());
        while !writer.is_finished() {
            assert!(["running", "paused"].contains(&bundle.status().as_str()));
        }
    });
}

#[test]
fn a_failed_create_spares_whatever_shares_its_cgroup() {
    let neighbour = Bundle::running();
    let mut doomed = Bundle::new("");
    doomed.config["process"]["args"] = json!(["nonesuch"]);
    doomed.config["linux"]["cgroupsPath"] = neighbour.config["linux"]["cgroupsPath"].clone();
    clear_error(&doomed.create());
    doomed.verb(&["delete", "--force"]).ok();
    neighbour.exec("true").ok();
}

#[test]
fn a_foreground_run_never_misses_a_quick_end() {
    let bundle = Bundle::new("exit 3");
    bundle
        .script("for i in $(seq 40); do $RUNTIME run $ID; [ $? = 3 ] || exit 1; done")
        .ok();
    bundle.leaves_nothing();
}

#[test]
fn of_two_racing_creates_one_wins() {
    let bundle = Bundle::new("exec sleep 3600");
    let race = "for i in 1 2 3 4; do $RUNTIME create $ID </dev/null >/dev/null 2>&1 && echo won & done; wait";
    assert_eq!(bundle.script(race).ok(), "won");
    bundle.verb(&["start"]).ok();
    bundle.exec("true").ok();
}

#[test]
fn exec_is_refused_once_the_warden_is_gone() {
    let bundle = Bundle::running();
    let helpers = bundle
        .script("exec pgrep -f \"agentrt [w]arden -- $ID\"")
        .ok();
    // Both at once, so that neither can act on the other's death.
    let helpers = helpers.replace('\n', " ");
    sh(&format!("kill -STOP {helpers}; kill -KILL {helpers}")).ok();
    clear_error(&bundle.exec("echo started")).never_says("started");
    bundle.verb(&["delete", "--force"]).ok();
    bundle.leaves_nothing();
    eventually("its process is gone", || {
        !std::fs::exists(format!("/proc/{}/exe", bundle.pid())).unwrap()
    });
}

#[test]
fn delete_fails_when_it_cannot_have_the_state() {
    let bundle = Bundle::new("exec sleep 3600");
    bundle.start();
    bundle.script("chmod go+rx . && setpriv --reuid lab --regid lab --clear-groups $RUNTIME delete --force $ID").run().fails().says("may not read");
    let held = bundle
        .script("set -- $RUNTIME; flock $3/$ID $RUNTIME delete --force $ID")
        .run();
    held.fails().says("has held it");
    assert_eq!(bundle.status(), "running");
    bundle.verb(&["delete", "--force"]).ok();
}

#[test]
fn a_slice_is_refused_where_systemd_cannot_be_asked_for_it() {
    let mut bundle = Bundle::new("true");
    bundle.config["linux"]["cgroupsPath"] = json!(format!("system.slice:test:{}", bundle.id));
    bundle.save();
    bundle
        .verb(&["--systemd-cgroup", "run"])
        .run()
        .fails()
        .says("cgroup v2");
    bundle.leaves_nothing();
}
