//! Hands a call about a [step of a build](build_step) on to runc.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use agentrt_runtime::build_step;
use anyhow::anyhow;

use crate::cli::Globals;

/// Replaces this process with runc, which gets the arguments from `verb` on. Returns only if that fails.
pub fn hand_over(verb: &str, globals: &Globals) -> anyhow::Error {
    let mut runc = Command::new("runc");
    runc.arg("--root")
        .arg(build_step::runcs_root(&globals.root()));
    if let Some(log) = globals.engine.log_for_errors() {
        runc.arg("--log").arg(log).args(["--log-format", "json"]);
    }
    runc.args(
        globals
            .settings()
            .systemd_cgroup
            .then_some("--systemd-cgroup"),
    );
    // An earlier word of that spelling is the value of a flag.
    let mut words = Vec::from_iter(env::args_os());
    let position = words
        .iter()
        .rposition(|word| word == verb)
        .unwrap_or(words.len());
    let error = runc.args(words.split_off(position)).exec();
    anyhow!(
        "cannot run runc for this step of a build: {}; install it, or build with BuildKit",
        agentrt_linux::neutral(&error)
    )
}
