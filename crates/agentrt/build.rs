//! Records the commit for `--version`, and links the unwinder statically.

use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().into())
}

fn main() {
    // Only a backtrace needs the unwinder, and loading it as a library of its own would slow every start.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|it| it == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
    let commit = git(&["rev-parse", "--short=12", "HEAD"]);
    println!(
        "cargo::rustc-env=AGENTRT_COMMIT={}",
        commit.as_deref().unwrap_or("unknown")
    );
    let moves = git(&["rev-parse", "--git-path", "logs/HEAD"]);
    let watched = moves.filter(|path| std::path::Path::new(path).exists());
    println!(
        "cargo::rerun-if-changed={}",
        watched.as_deref().unwrap_or("build.rs")
    );
}
