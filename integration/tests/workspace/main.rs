//! The copy-on-write workspace, the other host mounts, and the sandbox user's own directories.
//!
//! Engines: docker-20 docker-28
//! Long engines: docker-28@arm64 docker-28+gvisor

mod credentials;
mod mounts;
mod random;
mod user;
mod verbs;

use agentrt_integration::{Run, Scratch, sh};

/// A host directory, which `script` fills as root.
#[track_caller]
fn tree(script: &str) -> Scratch {
    let dir = Scratch::new();
    on_host(&dir, script);
    dir
}

#[track_caller]
fn on_host(dir: &Scratch, script: &str) -> String {
    sh(&format!("set -e; {script}")).dir(dir).ok()
}

/// Every name in `dir`, with its type, mode, owner, and content or target.
fn listing(dir: &Scratch) -> String {
    let list = "find . -printf '%p %M %U:%G %l\\n' -type f -exec sha256sum {} + | sort";
    on_host(dir, list)
}

fn in_workspace(dir: &Scratch) -> Run {
    Run::busybox().volume(dir, "/work").workdir("/work")
}
