//! An agent's ordinary work, on a stock Debian image, with no flag but the runtime's.
//!
//! Engines: docker-28
//! Long engines: docker-28+gvisor
//! Needs: toolbox

mod git;
mod processes;
mod terminals;
mod tools;

use agentrt_integration::{Output, Run, Scratch, sh};

/// Every name in `dir`, with its mode, owner, times and content.
fn fingerprint(dir: &Scratch) -> String {
    let list = "find . -printf '%p %M %U:%G %T@ %C@ %l\\n' -type f -exec sha256sum {} + | sort";
    sh(list).dir(dir).ok()
}

/// Runs `script` with bash in a workspace. It must succeed, and leave the host's directory as it was.
#[track_caller]
fn work_in(run: Run, dir: &Scratch, script: &str) -> Output {
    let before = fingerprint(dir);
    let run = run.volume(dir, "/work").workdir("/work");
    let finished = run.run(&["bash", "-euo", "pipefail", "-c", script]);
    finished.exits(0);
    assert_eq!(fingerprint(dir), before);
    Output::clone(&finished)
}

/// The same, in a workspace that holds `files`. Gives the standard output.
#[track_caller]
fn work(files: &[(&str, &str)], script: &str) -> String {
    let dir = Scratch::new();
    for (name, content) in files {
        dir.write(name, content);
    }
    work_in(Run::toolbox(), &dir, script).ok()
}
