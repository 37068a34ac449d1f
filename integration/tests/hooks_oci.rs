//! The OCI hook that keeps an agent's container from starting under another runtime.
//!
//! Engines: podman-4 podman-5

use std::fs;

use agentrt_integration::{Scratch, checkout, docker};

#[test]
fn a_marked_container_starts_under_agentrt_alone() {
    let (hooks, shipped) = (Scratch::new(), checkout().join("hooks"));
    let json = fs::read_to_string(shipped.join("require-agentrt.json")).unwrap();
    hooks.write(
        "hook.json",
        json.replace("/usr/libexec/agentrt", shipped.to_str().unwrap()),
    );
    let run = |runtime: &str, annotation: &str| {
        docker([
            "--hooks-dir",
            hooks.str(),
            "--runtime",
            runtime,
            "run",
            "--rm",
            "--network",
            "none",
        ])
        .args([
            "--annotation",
            annotation,
            "lab.test/busybox:1",
            "echo",
            "it-ran",
        ])
        .run()
    };
    assert_eq!(run("runc", "unrelated=true").ok(), "it-ran");
    for mark in ["ai-agent=true", "agentrt/timeout=1m"] {
        run("runc", mark)
            .fails()
            .says("must be started with the runtime agentrt")
            .never_says("it-ran");
        assert_eq!(run("/usr/bin/agentrt", mark).ok(), "it-ran");
    }
}
