//! How the isolation is chosen, and what is said of it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use agentrt_integration::{Bundle, Profile, Run, Scratch, agentrt, json, sh};

use crate::{busybox, on_gvisor};

/// A profile whose runsc is this shell script.
fn with_runsc(dir: &Scratch, script: &str) -> Profile {
    let path = dir.write("runsc", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    Profile::new(format!("isolation = 'gvisor'\ngvisor.runsc = {path:?}"))
}

#[test]
fn the_kernel_is_not_the_hosts() {
    let hosts = sh("uname -rv").ok();
    assert_eq!(Run::busybox().sh("uname -rv").ok(), hosts);
    let container = busybox().start_sh("uname -rv >/tmp/kernel; exec sleep 3600");
    let seen = container
        .exec("until test -s /tmp/kernel; do :; done; cat /tmp/kernel; uname -rv")
        .ok();
    assert_eq!(
        seen.lines().filter(|kernel| *kernel != hosts).count(),
        2,
        "{seen}"
    );
}

#[test]
fn an_annotation_can_only_leave_native_and_only_where_the_profile_lets_it() {
    let forced = Profile::new("isolation = 'gvisor'");
    let run = |profile: &Profile, annotation: &str| {
        Run::busybox()
            .profile(profile)
            .flags([format!("--annotation=agentrt/{annotation}")])
            .sh("true")
    };
    run(&forced, "isolation=native")
        .fails()
        .says("can only leave `native`");
    run(&forced, "isolation=kata")
        .fails()
        .says("write \"native\", \"gvisor\" or \"vm\"");
    run(&forced, "profile=coding")
        .log()
        .has(json!({"kind": "start", "profile": "coding", "isolation": "gvisor"}));
    run(&Profile::new("overrides = []"), "isolation=gvisor")
        .fails()
        .says("add \"isolation\" to its `overrides`");
}

#[test]
fn a_missing_or_broken_runsc_stops_the_start() {
    let (dir, work) = (Scratch::new(), Scratch::new());
    let start = |profile: &Profile| {
        let run = Run::busybox()
            .profile(profile)
            .volume(&work, "/work")
            .sh("echo it ran");
        run.exits(125).never_says("it ran");
        run.stderr.clone()
    };
    let missing = Profile::new("isolation = 'gvisor'\ngvisor.runsc = '/opt/none/runsc'");
    assert!(start(&missing).contains("there is none at /opt/none/runsc"));
    (agentrt(["--profile", &missing.name(), "doctor"])
        .run()
        .fails())
    .says("FAIL  gVisor");
    let swapped = Run::busybox()
        .profile(&missing)
        .flags(["--annotation=agentrt/profile=coding"]);
    swapped
        .sh("true")
        .fails()
        .says("there is none at /opt/none/runsc");
    drop((swapped, missing));

    let broken = with_runsc(&dir, "echo 'panic: out of order' >&2; exit 2");
    assert!(start(&broken).contains("runsc failed with status 2: panic: out of order"));
    (agentrt(["--profile", &broken.name(), "doctor"])
        .run()
        .fails())
    .says("out of order");
    drop(broken);
    assert!(start(&with_runsc(&dir, "exit 0")).contains("it gave no reason"));
}

#[test]
fn doctor_points_out_a_runsc_that_cannot_be_run() {
    let profile = Profile::new("gvisor.runsc = '/dev/null'");
    agentrt(["--profile", &profile.name(), "doctor"])
        .run()
        .says("note  gVisor           /dev/null is not a program");
}

#[test]
fn doctor_says_whether_the_hosts_programs_find_a_terminal() {
    let project = Scratch::new();
    let finds_one = |isolation| {
        let ask = ["sh", "-c", "test -t 0 </dev/ptmx && echo yes || echo no"];
        let sandbox = agentrt(["--isolation", isolation, "sandbox", "--"]);
        sandbox.args(ask).dir(&project).ok() == "yes"
    };
    assert!(finds_one("native"));
    let warns = agentrt(["doctor"]).ok().contains("find no terminal");
    assert_eq!(warns, !finds_one("gvisor"));
}

#[test]
fn doctor_and_verify_try_it_for_root_and_for_a_user() {
    for as_whom in [|it| it, agentrt_integration::Cmd::as_user] {
        as_whom(agentrt(["doctor"]))
            .run()
            .says("ok    gVisor           runsc ran a container and 3 execs");
        let verdicts = as_whom(agentrt(["--isolation=gvisor", "verify", "--json"]))
            .run()
            .json();
        let walls = verdicts["walls"].as_array().unwrap();
        let result = |name| {
            walls
                .iter()
                .find(|it| it["wall"] == name)
                .map(|it| it["result"].clone())
        };
        assert_eq!(verdicts["missing"], json!([]));
        assert_eq!(
            (result("own-kernel"), result("landlock")),
            (Some(json!("holds")), None)
        );
    }
}

#[test]
fn explain_and_the_policy_file_state_the_walls() {
    let mut bundle = Bundle::new("true");
    bundle.config["annotations"] =
        json!({"agentrt/isolation": "gvisor", "dev.gvisor.flag.debug": "true"});
    bundle.save();
    (bundle.runtime(&["explain"]).run())
        .says("The isolation is gvisor")
        .says("seccomp, own-kernel, read-only-image")
        .says("annotations[dev.gvisor.flag.debug]: true -> none");
    let policy = busybox().sh("cat /dev/agentrt/policy");
    policy
        .says("The isolation is gvisor")
        .says("has no Landlock");
}

#[test]
fn what_one_kernel_cannot_share_or_set_is_refused_by_name() {
    let (native, other) = (
        Run::busybox().flags(["--ipc=shareable"]).start(),
        busybox().start(),
    );
    for (flag, what) in [
        (
            format!("--pid=container:{}", native.name),
            "to share the pid namespace",
        ),
        (
            format!("--ipc=container:{}", native.name),
            "to share the ipc namespace",
        ),
        (
            "--sysctl=kernel.shmmax=4096".into(),
            "the sysctl kernel.shmmax",
        ),
        ("--memory=24m".into(), "a limit on memory of 24 MiB"),
    ] {
        let run = Run::busybox().flags([flag]);
        run.sh("true").ok();
        on_gvisor(run).sh("true").fails().says(what);
    }
    let joiner = Run::busybox().flags([format!("--pid=container:{}", other.name)]);
    joiner.sh("true").fails().says("of the isolation `native`");
}
