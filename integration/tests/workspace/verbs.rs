//! `diff`, `export`, `apply` and `discard`, as an operator uses them.

use std::fs;

use agentrt_integration::{Scratch, agentrt, docker, eventually, sh, unique};
use rustix::process::Signal;

use crate::{in_workspace, listing, on_host, tree};

#[test]
fn a_removed_containers_changes_are_shown_and_applied() {
    let dir = tree("echo one >a; mkdir d; echo two >d/b; chown -R 1000:1000 .");
    let (before, name) = (listing(&dir), unique("agent"));
    let volume = format!("{}:/work", dir.str());
    let id = docker([
        "run",
        "--rm",
        "--runtime=agentrt",
        "--name",
        &name,
        "-v",
        &volume,
    ])
    .args(["-w", "/work", "--cidfile", &format!("/tmp/{name}")])
    .args([
        agentrt_integration::BUSYBOX,
        "sh",
        "-ec",
        "echo more >>a; mv d e; echo 3 >c",
    ])
    .ok();
    assert_eq!((id, listing(&dir)), (String::new(), before));
    let id = fs::read_to_string(format!("/tmp/{name}")).unwrap();

    (agentrt(["diff", &id]).run().exits(0))
        .says("--- a/a\n+++ b/a\n@@ -1 +1,2 @@\n one\n+more\n")
        .says("rename from d/b\nrename to e/b\n");
    (agentrt(["diff", &id[..12], "--stat"]).run()).says("3 files changed, 2 insertions(+)");
    agentrt(["apply", &name, "/work/c"])
        .run()
        .exits(0)
        .says("Applied 1 file");
    assert_eq!(dir.read("a"), "one\n");
    agentrt(["apply", &id]).ok();
    assert_eq!(
        on_host(&dir, "cat a c e/b; find . ! -user 1000 -o -name d"),
        "one\nmore\n3\ntwo"
    );
    assert_eq!(agentrt(["diff", &id]).ok(), "");
    agentrt(["apply", &id])
        .run()
        .exits(0)
        .says("holds no changes");

    in_workspace(&dir).control().sh("echo control >a").ok();
    assert_eq!(dir.read("a"), "control\n");
}

#[test]
fn changes_outlive_a_restart_and_a_kill_and_wait_for_the_container_to_stop() {
    let dir = tree("echo 0 >f");
    let container = in_workspace(&dir).start();
    container.exec("echo 1 >>f").ok();
    container.docker(&["restart", "-t", "0"]).ok();
    container.exec("echo 2 >>f").ok();
    agentrt(["diff", container.id()]).run().says(" 0\n+1\n+2\n");
    for verb in ["apply", "discard"] {
        agentrt([verb, container.id()])
            .run()
            .fails()
            .says("is running");
    }
    container.docker(&["kill"]).ok();
    container.wait();
    assert_eq!(dir.read("f"), "0\n");
    agentrt(["apply", container.id()]).ok();

    container.docker(&["start"]).ok();
    container.exec("echo 3 >>f").ok();
    container.docker(&["stop", "-t", "0"]).ok();
    agentrt(["apply", container.id()]).ok();
    assert_eq!(dir.read("f"), "0\n1\n2\n3\n");
}

#[test]
fn conflicts_fail_and_held_back_paths_need_the_flag() {
    let dir = tree("echo old >f");
    let run = in_workspace(&dir).sh("echo agent | tee f g .envrc");
    dir.write("f", "host\n");
    (agentrt(["diff", run.id()]).run())
        .says("# conflict: f: ")
        .says("# held back by apply: .envrc: ");
    (agentrt(["apply", run.id()]).run().exits(1))
        .says("conflict: f: the host changed it meanwhile")
        .says("held back: .envrc");
    assert_eq!(on_host(&dir, "grep -r . | sort"), "f:host\ng:agent");
    agentrt(["apply", run.id(), "--include-held", ".envrc"]).ok();
    assert_eq!(dir.read(".envrc"), "agent\n");

    agentrt(["discard", run.id()]).ok();
    assert_eq!(agentrt(["diff", run.id()]).ok(), "");
    assert_eq!(dir.read("f"), "host\n");
}

#[test]
fn exports_suit_git_and_tar() {
    let dir = tree("echo old >f; touch gone");
    let run = in_workspace(&dir).sh("echo new >f; rm gone; printf '\\0\\377' >binary");
    let (out, id) = (Scratch::new(), run.id());
    on_host(
        &out,
        &format!("agentrt export {id} -o changes.tar; tar xf changes.tar"),
    );
    assert_eq!(
        on_host(&out, "ls -A | xargs"),
        ".wh.gone binary changes.tar f"
    );
    agentrt(["export", id, "--format", "tar"])
        .tty()
        .run()
        .fails()
        .says("--output");
    (sh(&format!("agentrt export {id} >/dev/full")).run().fails()).says("the disk is full");

    on_host(
        &dir,
        &format!(
            "agentrt export {id} >{0}/patch; git apply {0}/patch",
            out.str()
        ),
    );
    for verb in ["diff", "export"] {
        assert_eq!(agentrt([verb, id]).ok(), "");
    }
    assert_eq!(fs::read(dir.join("binary")).unwrap(), [0, 255]);
}

#[test]
fn a_terminal_gets_colour_and_none_of_the_workloads_escapes() {
    let dir = Scratch::new();
    let script = r"printf 'a\tb\033]0;title\007\r\n' >$(printf 'name\033[2J'); seq 99999 >long";
    let (container, command) = in_workspace(&dir)
        .flags(["-t"])
        .prepare(&["sh", "-c", script]);
    command.tty().run().exits(0).says("agentrt diff");
    (agentrt(["diff", container.id()]).tty().run())
        .says("\x1b[32m+a\tb")
        .never_says("\x1b]0;")
        .never_says("\x1b[2J");
    (agentrt(["diff", container.id()]).run())
        .says("\x1b]0;title")
        .never_says("\x1b[32m");
    let closed = sh(&format!(
        "(agentrt diff {}; echo status $? >&2) | head -1",
        container.id()
    ));
    assert_eq!(closed.run().stderr, "status 0\n");
}

#[test]
fn several_workspaces_are_told_apart() {
    let (one, other) = (Scratch::new(), Scratch::new());
    let run = in_workspace(&one)
        .volume(&other, "/workspace")
        .sh("echo 1 >f; echo 2 >/workspace/f");
    agentrt(["diff", run.id()])
        .run()
        .says("# workspace /work,")
        .says("# workspace /workspace,");
    for verb in ["export", "apply"] {
        agentrt([verb, run.id(), "f"])
            .run()
            .fails()
            .says("--workspace");
    }
    agentrt(["discard", run.id(), "--workspace", "/work"]).ok();
    agentrt(["apply", run.id()]).ok();
    assert_eq!(
        (one.join("f").exists(), other.read("f")),
        (false, "2\n".into())
    );
}

#[test]
fn a_killed_apply_leaves_whole_files_and_can_be_run_again() {
    let dir = Scratch::new();
    let run = in_workspace(&dir).sh("awk 'BEGIN { for (i = 1000; i < 4000; i++) { for (j = 0; j < 100; j++) print i, j >\"part\" i; \
         close(\"part\" i) } }'; cat part* | md5sum");
    let apply = agentrt(["apply", run.id()]).spawn();
    eventually("the first file arrives", || dir.join("part1000").exists());
    apply.signal(Signal::KILL);
    let _ = apply.finish();
    assert_eq!(
        on_host(&dir, "wc -l part* | grep -v '^ *100 \\| total' || true"),
        ""
    );
    agentrt(["apply", run.id()]).ok();
    assert_eq!(on_host(&dir, "cat $(LC_ALL=C ls -A) | md5sum"), run.ok());
}

/// The manual warns of this.
#[test]
fn docker_cp_sees_the_host_directory() {
    let dir = tree("echo host >f");
    let container = in_workspace(&dir).start();
    container.exec("echo agent >f").ok();
    let copy = sh(&format!("docker cp {}:/work/f - | tar xO", container.name));
    assert_eq!(copy.ok(), "host");
}
