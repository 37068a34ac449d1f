//! `apply` gives the host what the workload saw, and loses nothing of either side's.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use agentrt_workspace::{Layer, Parser, Request, apply};

use crate::bench::{ALL, Bench, REPOSITORY, lines};

const TREE: &str = "mkdir -p d/e gone/sub opaque was-dir; for f in a b d/f d/e/g gone/sub/h opaque/i \
    was-dir/j was-file l1; do echo $f >$f; done; ln l1 d/l2; ln l1 l3; ln -s a link";
const EDITS: &str =
    "echo more >>a; chmod 700 b; mv d moved; rm moved/f; mv moved/e e; rm -r gone opaque
    mkdir opaque; echo new >opaque/k; rm -r was-dir was-file; echo file >was-dir; mkdir was-file
    echo x >was-file/x; echo linked >>l1; ln b b2; ln -sf b link; printf '\\0\\1' >$'caf\\xe9'
    mkdir -m 500 empty; chmod 750 e";

/// Runs `EDITS`, and gives what the workload saw at the end.
fn edited(bench: &Bench) -> std::collections::BTreeMap<std::path::PathBuf, String> {
    let _mounted = bench.start();
    bench.agent(EDITS);
    bench.snapshot("inside")
}

#[test]
fn every_kind_of_change_arrives() {
    for owners in ["true", "chown -hR 1000:1000 .; chown -R 7 d b"] {
        let bench = Bench::new(&format!("{TREE}; {owners}"));
        let seen = edited(&bench);
        let applied = bench.apply();
        assert_eq!(bench.snapshot("host"), seen);
        assert_eq!((applied.remaining, applied.conflicts), (0, vec![]));
        bench.host("test l1 -ef l3; test l1 -ef moved/l2; test b -ef b2");
        assert!(bench.layer().is_untouched().unwrap());
    }
}

#[test]
fn commits_arrive_as_commits_and_files_belong_to_the_owner() {
    let bench = Bench::new(&format!(
        "{REPOSITORY}; chown -R 1000:1001 .; chown 7:8 src/a"
    ));
    bench.session(
        "echo 2 >>src/a; mkdir n; echo 3 >n/f; ln -s f n/l; git add -A; git commit -qm second",
    );
    // This rewrites the index, and is no conflict.
    bench.host("touch .env.example; git status; chown 1000:1001 .git/index");
    let applied = bench.apply();
    assert_eq!((applied.files, applied.remaining), (3, 0));
    let odd_owners = "find . ! -user 1000 -printf '%p %U:%G\\n' -o ! -group 1001 -print";
    assert_eq!(bench.host(odd_owners), "./src/a 7:8");
    assert_eq!(
        bench.host("git fsck; git status --porcelain; git log --format=%s"),
        "second\nfirst"
    );
}

#[test]
fn what_the_host_changed_meanwhile_is_named_and_kept() {
    let bench = Bench::new(
        "mkdir dir emptied lost; for f in edit same-size remove deleted replaced opened both fine \
         emptied/f lost/f; do echo old >$f; done",
    );
    bench.session(
        "for f in edit same-size deleted created both fine lost/new; do echo agent >$f; done
         sed -i s/old/agent/ replaced; rm -r remove emptied; : >>opened",
    );
    bench.host(
        "for f in edit remove created opened emptied/new; do echo host >$f; done; echo agent >both
         cp -p same-size ../data/t; echo OLD >same-size; touch -r ../data/t same-size; rm -r deleted replaced lost",
    );
    let expected = [
        "created: the host created it meanwhile",
        "deleted: the host deleted it meanwhile",
        "edit: the host changed it meanwhile, in the same lines",
        "emptied: the host has other files in it",
        "lost/new: the host deleted or replaced its directory meanwhile",
        "remove: the host changed it meanwhile",
        "replaced: the host deleted it meanwhile",
        "same-size: the host changed it meanwhile, in the same lines",
    ];
    for _twice in 0..2 {
        assert_eq!(lines(&bench.apply().conflicts), expected);
        assert_eq!(
            bench.host("grep -r . | sort | xargs"),
            "both:agent created:host edit:host emptied/new:host fine:agent opened:host remove:host \
             same-size:OLD"
        );
        // A restart forgets no conflict, and the workload's side is still there.
        assert_eq!(
            bench.session("cat edit deleted lost/new | xargs"),
            "agent agent agent"
        );
    }
}

#[test]
fn a_renamed_directory_whose_files_the_host_removed_is_a_conflict_until_they_are_back() {
    let bench = Bench::new("mkdir -p src/sub; seq 99999 | tee src/{gone,stays,sub/f}");
    bench.session("mv src lib");
    bench.host("mv src/{gone,sub} ../data");
    for conflicts in [bench.foretold().conflicts, bench.apply().conflicts] {
        let named: Vec<_> = conflicts
            .iter()
            .map(|it| it.path.to_str().unwrap())
            .collect();
        assert_eq!(named, ["lib/gone", "lib/sub/f"]);
    }
    bench.host("mkdir src; mv ../data/{gone,sub} src");
    bench.apply();
    assert_eq!(bench.host("head -qn 1 lib/{gone,stays,sub/f}"), "1\n1\n1");
}

#[test]
fn named_paths_leave_the_rest_for_later() {
    let bench = Bench::new(TREE);
    let seen = edited(&bench);
    assert_eq!(
        bench
            .try_apply(&["./a", "was-file/x", "d/"], false)
            .unwrap()
            .conflicts,
        []
    );
    assert_eq!(
        bench.host("cat a was-file/x opaque/i; test ! -e d; test -e e/g; test -e gone"),
        "a\nmore\nx\nopaque/i"
    );
    let error = bench.try_apply(&["a"], false).unwrap_err();
    assert!(error.to_string().starts_with("nothing changed at a "));
    let mounted = bench.start();
    assert_eq!(bench.snapshot("inside"), seen);
    drop(mounted);
    bench.apply();
    assert_eq!(bench.snapshot("host"), seen);
}

#[test]
fn what_was_applied_can_be_undone_after_a_restart() {
    let bench = Bench::new("mkdir -p d/{a,b} m");
    let before = bench.snapshot("host");
    bench.session("rm -r d; chmod 700 m; touch m/.envrc");
    bench.try_apply(&["d/a", "m"], false).unwrap();
    bench.session("mkdir -p d/{a,b}; chmod 755 m; rm m/.envrc");
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.snapshot("host"), before);
}

#[test]
fn a_restart_after_an_apply_goes_on_from_there() {
    let bench = Bench::new("echo 1 >f");
    for round in 2..5 {
        bench.session(&format!("echo {round} >>f; touch .envrc"));
        assert_eq!(bench.apply().conflicts, []);
        bench.host("echo host >>f");
    }
    assert_eq!(bench.host("xargs <f"), "1 2 host 3 host 4 host");
}

#[test]
fn an_apply_cut_short_at_any_point_can_be_run_again() {
    for stop_at in 0.. {
        let bench = Bench::new(TREE);
        let seen = edited(&bench);
        // Unwinding skips the clean-up, as a kill would.
        let mut stop = |done, _| {
            if done == stop_at {
                resume_unwind(Box::new(()))
            }
        };
        let first = catch_unwind(AssertUnwindSafe(|| {
            apply(&bench.layer(), ALL, Parser::InProcess, &mut stop)
        }));
        if first.is_ok() {
            assert!(stop_at > 20);
            break;
        }
        assert_eq!(bench.apply().conflicts, [], "{stop_at}");
        assert_eq!(bench.snapshot("host"), seen, "{stop_at}");
    }
}

#[test]
fn a_full_disk_is_explained_and_loses_nothing() {
    for (full, setup) in [
        ("host", "echo old >big"),
        ("data", "mkdir d; head -c 2M /dev/urandom >d/big"),
        // With a second owner, a change of mode copies no data until `apply`.
        (
            "data",
            "head -c 700k /dev/urandom | tee a >big; touch theirs; chown 7 theirs",
        ),
    ] {
        let bench = Bench::new("");
        bench.root_in(
            ".",
            &format!("mount -t tmpfs -o size=1m,mode=755 tmpfs {full}"),
        );
        bench.host(setup);
        let mounted = bench.start();
        bench.agent("if test -d d; then mv d e; elif test -f a; then chmod +x a big; else head -c 2M /dev/urandom >big; fi");
        let (seen, before) = (bench.snapshot("inside"), bench.snapshot("host"));
        drop(mounted);
        let error = bench.try_apply(&[], false).unwrap_err().to_string();
        assert!(error.contains("big: the disk is full"), "{error}");
        assert!(bench.snapshot("host") == before);
        // The attempt has not kept the room that it took.
        bench.root_in(full, "head -c 512k /dev/zero >room && rm room");
        bench.root_in(".", &format!("mount -o remount,size=16m {full}"));
        bench.apply();
        assert!(bench.snapshot("host") == seen);
    }
}

#[test]
fn hidden_files_are_never_touched() {
    let bench = Bench::new(
        "mkdir -p app old .ssh; touch app/f old/f .ssh/id; echo secret | tee {.,app,old}/.env",
    );
    bench.session(
        "echo mine >.env; mkdir .ssh; echo >.ssh/id; mv app new; rm -r old; echo a >.env.new",
    );
    let (patch, _) = bench.patch(Default::default());
    assert!(!patch.escape_ascii().to_string().contains("secret"));
    let applied = bench.try_apply(&[], true).unwrap();
    assert_eq!(
        lines(&applied.left_out),
        [
            ".env: it is a hidden or redacted file, or a redacted copy",
            ".ssh: it is a hidden or redacted file, or a redacted copy",
            "app/.env: it is hidden, so it stays, though the workload moved or removed its directory",
            "old/.env: it is hidden, so it stays, though the workload moved or removed its directory",
        ]
    );
    assert_eq!(
        bench.host("find . -type f -printf '%P:%s\\n' | sort | xargs"),
        ".env.new:2 .env:7 .ssh/id:0 app/.env:7 new/f:0 old/.env:7"
    );
}

#[test]
fn a_secret_that_the_host_made_later_reaches_no_patch() {
    let bench = Bench::new("");
    bench.session("mkdir .aws; echo mine | tee .env .aws/credentials plain");
    bench.host("mkdir .aws; echo secret | tee .env .aws/credentials; echo control >plain");
    assert!(!bench.diff().contains("secret"));
    // This would put the host's text and the workload's into one file.
    bench.request(Request { both: true, ..ALL }).unwrap();
    assert_eq!(bench.host("grep -rl '<<<' ."), "./plain");
}

#[test]
fn a_link_from_outside_is_not_written_through() {
    let bench = Bench::new("echo shared >../data/store; ln ../data/store f");
    bench.session("echo edited >f");
    bench.apply();
    assert_eq!(bench.host("cat f ../data/store"), "edited\nshared");
}

#[test]
fn discarding_leaves_the_host_and_frees_the_store() {
    let bench = Bench::new(TREE);
    let before = bench.snapshot("host");
    edited(&bench);
    bench.discard(&[]).unwrap();
    assert_eq!(
        bench.root_in("data", "ls workspace/*"),
        "baseline\nlayer.json"
    );
    let _mounted = bench.start();
    assert_eq!(bench.snapshot("inside"), before);
}

#[test]
fn a_newer_or_damaged_store_is_an_error_and_is_kept() {
    let bench = Bench::new("");
    bench.session("touch f");
    bench.root_in("data", "truncate -s -1 workspace/*/baseline");
    assert!(
        bench
            .try_apply(&[], false)
            .unwrap_err()
            .to_string()
            .contains("is damaged")
    );
    bench.root_in(
        "data",
        "echo '{\"version\": 3}' | tee workspace/*/layer.json",
    );
    assert!(
        Layer::all(&bench.store())
            .unwrap_err()
            .to_string()
            .contains("upgrade agentrt")
    );
    assert!(bench.holds_changes());
}
