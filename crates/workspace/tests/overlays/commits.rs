//! The workload's commits reach the host, whatever the host has done meanwhile.

use agentrt_workspace::{Report, Request};

use crate::bench::{ALL, Bench, REPOSITORY, lines};

const COMMIT: &str = "echo agent >>src/a; git commit -qam agent";
const HOSTS_COMMIT: &str = "echo host >>src/deep/b; git commit -qam host";
const CLEAN: &str =
    "git fsck --strict --no-dangling; git diff-index --quiet HEAD; git status --porcelain";

/// The `git merge` that `apply` printed.
fn advice(report: &Report) -> &str {
    let command = report.notes.iter().find(|it| it.starts_with("  git merge"));
    command.unwrap_or_else(|| panic!("{report:?}")).trim()
}

#[test]
fn a_commit_arrives_after_git_gc_on_either_side() {
    let gc = "git gc -q --prune=now";
    for (inside, host) in [("true", gc), (gc, "true"), (gc, gc)] {
        let bench = Bench::new(REPOSITORY);
        bench.session(&format!("{COMMIT}; {inside}"));
        bench.host(host);
        let applied = bench.apply();
        assert_eq!((applied.conflicts, applied.held_back), (vec![], vec![]));
        assert_eq!(bench.host(CLEAN), "");
        assert_eq!(bench.history(), "agent first");
        assert!(bench.layer().is_untouched().unwrap());
    }
}

#[test]
fn deleting_objects_never_reaches_the_host() {
    let bench = Bench::new(REPOSITORY);
    bench.session("rm -r .git/objects/??");
    bench.try_apply(&[], true).unwrap();
    assert_eq!(bench.host(CLEAN), "");
}

#[test]
fn when_both_sides_commit_the_printed_merge_works() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("{COMMIT}; echo loose >new; rm .env.example"));
    bench.host(HOSTS_COMMIT);
    let applied = bench.apply();
    assert_eq!(advice(&applied), "git merge agentrt/S/main");
    assert_eq!((&applied.conflicts, applied.remaining), (&vec![], 0));
    assert_eq!(bench.host(CLEAN), "");
    assert_eq!(bench.history(), "host first");
    bench.host(&format!("{} -q --no-edit", advice(&applied)));
    assert_eq!(
        bench.host("test ! -e .env.example; cat src/a src/deep/b new | xargs"),
        "one agent two host loose"
    );
}

#[test]
fn three_sessions_give_three_branches_and_a_clean_tree() {
    let mut bench = Bench::new(REPOSITORY);
    let names = ["x", "y", "z"];
    for name in names {
        bench.session_name = name;
        bench.session(&format!(
            "git switch -qc {name}; echo {name} >{name}; git add -A; git commit -qm {name}"
        ));
    }
    for name in names {
        bench.session_name = name;
        let applied = bench.apply();
        assert_eq!((applied.conflicts, applied.remaining), (vec![], 0));
        assert_eq!(bench.host(CLEAN), "");
    }
    assert_eq!(
        bench.host("git branch --format='%(HEAD)%(refname:short):%(subject)' | xargs; ls | xargs"),
        "main:first *x:x y:y z:z\nsrc x"
    );
}

#[test]
fn a_branch_waits_with_a_file_of_its_that_is_in_conflict() {
    let bench = Bench::new(REPOSITORY);
    bench.session("echo agent | tee src/a new; git add -A; git commit -qm agent");
    bench.host("echo host >src/a");
    let applied = bench.apply();
    assert_eq!(applied.conflicts.len(), 1);
    assert_eq!(bench.history(), "first");
    assert_eq!(bench.host("git status --porcelain"), " M src/a");
    assert_eq!(bench.host("git show agentrt/S/main:new"), "agent");

    bench.host("git restore src/a");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.history(), "agent first");
    assert_eq!(bench.host(CLEAN), "");
}

#[test]
fn the_hosts_uncommitted_and_staged_work_stays_beside_the_new_commit() {
    let bench = Bench::new(&format!("seq 100 >f; {REPOSITORY}"));
    bench.session("sed -i 5s/$/-agent/ f; git commit -qam agent; echo 1 >staged; git add staged");
    bench.host("sed -i 95s/$/-host/ f; echo host >>src/a; git add src/a");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.history(), "agent first");
    assert_eq!(
        bench.host("git status --porcelain; git diff -U0 | tail -n 1"),
        " M f\nM  src/a\nA  staged\n+95-host"
    );
}

#[test]
fn diff_lists_the_commits_and_marks_one_that_touches_a_held_back_path() {
    let bench = Bench::new(REPOSITORY);
    bench.session(
        "echo x >.envrc; git add -A; git commit -qm $'sly\\e[2J'; git rm -q .envrc; git commit -qm tidy
         echo 2 >>src/a; git commit -qam plain",
    );
    let commits = bench.foretold().commits;
    assert!(commits[0].starts_with("branch main is at "), "{commits:?}");
    let mut listed: Vec<_> = commits[1..].iter().map(|line| &line[19..]).collect();
    listed.sort();
    assert_eq!(
        listed,
        [
            " (touches held-back .envrc): sly\\u{1b}[2J",
            " (touches held-back .envrc): tidy",
            ": plain"
        ]
    );
}

#[test]
fn a_commit_of_a_held_back_file_is_not_checked_out_unasked() {
    let bench = Bench::new(REPOSITORY);
    bench.session("echo x | tee .envrc new; git add -A; git commit -qm agent");
    assert_eq!(bench.apply().held_back.len(), 1);
    assert_eq!(bench.history(), "first");
    assert_eq!(bench.host(CLEAN), "");
    bench.try_apply(&[], true).unwrap();
    assert_eq!(bench.history(), "agent first");
    assert_eq!(bench.host(CLEAN), "");
}

#[test]
fn only_a_branch_is_made_even_while_the_container_runs() {
    let bench = Bench::new(&format!("echo out >.gitignore; {REPOSITORY}"));
    let _mounted = bench.start();
    bench.agent(&format!("{COMMIT}; echo loose | tee new out .envrc"));
    let checkout = "cat .git/HEAD; md5sum .git/index; git rev-parse HEAD; ls -A; cat src/a";
    let before = bench.host(checkout);
    let branch = |name| {
        bench.request(Request {
            branch: Some(name),
            ..ALL
        })
    };
    for _twice in 0..2 {
        assert_eq!(branch("review").unwrap().held_back.len(), 1);
    }
    assert_eq!(bench.host(checkout), before);
    assert_eq!(
        bench.host("git log --format=%s review; git diff --name-only main review"),
        "Uncommitted work of session S\nagent\nfirst\nnew\nsrc/a"
    );
    for (name, problem) in [("main", "has main already"), ("a..b", "does not take")] {
        assert!(branch(name).unwrap_err().to_string().contains(problem));
    }
    assert_eq!(
        bench.agent("cat new; git log -1 --format=%s"),
        "loose\nagent"
    );
}

#[test]
fn work_on_a_detached_head_or_in_an_empty_repository_arrives() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("git switch -q --detach; {COMMIT}"));
    bench.host(HOSTS_COMMIT);
    assert_eq!(advice(&bench.apply()), "git merge agentrt/S/detached");

    for setup in ["git init -q", "true"] {
        let bench = Bench::new(setup);
        bench.session("git init -q; echo 1 >f; git add f; git commit -qm agent");
        bench.try_apply(&[], true).unwrap();
        assert_eq!(bench.history(), "agent");
        assert_eq!(bench.host("git fsck; git status --porcelain"), "");
    }
}

#[test]
fn a_commit_in_a_submodule_arrives_with_the_one_that_names_it() {
    let bench = Bench::new(&format!(
        "(mkdir ../data/lib; cd ../data/lib; {REPOSITORY}); {REPOSITORY}
         git -c protocol.file.allow=always submodule -q add ../data/lib; git commit -qm lib"
    ));
    bench.session(&format!("(cd lib; {COMMIT}); git commit -qam bump"));
    let branch = Some("review");
    bench.request(Request { branch, ..ALL }).unwrap();
    bench.host("git -C lib cat-file -e $(git rev-parse review:lib); git -C lib gc -q");
    let applied = bench.apply();
    assert_eq!((applied.conflicts, applied.remaining), (vec![], 0));
    assert_eq!(bench.history(), "bump lib first");
    assert_eq!(
        bench.host("git status --porcelain; git -C lib fsck; tail -n 1 lib/src/a"),
        "agent"
    );
}

#[test]
fn sha256_repositories_work_and_their_binary_patches_apply() {
    let bench = Bench::new(&format!(
        "export GIT_DEFAULT_HASH=sha256; printf '\\0old' >bin; {REPOSITORY}"
    ));
    bench.session("printf '\\0new' >bin; git commit -qam agent");
    bench.save_patch();
    bench.host("git apply ../data/patch; grep -qa new bin; git restore bin");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.history(), "agent first");
    assert_eq!(bench.host(CLEAN), "");
}

#[test]
fn a_clean_repository_is_clean_to_gits_plumbing_inside() {
    for owners in [
        "chown -R 1000:1000 .",
        "true",
        "chown -R 1000 .; chown 7 src/a",
    ] {
        // The filter stands for LFS, which is there on the host and not inside.
        let bench = Bench::new(&format!(
            "git() {{ command git -c filter.lfs.clean='echo pointer' \"$@\"; }}
             echo '*.big filter=lfs' >.gitattributes; echo raw >a.big; {REPOSITORY}; {owners}
             find . -type f -exec touch -d '1 hour ago' {{}} +; git status"
        ));
        let stored = bench.session(
            "git diff-index --quiet HEAD
             printf -- '--- a/src/a\\n+++ b/src/a\\n@@ -1 +1 @@\\n-one\\n+1\\n' | git apply --index
             git commit -qam second; git show HEAD:a.big",
        );
        assert_eq!(stored, "pointer");
        assert_eq!(lines(&bench.apply().conflicts), [""; 0]);
    }
}

#[test]
fn a_commit_on_the_host_while_the_container_runs_is_not_reverted() {
    let bench = Bench::new(REPOSITORY);
    let mounted = bench.start();
    bench.host(HOSTS_COMMIT);
    bench.agent("echo agent >>src/a; git commit -qm agent src/a");
    drop(mounted);
    let applied = bench.apply();
    bench.host(&format!("{} -q --no-edit", advice(&applied)));
    assert_eq!(
        bench.host("cat src/a src/deep/b | xargs"),
        "one agent two host"
    );
}

#[test]
fn a_half_done_merge_or_rebase_waits_if_the_host_has_moved() {
    for unfinished in ["git merge side", "git rebase main side"] {
        let bench = Bench::new(&format!(
            "{REPOSITORY}; git switch -qc side; {COMMIT}; git switch -q main
             echo other >>src/a; git commit -qam other"
        ));
        bench.session(&format!("{unfinished} || grep '<<<' src/a"));
        bench.host(HOSTS_COMMIT);
        let before = bench.repository_state();
        let conflicts = lines(&bench.apply().conflicts);
        assert!(conflicts[0].contains("half done"), "{conflicts:?}");
        assert_eq!(bench.repository_state(), before);
    }
}

#[test]
fn uncommitted_work_never_lands_on_a_branch_that_the_host_had() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("{COMMIT}; echo loose >new"));
    bench.host("git switch -qc other");
    assert_eq!(advice(&bench.apply()), "git merge agentrt/S/main");
    assert_eq!(
        bench.host("git log -1 --format=%s main; git show agentrt/S/main:new"),
        "agent\nloose"
    );
}

#[test]
fn the_hosts_earlier_edits_stay_out_of_the_last_commit() {
    let bench = Bench::new(&format!("seq 99 >f; {REPOSITORY}; sed -i 2s/$/-host/ f"));
    bench.session("sed -i 90s/$/-agent/ f; git commit -q --allow-empty -m agent");
    bench.host(&format!("git restore f; {HOSTS_COMMIT}"));
    bench.apply();
    assert_eq!(bench.host("git show agentrt/S/main:f | grep -"), "90-agent");
}

#[test]
fn what_only_a_commit_holds_is_named() {
    let bench = Bench::new(REPOSITORY);
    bench.session(&format!("{COMMIT}; git restore --source=HEAD~ src/a"));
    assert_eq!(bench.diff(), "");
    assert!(bench.foretold().commits[2].ends_with("do not show: src/a"));
}

#[test]
fn a_sparse_checkout_deletes_nothing_on_the_host() {
    let bench = Bench::new(REPOSITORY);
    bench.session("git sparse-checkout set none; test ! -e src/a");
    bench.apply();
    assert_eq!(bench.host("git status --porcelain; cat src/a"), "one");
}
