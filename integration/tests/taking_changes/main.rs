//! Taking a workspace's changes, as the manual tells a user to.
//!
//! Engines: docker-28
//! Needs: toolbox

mod recipes;
mod repositories;
mod sessions;

use agentrt_integration::{Cmd, Finished, Run, Scratch, USER, sh};

const IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "Test"),
    ("GIT_AUTHOR_EMAIL", "test@example.test"),
    ("GIT_COMMITTER_NAME", "Test"),
    ("GIT_COMMITTER_EMAIL", "test@example.test"),
];
const REPOSITORY: &str = "git init -q -b main; echo one >f; git add -A; git commit -qm first";

/// A directory of the ordinary user's, which `setup` fills.
#[track_caller]
fn project(setup: &str) -> Scratch {
    let dir = Scratch::new();
    dir.chown(USER);
    as_user(&dir, setup).ok();
    dir
}

fn as_root(dir: &Scratch, script: &str) -> Cmd {
    let shell = sh(&format!("set -e; {script}")).dir(dir);
    (IDENTITY.iter()).fold(shell, |shell, (name, value)| shell.env(name, value))
}

fn as_user(dir: &Scratch, script: &str) -> Cmd {
    as_root(dir, script).as_user()
}

/// Runs `script` under Docker, with `dir` for its workspace.
fn in_docker(dir: &Scratch, script: &str) -> Finished {
    let run = Run::toolbox().volume(dir, "/work").workdir("/work");
    let run = (IDENTITY.iter()).fold(run, |run, (name, value)| run.env(name, value));
    run.sh(&format!("set -e; {script}"))
}
