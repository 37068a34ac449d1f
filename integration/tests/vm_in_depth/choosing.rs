//! What the isolation needs, what it refuses, and where its own processes run.

use agentrt_integration::{Cmd, Profile, Run, Scratch, agentrt, json, sh};

use crate::{busybox, on_the_host, with_qemu};

/// Tries to leave the jail, and says on one line how each try went.
const TRIES: &str = r#"
try() { "$@" >/dev/null 2>&1 && echo -n 'can ' || echo -n 'cannot '; }
echo -n "uid $UID "; try touch /usr/new; try cat /etc/passwd; try unshare -U true; try ip link show uplink
echo "devices" /dev/*; exit 1"#;

#[test]
fn a_part_that_is_missing_stops_the_start_and_is_named() {
    for (setting, words) in [
        ("qemu = '/opt/none'", "finds no qemu at /opt/none"),
        ("virtiofsd = '/opt/none'", "finds no virtiofsd at /opt/none"),
        ("qemu = '/usr/bin'", "finds no qemu at /usr/bin"),
        ("virtiofsd = '/etc/passwd'", "is not a program"),
        ("kernel = '/opt/none'", "finds no kernel at /opt/none"),
        ("kernel = '/etc/passwd'", "has no modules.dep"),
        ("virtiofsd = '/usr/bin/false'", "has ended with status 1"),
    ] {
        let profile = Profile::new(format!("isolation = 'vm'\nvm.{setting}"));
        let run = Run::busybox().profile(&profile).sh("echo it ran");
        run.exits(125).says(words).never_says("it ran");
        let doctor = agentrt(["--profile", &profile.name(), "doctor"]).run();
        doctor.fails().says("FAIL  VM").says(words);
    }
    let missing = Profile::new("vm.kernel = '/opt/none'");
    agentrt(["profile", "check", &missing.name()])
        .run()
        .says("there is no /opt/none on this host");
}

/// The lab has no /dev/kvm. The node that this test makes has the numbers of /dev/full, so no real KVM is touched.
#[test]
fn kvm_is_the_default_and_the_only_device_and_must_work() {
    let start = |profile: Profile| {
        let run = Run::busybox().profile(&profile).sh("echo it ran");
        run.exits(125).never_says("it ran").says("`emulate = true`");
        run.stderr.clone()
    };
    let real = || Profile::new("isolation = 'vm'\nvm.emulate = false");
    assert!(start(real()).contains("cannot open /dev/kvm"));

    sh("mknod -m 600 /dev/kvm c 1 7").ok();
    assert!(start(real()).contains("QEMU has ended with status 1"));
    let dir = Scratch::new();
    let script = "exec 3<>/dev/kvm && echo opened /dev/* \"$@\" | cut -c-140; exit 1";
    let said = start(with_qemu(&dir, "emulate = false", script));
    assert!(said.contains("opened /dev/kvm /dev/null -"), "{said}");
    assert!(said.contains("-accel kvm"), "{said}");

    let script = "seq -f 'line %g' 500; printf '\\033[2Jlast\\n'; sleep 3600";
    let said = start(with_qemu(&dir, "emulate = false", script));
    assert!(said.contains("has not booted in 30 seconds"), "{said}");
    assert!(
        said.contains("line 500 | [2Jlast") && !said.contains("line 400"),
        "{said}"
    );
}

#[test]
fn whoever_takes_qemu_over_is_in_an_ordinary_container() {
    let control = Cmd::new("bash").args(["-c", TRIES]).run();
    control
        .says("uid 0 can can can can devices")
        .says("/dev/kmsg");

    let dir = Scratch::new();
    let profile = with_qemu(&dir, "", TRIES);
    let run = Run::busybox().profile(&profile).sh("true");
    run.says("uid 65532 cannot cannot cannot cannot devices /dev/null;");

    let container = busybox().flags(["--privileged"]).start();
    for name in ["qemu", "virtiofsd"] {
        let pid = on_the_host(&container, name);
        let status = sh(&format!("cat /proc/{pid}/status")).run();
        status
            .says("Uid:\t65532\t65532\t65532")
            .says("NoNewPrivs:\t1");
        status
            .says("CapBnd:\t0000000000000000")
            .says("CapEff:\t0000000000000000");
        // The image, with its /etc/ld.so.preload, is not the root.
        sh(&format!(
            "cd /proc/{pid}/root; test -e rootfs/bin/probe -a ! -e bin/probe"
        ))
        .ok();
    }
}

#[test]
fn a_guest_that_talks_nonsense_is_stopped() {
    let dir = Scratch::new();
    let script =
        "[[ $* =~ link,fd=([0-9]+) ]]; printf 'nine byte' >&${BASH_REMATCH[1]}; sleep 3600";
    let profile = with_qemu(&dir, "", script);
    let run = Run::busybox().profile(&profile).sh("true");
    run.exits(125).says("a frame is of no known kind");
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let native = Run::busybox().flags(["--ipc=shareable"]).start();
    for (flag, words) in [
        (
            format!("--pid=container:{}", native.name),
            "to share the pid namespace",
        ),
        (
            format!("--ipc=container:{}", native.name),
            "to share the ipc namespace",
        ),
        ("--memory=100m".into(), "a limit on memory of 100 MiB"),
    ] {
        Run::busybox().flags([&flag]).sh("true").ok();
        busybox().flags([&flag]).sh("true").exits(125).says(words);
    }
}

#[test]
fn doctor_boots_a_guest_and_verify_finds_every_wall() {
    agentrt(["doctor"])
        .run()
        .says("an emulated guest booted and ran a container and 3 execs");
    for as_whom in [|it| it, Cmd::as_user] {
        let verify = as_whom(agentrt(["--isolation=vm", "verify"])).run();
        verify.exits(0).says("own-kernel").says("landlock");
    }
}

#[test]
fn the_boot_files_are_made_once() {
    let data = Scratch::new();
    let project = Scratch::new();
    let files_after_a_run = || {
        let flags = ["--isolation=vm", "--data-dir", data.str()];
        agentrt(flags)
            .args(["sandbox", "--", "true"])
            .dir(&project)
            .ok();
        sh("stat -c '%n %i' vm/*").dir(&data).ok()
    };
    let first = files_after_a_run();
    assert_eq!(first.lines().count(), 2, "{first}");
    assert_eq!(files_after_a_run(), first);
    let log = agentrt(["--data-dir", data.str(), "log", "--json", "last"]);
    agentrt_integration::Log::printed_by(log).has(json!({"kind": "start", "isolation": "vm"}));
}
