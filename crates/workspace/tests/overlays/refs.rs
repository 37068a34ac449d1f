//! The host's other worktrees, stashes, tags and locks are safe from the workload.

use agentrt_workspace::Error;

use crate::bench::{Bench, REPOSITORY, lines};

const COMMIT: &str = "echo agent >>src/a; git commit -qam agent";

#[test]
fn a_linked_worktree_survives_a_prune_and_a_gc() {
    for script in [
        "git worktree prune",
        "git -c gc.worktreePruneExpire=now gc -q",
    ] {
        let bench = Bench::new(&format!("{REPOSITORY}; git worktree add -q ../data/side"));
        // Inside a container the worktree's directory is out of sight.
        bench.root_in("data", "mv side away");
        bench.session(&format!(
            "{COMMIT}; {script}; test ! -e .git/worktrees/side"
        ));
        bench.root_in("data", "mv away side");
        let held = bench.apply().held_back;
        assert!(held.iter().all(|it| it.reason.contains("linked worktree")));
        assert_ne!(held, []);
        assert_eq!(bench.history(), "agent first");
        assert_eq!(
            bench.root_in("data/side", "git status --porcelain -b"),
            "## side"
        );
    }
}

#[test]
fn a_branch_that_another_worktree_has_out_is_not_moved_under_it() {
    let bench = Bench::new(&format!("{REPOSITORY}; git worktree add -q ../data/side"));
    bench.session(&format!("{COMMIT}; git update-ref refs/heads/side HEAD"));
    bench.apply();
    assert_eq!(
        bench.root_in(
            "data/side",
            "git status --porcelain; git log -1 --format=%s agentrt/S/side"
        ),
        "agent"
    );
}

#[test]
fn stashes_are_added_and_dropped_only_on_request() {
    let stash = |name| format!("echo {name} >src/a; git stash -q -m {name}");
    let list = "git fsck --no-dangling; git stash list --format=%s | cut -d' ' -f3 | xargs";
    let bench = Bench::new(&format!("{REPOSITORY}; {}", stash("old")));
    bench.session(&format!("git stash clear; {}", stash("agents")));
    bench.host(&stash("hosts"));
    assert_eq!(
        lines(&bench.apply().held_back),
        [".git/refs/stash: it drops stashes that the host had"]
    );
    assert_eq!(bench.host(list), "agents hosts old");
    assert!(bench.holds_changes());
    assert_eq!(bench.try_apply(&[], true).unwrap().remaining, 0);
    assert_eq!(bench.host(list), "agents hosts");
    bench.undo();
    assert_eq!(bench.host(list), "agents hosts old");
}

#[test]
fn a_leftover_lock_is_never_applied() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!(
        "{COMMIT}; touch .git/{{index,HEAD,config,packed-refs,refs/heads/main}}.lock"
    ));
    assert_eq!(bench.try_apply(&[], true).unwrap().remaining, 0);
    assert_eq!(bench.host("find .git -name '*.lock'"), "");
    assert_eq!(bench.history(), "agent first");
}

#[test]
fn the_hosts_lock_is_obeyed_and_kept() {
    for lock in ["index.lock", "refs/heads/main.lock", "HEAD.lock"] {
        let bench = Bench::new(REPOSITORY);
        bench.session(COMMIT);
        bench.host(&format!("touch .git/{lock}"));
        let error = bench.try_apply(&[], false).unwrap_err();
        assert!(matches!(error, Error::GitIsBusy(_)), "{error}");
        assert_eq!(
            bench.host("cat src/a; find .git -name '*.lock' -delete -printf %P"),
            format!("one\n{lock}")
        );
        bench.apply();
        assert_eq!(bench.history(), "agent first");
    }
}

#[test]
fn new_tags_arrive_and_the_hosts_are_neither_moved_nor_deleted() {
    let bench = Bench::new(&format!(
        "{REPOSITORY}; git tag moved; git tag gone; git branch topic; git pack-refs --all"
    ));
    bench.session(&format!(
        "{COMMIT}; git tag -f moved; git tag -d gone; git branch -D topic; git tag -am note new; git tag both"
    ));
    bench.host("git tag both");
    assert_eq!(bench.apply().held_back.len(), 3);
    let refs = "git for-each-ref --format='%(refname:short):%(subject)' | xargs";
    assert_eq!(
        bench.host(refs),
        "main:agent topic:first agentrt/S/both:agent both:first gone:first moved:first new:note"
    );
    bench.try_apply(&[], true).unwrap();
    assert_eq!(
        bench.host(refs),
        "main:agent agentrt/S/both:agent both:first moved:agent new:note"
    );
}

#[test]
fn a_rewritten_branch_leaves_its_old_commit_in_the_reflog() {
    let bench = Bench::new(REPOSITORY);
    bench.session("git commit -q --amend -m amended; git reflog expire --expire=now --all");
    assert!(bench.apply().refs[0].starts_with("branch main loses 1 commit"));
    assert_eq!(bench.history(), "amended");
    assert_eq!(
        bench.host("git gc -q --prune=now; git log --format=%s main@{1}"),
        "first"
    );
}

#[test]
fn a_branch_whose_name_is_in_the_way_of_the_hosts_arrives_aside() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("git switch -qc fix/one; {COMMIT}"));
    bench.host("git branch fix");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(
        bench.host("git log -1 --format=%s agentrt/S/fix/one; git status --porcelain"),
        "agent"
    );
}

#[test]
fn winding_another_branch_back_is_held() {
    let bench = Bench::new(&format!(
        "{REPOSITORY}; git switch -qc side; {COMMIT}; git switch -q main"
    ));
    bench.session("git branch -f side main");
    let tip = "git log -1 --format=%s side";
    assert_eq!(bench.apply().held_back.len(), 1);
    assert_eq!(bench.host(tip), "agent");
    bench.try_apply(&[], true).unwrap();
    assert_eq!(bench.host(tip), "first");
}
