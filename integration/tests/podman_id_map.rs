//! A container in a user namespace of Podman's. Podman 4 commits the host's ids there, under runc too.
//!
//! Engines: podman-5 podman-5-rootless

use agentrt_integration::{Engine, Run};

#[test]
fn what_was_written_outlasts_a_restart_and_is_committed() {
    // Neither map has the user who runs Podman.
    let map = match Engine::current().is_rootless() {
        true => "--uidmap=0:1:65536",
        false => "--uidmap=0:2000000:65536",
    };
    let run = Run::busybox().flags([map, "--user=1234:1235"]);
    for run in [run.control(), run] {
        let container = run.start();
        container.exec("echo a >/tmp/file").ok();
        container.docker(&["restart", "-t", "0"]).ok();
        let again = container.exec("echo b >>/tmp/file && cat /tmp/file");
        assert_eq!(again.ok(), "a\nb");
        container.docker(&["diff"]).run().says("A /tmp/file");
        container.docker(&["stop", "-t", "0"]).ok();
        let commit = container.docker(&["commit", "--quiet"]).run();
        assert_eq!(commit.exits(0).stderr, "");
        let elsewhere = Run::image(&commit.ok()).control();
        assert_eq!(elsewhere.sh("stat -c %u:%g /tmp/file").ok(), "1234:1235");
    }
}
