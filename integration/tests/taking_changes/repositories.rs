//! Repositories that need a real engine, a newer git, or two users.

use agentrt_integration::{Scratch, agentrt};

use crate::{REPOSITORY, as_root, as_user, in_docker, project};

#[test]
fn the_printed_merge_works_for_the_owner_after_an_apply_by_root() {
    let dir = project(REPOSITORY);
    in_docker(
        &dir,
        "git diff-index --quiet HEAD; echo agent >>f; git commit -qam agent; git gc -q; echo loose >g",
    ).ok();
    as_user(&dir, "touch h; git add h; git commit -qm host; git gc -q").ok();
    let applied = as_root(&dir, "agentrt apply").ok();
    let merge = applied.lines().find(|line| line.starts_with("  git merge"));
    as_user(&dir, &format!("{} --no-edit", merge.unwrap())).ok();
    let after = "git fsck --no-dangling; git status --porcelain; find . ! -user lab; cat f g h";
    assert_eq!(as_user(&dir, after).ok(), "one\nagent\nloose");
}

#[test]
fn under_sudo_a_repository_is_parsed_with_its_owners_rights() {
    let roots = Scratch::new();
    let included = roots.write("config", "[core]\nhooksPath = ci\n");
    let include = format!("git config include.path {}", included.display());
    let dir = project(&format!("{REPOSITORY}; {include}"));
    let run = in_docker(&dir, "mkdir ci; echo x >ci/pre-commit");
    agentrt(["diff", run.id()]).run().says("held back");
    as_root(&roots, "chmod 600 config").ok();
    (agentrt(["diff", run.id()]).run().exits(0)).never_says("held back");
}

#[test]
fn a_reftable_repository_loses_nothing() {
    let setup = format!("export GIT_DEFAULT_REF_FORMAT=reftable; {REPOSITORY}");
    let commit = "agentrt sandbox -- sh -c 'echo agent >>f; git -c user.name=a -c user.email=a commit -qam agent'";
    let after = "git fsck --no-dangling; git status --porcelain; git log --format=%s";

    let dir = project(&format!("{setup}; {commit}; agentrt apply"));
    assert_eq!(as_user(&dir, after).ok(), "agent\nfirst");
    as_user(&dir, "agentrt undo").ok();
    assert_eq!(as_user(&dir, after).ok(), "first");

    let dir = project(&format!("{setup}; {commit}; git fetch -q . main:fetched"));
    let applied = as_user(&dir, "agentrt apply").run();
    let mut lines = applied.stdout.lines();
    let merge = lines.find(|line| line.starts_with("  git merge"));
    as_user(&dir, &format!("{}; git rev-parse fetched", merge.unwrap())).ok();
    assert_eq!(as_user(&dir, after).ok(), "agent\nfirst");
}

#[test]
fn a_renamed_directorys_hidden_file_is_mentioned() {
    let dir = project("mkdir app; echo secret >app/.env; echo 1 >app/f");
    in_docker(&dir, "mv app web").ok();
    for verb in ["diff", "apply"] {
        (as_root(&dir, &format!("agentrt {verb}")).run().exits(0))
            .says("left out: app/.env: it is hidden, so it stays");
    }
    assert_eq!(dir.read("app/.env"), "secret\n");
}
