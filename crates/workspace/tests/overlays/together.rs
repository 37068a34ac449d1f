//! Paths that belong together go or wait together, and times keep their order.

use agentrt_workspace::Request;

use crate::bench::{ALL, Bench, REPOSITORY, lines};

const HALF: &str = "it is one half of a move, and the other half waits";
const DATABASE: &str =
    "sqlite3 app.db 'pragma journal_mode = wal; create table t(who); insert into t values (0)'";
/// Leaves a log, as a program that is killed does.
const KILLED: &str = "sqlite3 app.db \"insert into t values ('agent')\" '.shell kill -9 $PPID' || test -s app.db-wal";
const ROWS: &str = "sqlite3 app.db 'select group_concat(who) from t'";

#[test]
fn a_move_into_a_held_back_place_waits_whole() {
    for edit in ["true", "echo more >>.claude/notes.md"] {
        let bench = Bench::new(&format!("{REPOSITORY}; seq -f 'note %g' 9 >notes.md"));
        bench.session(&format!("mkdir .claude; mv notes.md .claude/; {edit}"));
        assert_eq!(lines(&bench.apply().waiting), [format!("notes.md: {HALF}")]);
        bench.discard(&[]).unwrap();
        assert_eq!(bench.host("wc -l <notes.md"), "9");
    }
}

#[test]
fn a_move_onto_a_conflict_an_ignored_path_or_a_hidden_one_waits_whole() {
    for (target, host) in [
        ("new.md", "echo host >new.md"),
        ("out/notes.md", "true"),
        (".env", "true"),
    ] {
        let bench = Bench::new(&format!(
            "echo out >.gitignore; {REPOSITORY}; echo only copy >notes.md; touch .env"
        ));
        bench.session(&format!("mkdir out; mv notes.md {target}"));
        bench.host(host);
        assert_eq!(lines(&bench.apply().waiting), [format!("notes.md: {HALF}")]);
        assert_eq!(bench.host("cat notes.md"), "only copy");
    }
}

#[test]
fn naming_one_half_of_a_move_takes_both() {
    for half in ["old", "new"] {
        let bench = Bench::new("echo text >old");
        bench.session("mv old new; echo later >other");
        bench.try_apply(&[half], false).unwrap();
        assert_eq!(bench.host("grep -r ."), "new:text");
    }
}

#[test]
fn a_database_that_both_sides_wrote_is_a_conflict() {
    let bench = Bench::new(DATABASE);
    bench.session(KILLED);
    bench.host("sqlite3 app.db \"insert into t values ('host')\"");
    let conflicts = lines(&bench.apply().conflicts);
    assert!(conflicts[0].ends_with("the host changed this database meanwhile"));
    assert_eq!(bench.host(&format!("ls; {ROWS}")), "app.db\n0,host");
}

#[test]
fn a_database_arrives_with_its_log_even_if_git_ignores_that() {
    let bench = Bench::new(&format!(
        "{DATABASE}; echo '*.db-*' >.gitignore; {REPOSITORY}"
    ));
    bench.session(KILLED);
    assert_eq!(bench.apply().conflicts, []);
    assert_eq!(bench.host(ROWS), "0,agent");
}

#[test]
fn a_database_is_not_replaced_beside_the_hosts_log() {
    let bench = Bench::new(DATABASE);
    bench.session("sqlite3 app.db \"insert into t values ('other')\"");
    bench.host(KILLED);
    assert_eq!(bench.apply().conflicts.len(), 1);
    bench.request(Request { both: true, ..ALL }).unwrap();
    assert_eq!(bench.host(ROWS), "0,agent");
    assert_eq!(bench.host(&ROWS.replace("app", "workload.app")), "0,other");
}

const MAKEFILE: &str = "printf 'z-out: a-source\\n\\tcp a-source z-out\\na-out: z-source\\n\\tcp z-source a-out\\n' \
    >Makefile; echo old | tee a-source z-source";

#[test]
fn make_rebuilds_what_was_edited_after_the_build_and_nothing_else() {
    for (edit, rebuilt) in [
        ("true", ""),
        ("echo new >a-source", "cp a-source z-out"),
        ("echo new >z-source", "cp z-source a-out"),
        // The build used the text that was then taken back.
        ("echo old >a-source", "cp a-source z-out"),
    ] {
        let bench = Bench::new(MAKEFILE);
        bench.session(&format!(
            "echo built | tee *-source; sleep 0.02; make z-out a-out; sleep 0.02; {edit}"
        ));
        bench.apply();
        assert_eq!(bench.host("make z-out a-out | grep ^cp || true"), rebuilt);
    }
}

#[test]
fn a_source_that_arrives_is_newer_than_the_hosts_later_build() {
    let bench = Bench::new(MAKEFILE);
    bench.session("echo new >a-source");
    bench.host("make z-out");
    bench.apply();
    assert_eq!(bench.host("make -s z-out; cat z-out"), "new");
    bench.undo();
    assert_eq!(bench.host("make -s z-out; cat z-out"), "old");
}

#[test]
fn the_target_of_a_move_is_not_discarded_alone() {
    let bench = Bench::new("echo only copy >old");
    bench.session("mv old new");
    let error = bench.discard(&["new"]).unwrap_err().to_string();
    assert!(error.contains("moved old there"), "{error}");
    bench.discard(&["new", "old"]).unwrap();
    assert!(!bench.holds_changes());
}
