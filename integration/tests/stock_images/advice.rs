//! When a program fails on a wall, the person and the agent can learn why.

use agentrt_integration::{Profile, Run, Scratch, agentrt, json};

#[test]
fn sudo_is_one_line_that_names_the_cure() {
    let refused = Run::busybox().sh("sudo true");
    refused.exits(1).says("`coding`");
    assert_eq!(refused.stderr.lines().count(), 1, "{refused}");
    Run::busybox()
        .profile(&Profile::new("extends = 'coding'"))
        .sh("sudo true")
        .ok();
}

#[test]
fn the_denials_say_what_to_change_and_leave_harmless_probes_out() {
    let ended = Run::toolbox().sh(
        "python3 -c 'import ctypes; ctypes.CDLL(None).syscall(425, 1, 0)'
         unshare -U true; strace true; curl db.test:5432; touch /usr/x",
    );
    ended.log().has(json!({"kind": "exit"}));
    let denied = |more: &[&str]| agentrt(["log", ended.id(), "--denied"]).args(more).run();
    denied(&[])
        .says("turn the program's own sandbox off")
        .says("use the profile `coding`, or set process.ptrace")
        .says(&format!("agentrt allow {:.12} db.test:5432", ended.id()))
        .says("filesystem.writable")
        .never_says("io_uring");
    denied(&["--kind", "syscall"]).says("io_uring_setup");
}

#[test]
fn a_sandboxs_last_words_do_the_same() {
    let project = Scratch::new();
    let last_words = |script: &str| {
        agentrt(["sandbox", "--", "sh", "-c", script])
            .dir(&project)
            .run()
    };
    last_words("unshare -U true")
        .fails()
        .says("turn the program's own sandbox off");
    last_words("python3 -c 'import ctypes; ctypes.CDLL(None).syscall(425, 1, 0)'")
        .exits(0)
        .never_says("refused");
}

#[test]
fn the_policy_file_says_where_to_write_and_how_to_install() {
    let project = Scratch::new();
    let run = Run::busybox()
        .env("GOPATH", "/go")
        .volume(&project, "/work")
        .workdir("/work");
    run.sh("cat $AGENTRT_POLICY")
        .says("  /go: it goes with the container")
        .says("  /work: the workspace")
        .says("System packages cannot be installed");
    let coding = run.profile(&Profile::new("extends = 'coding'"));
    coding
        .sh("cat $AGENTRT_POLICY")
        .says("sudo apt-get install");
}
