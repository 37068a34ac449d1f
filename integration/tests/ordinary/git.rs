//! git in a workspace.

use agentrt_integration::{Run, Scratch, agentrt, sh};

use crate::{fingerprint, work_in};

const AS_SOMEONE: &str =
    "git config --global user.name t; git config --global user.email t@example.test";

fn on_host(dir: &Scratch, script: &str) -> String {
    let git = "git() { command git -c safe.directory='*' -c user.name=t -c user.email=t@example.test \"$@\"; }";
    sh(&format!("set -e; {git}; {script}")).dir(dir).ok()
}

/// A repository with a secret that it ignores, and one that it does not.
fn repository(owners: &str) -> Scratch {
    let dir = Scratch::new();
    let files = "mkdir src; echo 1 >src/a; echo shape >.env.example; echo certificate >ca.pem; echo .env >.gitignore";
    let secrets = "echo secret | tee .env .env.local";
    on_host(
        &dir,
        &format!("git init -q; {files}; git add -A; git commit -qm first; {secrets}; {owners}"),
    );
    dir
}

#[test]
fn a_commit_succeeds_whoever_owns_the_files() {
    let several =
        "chown -R 1000:1000 .; chown -R 0:0 .git/objects src; chown 2000:2000 .git/index src/a";
    for owners in ["true", "chown -R 1000:1000 .; chmod 700 .", several] {
        let script = format!(
            "{AS_SOMEONE}; git status --porcelain; cat .env.example ca.pem; echo 2 >>src/a; git mv src lib
             git add -A; git commit -qm second; git status --porcelain; git ls-files | xargs"
        );
        let seen = work_in(Run::toolbox(), &repository(owners), &script).ok();
        assert_eq!(
            seen,
            "shape\ncertificate\n.env.example .gitignore ca.pem lib/a"
        );
    }
}

#[test]
fn the_host_is_untouched_after_a_kill_and_then_takes_the_commits() {
    let dir = repository("chown -R 1000:1000 .");
    let before = fingerprint(&dir);
    let container = Run::toolbox()
        .volume(&dir, "/work")
        .workdir("/work")
        .start();
    let script =
        format!("{AS_SOMEONE}; git checkout -qb topic; echo 2 >>src/a; git commit -qam second");
    container.exec(&script).ok();
    container.docker(&["kill"]).ok();
    container.wait();
    assert_eq!(fingerprint(&dir), before);
    assert_eq!(on_host(&dir, "git status --porcelain"), "?? .env.local");

    agentrt(["diff", container.id()])
        .run()
        .says("+2")
        .says("branch topic");
    agentrt(["apply", container.id()])
        .run()
        .exits(0)
        .never_says("held back");
    let after = "git fsck; git status --porcelain; git log --format='%s %D'  -1; cat .env";
    assert_eq!(
        on_host(&dir, after),
        "?? .env.local\nsecond HEAD -> topic\nsecret"
    );
}
