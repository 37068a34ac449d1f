//! `undo` takes an `apply` back, and overwrites nothing that the host has changed since.

use agentrt_workspace::{Parser, apply, can_undo, undo};

use crate::bench::{ALL, Bench, REPOSITORY, lines};

#[test]
fn files_branches_and_the_index_come_back_and_can_be_applied_again() {
    let bench = Bench::new(&format!("{REPOSITORY}; echo untracked >notes"));
    bench.session(
        "git switch -qc topic; git mv src lib; git commit -qm agent; git tag v1; rm notes
         echo 1 >staged; git add staged",
    );
    let before = bench.repository_state();
    for _twice in 0..2 {
        assert_eq!(bench.apply().conflicts, []);
        assert_eq!(
            bench.host("git status --porcelain -b"),
            "## topic\nA  staged"
        );
        bench.host("git gc -q");
        assert!(can_undo(&bench.store()));
        assert_eq!(bench.undo().left, []);
        assert_eq!(bench.repository_state(), before);
        assert!(bench.holds_changes());
    }
    assert!(undo(&bench.layer(), Parser::InProcess).unwrap().is_none());
}

#[test]
fn what_the_host_changed_since_stays_and_the_older_copy_is_named() {
    let bench = Bench::new("echo old | tee edited plain deleted");
    bench.session("echo agent | tee edited plain added; rm deleted");
    bench.apply();
    bench.host("echo host | tee edited added deleted");
    let undone = bench.undo();
    assert_eq!(
        lines(&undone.left),
        ["added", "deleted", "edited"].map(|at| format!("{at}: the host has changed it since"))
    );
    assert_eq!(
        bench.host("grep -r . | sort | xargs"),
        "added:host deleted:host edited:host plain:old"
    );
    for line in undone.kept {
        let (_, kept) = line.rsplit_once(' ').unwrap();
        assert_eq!(std::fs::read_to_string(kept).unwrap(), "old\n");
    }
}

#[test]
fn a_checkout_on_which_the_host_has_committed_stays() {
    let bench = Bench::new(REPOSITORY);
    bench.session("echo agent >>src/a; git commit -qam agent");
    bench.apply();
    bench.host("git commit -q --allow-empty -m host");
    let before = bench.repository_state();
    assert_eq!(bench.undo().left.len(), 1);
    assert_eq!(bench.repository_state(), before);
}

#[test]
fn each_apply_is_taken_back_in_turn_even_after_a_discard() {
    let bench = Bench::new("echo old | tee a b");
    bench.session("echo agent | tee a b c");
    bench.try_apply(&["a"], false).unwrap();
    bench.try_apply(&["b"], false).unwrap();
    bench.discard(&[]).unwrap();
    for expected in ["a:agent b:old", "a:old b:old"] {
        assert_eq!(bench.undo().files, 1);
        assert_eq!(bench.host("grep -r . | sort | xargs"), expected);
    }
    bench.apply();
    assert_eq!(bench.host("grep -r . | sort | xargs"), "a:agent b:agent");
}

#[test]
fn a_database_that_the_host_has_used_since_stays_whole() {
    let bench = Bench::new("sqlite3 db 'pragma journal_mode = wal; create table t(who)'");
    bench.session("sqlite3 db 'insert into t values (1)'");
    bench.apply();
    bench.host("sqlite3 db 'insert into t values (2)' '.shell kill -9 $PPID' || test -s db-wal");
    assert_eq!(bench.undo().left.len(), 1);
    assert_eq!(bench.host("sqlite3 db 'select * from t'"), "1\n2");
}

#[test]
fn an_apply_to_the_wrong_directory_is_taken_back_whole() {
    let bench = Bench::new("mkdir ../data/wrong");
    bench.session("touch f");
    let mut layer = bench.layer();
    layer.relocate(&bench.path("data/wrong")).unwrap();
    apply(&layer, ALL, Parser::InProcess, &mut |_, _| {}).unwrap();
    bench.undo();
    bench.apply();
    assert_eq!(
        bench.host("ls . ../data/wrong | xargs"),
        ".: f ../data/wrong:"
    );
}
