//! A credential that was staged or stashed, and never committed, is not among the objects that the workload gets.

use agentrt_stage::host::read_only;
use agentrt_workspace::Request;

use crate::bench::ALL;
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
        "git add -N .; git add .npmrc",
        "git switch -qc other; git commit -q --allow-empty -m other; git switch -q main; git checkout -q src/a
         git merge -q --no-ff --no-commit other; git add -A",
        "rm .env .npmrc; git commit -q --allow-empty -m second; git rebase -q --autostash -x false HEAD^ || true",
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
fn a_stash_with_a_credential_is_not_in_the_workloads_list_and_stays_in_the_hosts() {
    let secret = "echo \"# $T\" >>src/a; git stash -qm secret";
    let harmless = "echo draft >>src/deep/b; git stash -qm harmless";
    let list = "git stash list --format=%s | sed 's/.* //' | xargs";
    for (setup, shown, afterwards) in [
        (secret.into(), "", "own secret"),
        (
            format!("{harmless}; {secret}"),
            "harmless",
            "own secret harmless",
        ),
        (
            format!("{secret}; {harmless}"),
            "harmless",
            "own harmless secret",
        ),
    ] {
        let bench = checkout(&setup);
        assert_eq!(
            bench.session(&format!("git log --all -p >/dev/null && {list}")),
            shown
        );
        assert!(!bench.holds_changes());
        bench.session("echo more >>src/a; git stash -qm own; git gc -q");
        bench
            .request(Request {
                include_held: true,
                ..ALL
            })
            .unwrap();
        assert_eq!(
            bench.host(&format!("git fsck --no-dangling; {list}")),
            afterwards
        );
    }
}

#[test]
fn what_the_host_stashes_later_is_hidden_too() {
    let mut bench = checkout("echo A=hunter2 >.env");
    for (hide, leaks) in [("none", "0"), ("!*", "2")] {
        bench.hide.push(hide.into());
        let _mounted = bench.start();
        bench.host("git stash -qu; git stash pop -q");
        assert_eq!(bench.agent(LEAKS), leaks);
    }
}

#[test]
fn committing_everything_commits_no_redaction() {
    for (setup, status) in [
        ("echo \"# $T\" >>src/a", " M src/a"),
        ("echo \"# $T\" >>src/a; git add -A", "M  src/a"),
        ("echo \"$T\" >src/a", " M src/a"),
        ("echo A=hunter2 >.env; git add -N .", " A .env"),
    ] {
        let bench = checkout(setup);
        bench.session("echo more >>src/deep/b; git add -A; git commit -qm agent");
        bench.apply();
        let script = "git show --format=%s --name-only; git status --short; git ls-files -v | grep -v ^H || true";
        assert_eq!(
            bench.host(script),
            format!("agent\n\nsrc/deep/b\n{status}"),
            "{setup}"
        );
    }
}
