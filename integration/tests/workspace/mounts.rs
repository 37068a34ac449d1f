//! Host mounts other than the workspace, and the profiles that change them.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;

use agentrt_integration::{Profile, Run, Scratch, agentrt, is_gvisor, json};

use crate::{in_workspace, listing, on_host, tree};

#[test]
fn other_mounts_are_read_only_with_all_beneath_them() {
    let dir = tree("chmod 777 .; mkdir sub; mount -t tmpfs tmpfs sub; echo deep >sub/f");
    let run = Run::busybox().volume(&dir, "/data");
    let outcomes = ["/data/new", "/data/sub/new"].map(|path| {
        let script = format!("cat /data/sub/f; touch {path}");
        (run.sh(&script), run.control().sh(&script))
    });
    on_host(&dir, "umount -l sub");
    for (guarded, control) in outcomes {
        guarded.fails().says("deep").says("Read-only file system");
        control.ok();
    }
}

#[test]
fn a_volume_within_the_workspace_leaves_no_mount_point_on_the_host() {
    let dir = Scratch::new();
    let run = in_workspace(&dir).flags(["-v", "/work/node_modules"]);
    let finished = run.sh("touch node_modules/package");
    finished.ok();
    assert_eq!(on_host(&dir, "ls -A"), "");
    assert_eq!(agentrt(["diff", finished.id()]).ok(), "");
    run.control().sh("true").ok();
    assert_eq!(on_host(&dir, "ls -A"), "node_modules");
}

#[test]
fn write_through_really_writes_as_the_directorys_owner() {
    let dir = tree("echo secret >.env; chown -R 1000:1000 .");
    let profile = Profile::new(format!("[filesystem]\nwrite_through = [{:?}]", dir.str()));
    let run = Run::busybox().volume(&dir, "/results");
    let script = "echo 42 >/results/score && cat /results/.env";
    run.sh(script).fails().says("Read-only file system");
    assert_eq!(run.profile(&profile).sh(script).ok(), "");
    assert_eq!(on_host(&dir, "stat -c %u score; cat score"), "1000\n42");
}

#[test]
fn sockets_and_fifos_beneath_any_host_mount_are_dead() {
    let dir = tree("mkfifo -m 666 fifo");
    let _listener = UnixListener::bind(dir.join("socket")).unwrap();
    let _reader = File::options()
        .read(true)
        .write(true)
        .open(dir.join("fifo"))
        .unwrap();
    on_host(&dir, "chmod 666 socket");
    let through = Profile::new(format!("[filesystem]\nwrite_through = [{:?}]", dir.str()));
    let elsewhere = Run::busybox().volume(&dir, "/work");
    let script = "probe connect /work/socket; probe open-write /work/fifo";
    assert_eq!(elsewhere.control().sh(script).ok(), "ok\nok");
    for (run, fifo) in [
        (
            in_workspace(&dir),
            if is_gvisor() { "EPERM" } else { "ENXIO" },
        ),
        (elsewhere.clone().profile(&through), "E"),
        (elsewhere, "E"),
    ] {
        let errors = run.sh(script).stdout.clone();
        let errors: Vec<_> = errors.lines().collect();
        assert!(
            matches!(errors[..], [socket, open] if socket.starts_with('E') && open.starts_with(fifo)),
            "{errors:?}"
        );
    }
}

#[test]
fn strict_has_no_workspace() {
    let dir = tree("chmod 777 .");
    let before = listing(&dir);
    let strict = in_workspace(&dir).profile(&Profile::new("extends = 'strict'"));
    strict
        .sh("touch /tmp/f && touch f")
        .fails()
        .says("f: Read-only file system");
    in_workspace(&dir).sh("touch f").ok();
    assert_eq!(listing(&dir), before);
}

#[test]
fn benchmark_opens_the_image_and_still_not_the_host() {
    let dir = tree("chmod 777 .");
    let run = Run::busybox().volume(&dir, "/data");
    let script = "touch /etc/new && mkdir /new && chmod 700 /bin/probe && test $(id -u) != 0";
    run.sh(script).fails();
    let run = run.profile(&Profile::new("extends = 'benchmark'"));
    run.sh(script).ok();
    run.sh("touch /data/f")
        .fails()
        .says("Read-only file system");
}

#[test]
fn a_linked_worktrees_missing_directory_is_named() {
    let (main, linked) = (Scratch::new(), Scratch::new());
    let commit = "git -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m first";
    on_host(
        &main,
        &format!(
            "git init -q; {commit}; git worktree add -q {}",
            linked.str()
        ),
    );
    let missing = format!("{}/.git/worktrees/", main.str());
    let (container, command) = in_workspace(&linked).flags(["-t"]).prepare(&["true"]);
    command.tty().run().exits(0).says(&missing);
    container.log().has(json!({"kind": "exit"}));
    agentrt(["log", container.id()]).run().says(&missing);
}

#[test]
fn a_sessions_directory_is_private() {
    let dir = Scratch::new();
    let run = in_workspace(&dir).sh("echo private >f");
    let found = on_host(
        &dir,
        &format!("find /var/lib/agentrt/sessions/{} -name f", run.id()),
    );
    assert_eq!(fs::read_to_string(&found).unwrap(), "private\n");
    let as_another = agentrt_integration::Cmd::new("cat").arg(found).as_user();
    as_another.run().fails().says("Permission denied");
}
