//! Which session a verb means, and how a user learns that it holds something.

use agentrt_integration::{BUSYBOX, Run, Scratch, agentrt, unique};

use crate::{REPOSITORY, as_root, as_user, in_docker, project};

#[test]
fn with_no_id_or_last_a_verb_means_the_current_directorys_session() {
    for id in ["", "last"] {
        let [here, elsewhere] = [project("mkdir sub"), project("true")];
        in_docker(&here, "echo here >f").ok();
        in_docker(&here, "true").ok();
        in_docker(&elsewhere, "echo elsewhere >f").ok();
        as_root(&here, &format!("cd sub; agentrt apply {id}")).ok();
        assert_eq!(here.read("f"), "here\n");
        assert!(!elsewhere.join("f").exists());
        as_root(&here, &format!("agentrt undo {id}; test ! -e f")).ok();
    }
    (as_root(&project("true"), "agentrt discard").run().fails()).says("no session in");
}

#[test]
fn other_sessions_that_hold_changes_to_the_directory_are_named() {
    let dir = project("true");
    let [older, newer] = ["a", "b"].map(|name| in_docker(&dir, &format!("touch {name}")));
    (as_root(&dir, "agentrt apply").run().exits(0)).says(&older.id()[..12]);
    assert_eq!(as_root(&dir, "ls").ok(), "b");
    let listed = agentrt(["sessions", "--all"]).ok();
    let row = listed.lines().find(|row| row.contains(&newer.id()[..12]));
    assert!(row.unwrap().contains(dir.str()), "{listed}");
}

#[test]
fn a_list_of_other_sessions_that_is_cut_short_says_so() {
    let dir = project("true");
    let work = |count| format!("for n in $(seq {count}); do agentrt sandbox -- touch $n; done");
    as_root(&dir, &work(11)).ok();
    let diff = || as_root(&dir, "agentrt diff").run();
    diff().says("earlier ones").never_says("still older");
    as_root(&dir, &work(1)).ok();
    diff().says("`agentrt sessions` has still older ones");
}

#[test]
fn a_name_that_was_used_twice_points_to_the_older_session() {
    let (dir, name) = (project("true"), unique("job"));
    let run =
        format!("docker run --rm --runtime=agentrt --name {name} -v $PWD:/work -w /work {BUSYBOX}");
    let script = format!("{run} touch older; {run} touch newer; agentrt apply {name}");
    as_root(&dir, &script).ok();
    let again = agentrt(["apply", &name]).run();
    again.says("the latest session of that name that holds changes is ");
    agentrt(["apply", again.stderr.split_whitespace().last().unwrap()]).ok();
    assert_eq!(as_root(&dir, "ls").ok(), "newer\nolder");
}

#[test]
fn without_sudo_a_user_is_told_that_dockers_sessions_are_roots() {
    // With a store of its own, no other test's sandbox can become the user's latest session.
    let store = project("true");
    let as_user = |dir: &Scratch, script| as_user(dir, script).env("XDG_DATA_HOME", store.str());
    as_user(&project("true"), "agentrt sandbox -- touch unrelated").ok();
    let dir = project("true");
    in_docker(&dir, "touch f").ok();
    for command in ["agentrt diff last", "agentrt apply"] {
        (as_user(&dir, command).run().fails())
            .says("need sudo")
            .never_says("unrelated");
    }
}

#[test]
fn a_run_with_no_terminal_ends_by_saying_that_changes_are_held() {
    let dir = project(&format!("echo out >.gitignore; {REPOSITORY}"));
    let run = in_docker(&dir, "echo two >f; echo done");
    assert_eq!(run.stdout, "done\n");
    run.says(&format!("`agentrt apply {}`", &run.id()[..12]));
    in_docker(&dir, "touch out").says(" --ignored`");
    assert_eq!(in_docker(&dir, "git status >/dev/null").stderr, "");
}

#[test]
fn a_moved_directorys_deletions_outlast_prune_and_follow_it() {
    let dir = project("mkdir old; touch old/gone old/stays");
    let run = Run::busybox().volume(dir.join("old"), "/work");
    let run = run.workdir("/work").sh("rm gone");
    as_user(&dir, "mv old new").ok();
    (agentrt(["prune", run.id()]).run()).says("holds changes");
    agentrt(["apply", run.id()]).run().fails().says("--to DIR");
    as_root(&dir, &format!("agentrt apply {} --to new", run.id())).ok();
    assert_eq!(as_root(&dir, "ls new").ok(), "stays");
}

#[test]
fn a_busy_containers_archive_is_always_whole() {
    let dir = project("true");
    let churn = "while :; do mkdir -p d/e; seq 20000 | tee d/a d/e/b >c; mv d f; rm -r f c; done";
    let run = Run::busybox().volume(&dir, "/work").workdir("/work");
    let container = run.start_sh(&format!("echo 1 >steady; {churn}"));
    container.exec("until test -e steady; do :; done").ok();
    let script = format!(
        "for i in $(seq 100); do agentrt export {0} -o out.tar; tar tf out.tar | grep -qx steady
         agentrt diff {0} >/dev/null; done",
        container.id()
    );
    as_root(&project("true"), &script).limit(300).ok();
}

#[test]
fn a_first_argument_that_could_be_a_new_file_or_an_id_is_not_guessed_at() {
    let (dir, elsewhere) = (project("true"), project("true"));
    let other = in_docker(&elsewhere, "touch f");
    let prefix = &other.id()[..8];
    in_docker(&dir, &format!("touch {prefix} Makefile")).ok();
    let apply = |word: &str| as_root(&dir, &format!("agentrt apply {word}")).run();
    apply(prefix).fails().says("could be a path or session");
    apply("nosuch").fails().says("no session matches");
    apply("Makefile").exits(0).says("Applied 1 file");
    assert!(!elsewhere.join("f").exists());
}

#[test]
fn discard_never_guesses_at_work_that_was_not_meant() {
    let (dir, elsewhere, name) = (project("true"), project("true"), unique("docs"));
    let run = format!("docker run --rm --runtime=agentrt -v $PWD:/work -w /work --name {name}");
    as_root(&elsewhere, &format!("{run} {BUSYBOX} touch precious")).ok();
    let older = in_docker(&dir, &format!("touch {name}"));
    let discard = |word: &str| as_root(&dir, &format!("agentrt discard {word}")).run();
    discard(&name).fails().says("could be a path or session");

    in_docker(&dir, "touch newer").ok();
    as_root(&dir, "agentrt apply").ok();
    for word in ["", "last"] {
        (discard(word).says("holds no changes")).says(&older.id()[..12]);
    }
    agentrt(["diff", older.id()]).run().says(&name);
    (as_root(&elsewhere, "agentrt diff").run()).says("precious");
}
