//! `--continue` and `--home`.

use agentrt_integration::Developer;

#[test]
fn continue_goes_on_from_the_held_changes_and_apply_takes_them_all() {
    for developer in Developer::both() {
        developer
            .sandbox(&["--continue"], "echo two >>src/notes")
            .run()
            .exits(0)
            .says("no session");
        assert_eq!(developer.sandbox(&[], "cat src/notes").ok(), "one");
        let second = developer
            .sandbox(&["--continue"], "echo three >>src/notes; cat src/notes")
            .run();
        second.says("one\ntwo\nthree\n").says("going on from");
        assert_eq!(developer.home.read("project/src/notes"), "one\n");
        developer.agentrt(&["apply"]).ok();
        assert_eq!(
            developer.home.read("project/src/notes"),
            "one\ntwo\nthree\n"
        );
        developer.agentrt(&["log", "last", "--check"]).ok();
    }
}

#[test]
fn continue_takes_an_id_but_no_running_session_or_other_directory() {
    let developer = Developer::new();
    developer.sandbox(&[], "touch earlier").ok();
    let id = developer.agentrt(&["sessions", "--json"]).run().json()["id"].clone();
    let flag = format!("--continue={}", id.as_str().unwrap());
    developer.sandbox(&[], "touch later").ok();
    let mut running = developer.sandbox(&[&flag], "ls; read line").spawn();
    running.wait_for("earlier\nsrc\n");
    developer
        .sandbox(&[&flag], "true")
        .run()
        .exits(125)
        .says("still running");
    running.send("\n");
    running.finish().exits(0);
    developer
        .sandbox(&[&flag], "true")
        .dir("/tmp")
        .run()
        .exits(125)
        .says("run this there");
    developer
        .sandbox(&["--continue=nonesuch"], "true")
        .run()
        .exits(125)
        .says("agentrt sessions");
}

#[test]
fn a_kept_home_lasts_with_its_placeholders_until_it_is_pruned() {
    for mut developer in Developer::both() {
        developer.export("ANTHROPIC_API_KEY", "sk-ant-made-up-1234567890");
        let kept = ["--home", "work", "--allow", "@anthropic"];
        let first = developer
            .sandbox(&kept, "echo $ANTHROPIC_API_KEY | tee ~/saved")
            .ok();
        assert_eq!(
            developer
                .sandbox(&kept, "cat ~/saved; echo $ANTHROPIC_API_KEY")
                .ok(),
            format!("{first}\n{first}")
        );
        assert_ne!(
            developer
                .sandbox(&kept[2..], "test ! -e ~/saved; echo $ANTHROPIC_API_KEY")
                .ok(),
            first
        );
        assert!(!developer.home.join("saved").exists());

        developer
            .agentrt(&["sessions"])
            .run()
            .says("HOME")
            .says("work ");
        developer.agentrt(&["prune"]).run().never_says("work");
        developer
            .agentrt(&["prune", "--all"])
            .run()
            .says("removed the home work");
        developer.sandbox(&kept, "test ! -e ~/saved").ok();
        developer
            .sandbox(&["--home", "../x"], "true")
            .run()
            .exits(125)
            .says("home's name");
    }
}

#[test]
fn a_home_serves_one_run_at_a_time() {
    let developer = Developer::new();
    let mut running = developer
        .sandbox(&["--home", "one"], "echo ready; read line")
        .spawn();
    running.wait_for("ready");
    developer
        .sandbox(&["--home", "one"], "true")
        .run()
        .exits(125)
        .says("in use");
    developer
        .agentrt(&["prune", "--all"])
        .run()
        .says("kept the home one");
    developer
        .agentrt(&["prune", "--home", "one"])
        .run()
        .fails()
        .says("in use");
    running.send("\n");
    running.finish().exits(0);
    developer
        .agentrt(&["prune", "--home", "one"])
        .run()
        .exits(0)
        .says("removed 1 home");
}

#[test]
fn links_that_a_workload_leaves_in_its_home_reach_nothing_of_the_hosts() {
    for developer in Developer::both() {
        developer.write("victim/config", "untouched");
        let plant = "rm -r ~/.config ~/.sandbox; mkdir ~/.config; ln -s ~/victim ~/.config/git; ln -s ~/victim ~/.sandbox";
        developer.sandbox(&["--home", "h"], plant).ok();
        developer
            .sandbox(&["--home", "h"], "test ! -e ~/victim/config")
            .ok();
        developer.agentrt(&["prune", "--home", "h"]).ok();
        assert_eq!(developer.sh("cat ~/victim/*").ok(), "untouched");
    }
}
