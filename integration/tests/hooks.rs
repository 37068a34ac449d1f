//! A profile's `on_deny` and `on_exit` hooks, and the two that are shipped.
//!
//! Engines: docker-28

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use agentrt_integration::{
    Cmd, Profile, Run, Scratch, agentrt, checkout, eventually, patience, sh,
};
use serde_json::{Value, json};

fn hooked(key: &str, argv: &[&str], timeout: &str) -> Profile {
    Profile::new(format!("[hooks]\n{key} = {argv:?}\ntimeout = '{timeout}'"))
}

fn shipped(name: &str) -> String {
    format!("{}/hooks/{name}", checkout().display())
}

#[test]
fn the_forwarder_sends_a_denial_to_syslog() {
    let scratch = Scratch::new();
    let socket = format!("{}/log", scratch.str());
    let syslog = UnixDatagram::bind(&socket).unwrap();
    syslog.set_read_timeout(Some(patience(30))).unwrap();
    let profile = hooked("on_deny", &[&shipped("syslog"), "--socket", &socket], "30s");
    let run = Run::busybox()
        .profile(&profile)
        .sh("wget -q http://refused.test/");

    let mut message = [0; 8192];
    let length = syslog.recv(&mut message).unwrap();
    let (header, record) = str::from_utf8(&message[..length])
        .unwrap()
        .split_once(" agentrt: ")
        .unwrap();
    assert!(header.starts_with("<84>"), "{header}");
    let record: Value = serde_json::from_str(record).unwrap();
    assert_eq!(
        json!([record["session"], record["verdict"], record["host"]]),
        json!([run.id(), "deny", "refused.test"])
    );
}

#[test]
fn the_archiver_keeps_log_head_and_patch_and_never_overwrites_evidence() {
    let (archive, work) = (Scratch::new(), Scratch::new());
    let profile = hooked("on_exit", &[&shipped("archive"), archive.str()], "60s");
    let container = Run::busybox()
        .profile(&profile)
        .volume(&work, "/work")
        .workdir("/work")
        .start_sh("echo line >>file");
    let id = container.id();
    let kept = |name: &str| {
        fs::read_to_string(archive.join("sessions").join(id).join(name)).unwrap_or_default()
    };
    let archived = |starts| {
        eventually("it is archived", || {
            kept("log.jsonl").matches("\"kind\":\"exit\"").count() == starts
        })
    };
    let restart = || {
        container.wait();
        container.docker(&["start"]).ok();
    };
    archived(1);
    restart();
    archived(2);
    assert!(
        kept("changes.patch").contains("+line\n+line\n"),
        "{}",
        kept("export.txt")
    );
    let head = agentrt(["log", id, "--check", "--json"]).run().json()["head"].take();
    assert!(kept("head.json").contains(head.as_str().unwrap()));
    agentrt(["--data-dir", archive.str(), "log", id, "--check"])
        .run()
        .says("intact");
    let copies = || fs::read_dir(archive.join("sessions")).unwrap().count();
    assert_eq!(copies(), 1);

    let prune = || agentrt(["prune", id, "--discard-changes"]).run();
    eventually("the session is pruned", || prune().contains("removed 1"));
    restart();
    archived(1);
    assert!(copies() == 2 && kept("check.txt").contains("given head"));
}

#[test]
fn the_archiver_works_after_the_binary_was_replaced() {
    let (archive, work, programs) = (Scratch::new(), Scratch::new(), Scratch::new());
    let profile = hooked("on_exit", &[&shipped("archive"), archive.str()], "60s");
    let install = || {
        sh("cp /usr/bin/agentrt new; mv new agentrt")
            .dir(&programs)
            .ok()
    };
    install();
    let words = [
        "--profile",
        &profile.name(),
        "sandbox",
        "--",
        "sh",
        "-c",
        "echo line >file; echo up; read _",
    ];
    let mut sandbox = Cmd::new(programs.join("agentrt"))
        .args(words)
        .dir(&work)
        .spawn();
    sandbox.wait_for("up");
    install();
    sandbox.send("\n");
    sandbox.finish().exits(0);
    eventually("the patch is archived", || {
        sh("cat sessions/*/changes.patch")
            .dir(&archive)
            .run()
            .contains("+line")
    });
}

#[test]
fn a_hook_that_hangs_holds_up_nothing_and_is_killed() {
    let scratch = Scratch::new();
    let hang = format!("echo $$ >>{}/pids; exec sleep 600", scratch.str());
    let first_hook = || {
        let pids = || fs::read_to_string(scratch.join("pids")).unwrap_or_default();
        eventually("the hook runs", || pids().contains('\n'));
        let first = Path::new("/proc").join(pids().lines().next().unwrap());
        fs::remove_file(scratch.join("pids")).unwrap();
        first
    };

    let patient = hooked("on_deny", &["/bin/sh", "-c", &hang], "5m");
    let flood =
        "for n in $(seq 100); do wget -q http://$n.refused.test/; done 2>/dev/null; echo done";
    assert_eq!(Run::busybox().profile(&patient).sh(flood).ok(), "done");
    assert!(first_hook().exists());

    let hasty = hooked("on_exit", &["/bin/sh", "-c", &hang], "1s");
    Run::busybox().profile(&hasty).sh("true").ok();
    let hook = first_hook();
    eventually("the hook is killed", || !hook.exists());
}

#[test]
fn on_exit_gets_the_exit_record() {
    let scratch = Scratch::new();
    let save = format!("cd {}; cat >draft; mv draft record", scratch.str());
    let profile = hooked("on_exit", &["/bin/sh", "-c", &save], "30s");
    let run = Run::busybox()
        .profile(&profile)
        .flags(["--annotation", "agentrt/timeout=1s"])
        .sh("sleep 600");
    eventually("the hook has run", || scratch.join("record").exists());
    let record: Value = serde_json::from_str(&scratch.read("record")).unwrap();
    assert_eq!(
        json!([record["session"], record["kind"], record["reason"]]),
        json!([run.id(), "exit", "timeout"])
    );
}
