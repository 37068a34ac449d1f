//! A credential that was staged or stashed, and never committed, is not among the objects that the workload gets.

use agentrt_stage::host::read_only;

use crate::credentials::checkout;

/// How many lines with a secret there are in the files, and in all of git's objects.
const LEAKS: &str = "{ grep -rh hunter . --exclude-dir=.git; git -c safe.directory='*' cat-file --batch-all-objects --batch; } |
    grep -ac hunter || true";
const SECRETS: &str =
    "echo A=hunter2 >.env; echo _authToken=hunter3 >.npmrc; echo \"# $T\" >>src/a";

#[test]
fn no_way_of_storing_one_short_of_a_commit_shows_it() {
    for stored in [
        "git add -A",
        "git add -A; git reset -q",
        "git add -A; echo >>.env; echo >>.npmrc",
        "git add -A; rm .env .npmrc",
        "git stash -qu",
        "git add -A; git stash -q",
        "git stash -qu; git stash pop -q",
        "git add -A; git commit -qm oops; git reset -q HEAD^",
        "rm -rf .git; git init -q; git add -A",
        "git stash -qu; git worktree add -q ../other; cd ../other; git stash pop -q; git add -A",
    ] {
        let mut bench = checkout(&format!("git gc -q; {SECRETS}; {stored}"));
        let script = format!("git -c safe.directory='*' status >/dev/null && {LEAKS}");
        assert_eq!(bench.session(&script), "0", "{stored}");
        assert!(!bench.holds_changes(), "{stored}");
        {
            let _mounted = bench.mount(read_only);
            assert_eq!(bench.root_in("inside", &script), "0", "{stored}");
        }
        bench.hide.push("!*".into());
        assert_ne!(bench.session(LEAKS), "0", "{stored}");
    }
}

#[test]
fn the_workload_commits_the_rest_and_the_host_keeps_what_it_staged() {
    let bench = checkout("echo A=hunter2 >.env; echo mine >new; git add -A");
    assert_eq!(bench.session("git status --short"), "A  new");
    bench.session("echo more >>new; git commit -qam agent; git fsck --no-dangling");
    // A second start finds that the host has done nothing meanwhile.
    assert_eq!(bench.session("git status --short; cat new"), "mine\nmore");
    bench.apply();
    assert_eq!(bench.history(), "agent first");
    assert_eq!(
        bench.host("git status --short; git show :.env"),
        "A  .env\nA=hunter2"
    );
}

#[test]
fn what_a_commit_has_stays_whole() {
    let fixture = "echo 'password: fixture1' >app.yml; echo A=1 >.env.test; git add -A; git commit -qm fixtures";
    for (setup, status) in [
        ("cp .env.example .env", ""),
        (
            "echo B= >b.env.example; cp b.env.example b.env; git add b.env.example",
            "A  b.env.example",
        ),
        (
            &format!("{fixture}; git mv app.yml b.yml"),
            "R  app.yml -> b.yml",
        ),
        (
            &format!("{fixture}; git rm -q --cached .env.test; git commit -qm untrack"),
            "",
        ),
        (
            &format!("{fixture}; git branch other; git reset -q --soft HEAD^"),
            "A  .env.test\nA  app.yml",
        ),
        (
            &format!("{fixture}; echo 'port: 1' >>app.yml; git add -A"),
            "M  app.yml",
        ),
    ] {
        let bench = checkout(setup);
        let script = "git fsck --no-dangling && git log --all -p >/dev/null && git status --short";
        assert_eq!(bench.session(script), status, "{setup}");
    }
}

#[test]
fn a_stash_keeps_its_other_files() {
    let bench = checkout("echo A=hunter2 >.env; echo draft >notes; git stash -qu");
    assert_eq!(bench.session("git show stash^3:notes"), "draft");
    bench.session("echo 2 >>src/a; git commit -qam agent");
    bench.apply();
    assert_eq!(
        bench.host("git stash pop -q >/dev/null; cat .env"),
        "A=hunter2"
    );
}
