//! What real containers leave in their logs.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use agentrt_integration::mock::Site;
use agentrt_integration::{Container, Profile, Run, Scratch, USER, agentrt, eventually, sh};
use serde_json::{Value, json};

use crate::{HOSTILE, assert_inert};

/// The container's row in `sessions`, if it has one.
fn listed(id: &str) -> Option<Value> {
    let rows = agentrt(["sessions", "--json"]).ok();
    rows.lines()
        .map(|row| serde_json::from_str::<Value>(row).unwrap())
        .find(|row| row["id"] == id)
}

/// Waits until the log is finished.
fn settle(id: &str) {
    agentrt(["log", id, "--follow", "--kind", "exit"])
        .run()
        .says("exited");
}

fn log_file(id: &str) -> String {
    format!("/var/lib/agentrt/sessions/{id}/log.jsonl")
}

fn stop(container: &Container) {
    container.docker(&["kill"]).ok();
    settle(container.id());
}

#[test]
fn a_session_is_found_by_name_and_prefix_and_spans_restarts() {
    let container = Run::busybox().start();
    let id = container.id();
    let row = listed(id).unwrap();
    assert_eq!(
        (&row["name"], &row["running"]),
        (&json!(container.name), &json!(true))
    );
    agentrt(["sessions"])
        .run()
        .says(&id[..12])
        .says(&container.name);

    container.docker(&["restart", "-t", "0"]).ok();
    stop(&container);
    assert_eq!(listed(id).unwrap()["running"], false);
    for query in [&id[..10], &container.name] {
        assert_eq!(
            agentrt(["log", query, "--kind", "start", "--json"])
                .ok()
                .lines()
                .count(),
            2
        );
    }
    agentrt(["log", id, "--check"])
        .run()
        .exits(0)
        .says("intact");
}

#[test]
fn follow_prints_records_as_they_come_and_ends_with_the_container() {
    let container = Run::busybox().start();
    let mut follower = agentrt(["log", container.id(), "--follow"]).spawn();
    follower.wait_for("profile default");
    container.exec("/bin/echo a-later-command").ok();
    follower.wait_for("/bin/echo a-later-command (in");
    container.docker(&["kill"]).ok();
    follower.finish().exits(0).says("exited");
}

#[test]
fn ten_thousand_short_commands_all_appear_under_their_parents() {
    let script = "for half in 0 5000; do \
                    seq $((half + 1)) $((half + 5000)) | /bin/xargs -P 4 -n 1 /bin/true $half || exit; \
                  done";
    let (container, run) = Run::busybox().prepare(&["sh", "-c", script]);
    run.limit(300).ok();
    settle(container.id());

    let commands = container.log().matching(json!({"kind": "exec"}));
    let by_id: HashMap<_, _> = commands
        .iter()
        .map(|command| (command["id"].as_u64(), command))
        .collect();
    let mut numbers = BTreeSet::new();
    for command in commands
        .iter()
        .filter(|command| command["argv"][0] == "/bin/true")
    {
        let parent = &by_id[&command["parent"].as_u64()]["argv"];
        assert_eq!(
            (&parent[0], &parent[6]),
            (&json!("/bin/xargs"), &command["argv"][1]),
            "{command}"
        );
        assert!(
            numbers.insert(command["argv"][2].as_str().unwrap()),
            "twice: {command}"
        );
    }
    assert_eq!(numbers.len(), 10_000);
    let tree = agentrt(["tree", container.id()]).ok();
    assert_eq!(tree.matches("─ /bin/true ").count(), 10_000);
}

#[test]
fn the_tree_has_execs_and_denied_calls_but_no_failed_probes() {
    let container = Run::busybox().start();
    let script = "cd /tmp; PATH=/nowhere:/tmp:/bin /bin/env probe open-write /dev/null; \
                  /bin/env no-such-command; /bin/unshare -U true; true";
    container.exec(script).ok();
    container.exec_with(&[], &["uname", "-s"]).ok();
    stop(&container);

    let log = container.log();
    let probes =
        log.matching(json!({"kind": "exec", "argv": ["probe", "open-write", "/dev/null"]}));
    assert_eq!(probes.len(), 1, "{log}");
    assert_eq!(
        (&probes[0]["path"], &probes[0]["cwd"]),
        (&json!("/bin/probe"), &json!("/tmp"))
    );
    log.lacks(json!({"kind": "exec", "argv": ["no-such-command"]}));
    let unshare = log.has(json!({"kind": "exec", "path": "/bin/unshare", "origin": 1}));
    log.has(
        json!({"kind": "syscall", "verdict": "deny", "name": "unshare", "command": unshare["id"]}),
    );
    agentrt(["tree", container.id()])
        .run()
        .says("[exec 1] sh -c")
        .says("[exec 2] uname -s")
        .says("denied: unshare");
}

#[test]
fn a_flood_keeps_to_the_limit_and_hides_no_refusal() {
    let profile = Profile::new("[limits]\nlog = '128KiB'");
    let script =
        "/bin/echo first; seq 1500 | xargs -n 1 /bin/true; wget -q http://late.test/; exit 3";
    let run = Run::busybox().profile(&profile).sh(script);
    run.exits(3);
    settle(run.id());

    let log = run.log();
    log.has(json!({"kind": "exec", "argv": ["/bin/echo", "first"]}));
    log.has(json!({"verdict": "deny", "host": "late.test"}));
    let dropped = log.matching(json!({"kind": "dropped", "of": "exec", "reason": "size"}));
    let dropped: u64 = dropped
        .iter()
        .map(|record| record["records"].as_u64().unwrap())
        .sum();
    let kept = log.matching(json!({"kind": "exec"})).len() as u64;
    assert!(
        dropped > 1000 && dropped + kept > 1500,
        "{dropped} dropped, {kept} kept"
    );
    assert!(fs::metadata(log_file(run.id())).unwrap().len() <= 128 << 10);
    agentrt(["log", run.id(), "--check"]).ok();
}

#[test]
fn every_repeated_denial_is_counted() {
    let calls = vec![libc::SYS_mount.to_string(); 500].join(" ");
    let run = Run::busybox().sh(&format!("probe syscall {calls}"));
    settle(run.id());
    let denials = run
        .log()
        .matching(json!({"kind": "syscall", "name": "mount"}));
    let counts = denials
        .iter()
        .map(|record| record["count"].as_u64().unwrap_or(1));
    assert_eq!(counts.sum::<u64>(), 500);
    let tree = agentrt(["tree", run.id()]).ok();
    assert!(tree.contains("denied: mount ×500"), "{tree}");
}

#[test]
fn the_check_finds_an_edit_a_gap_and_a_cut_but_bears_a_torn_line() {
    let run = Run::busybox().sh("/bin/echo guilty; true");
    settle(run.id());
    let (path, check) = (log_file(run.id()), || {
        agentrt(["log", run.id(), "--check"]).run()
    });
    let whole = fs::read_to_string(&path).unwrap();
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for (text, finding) in [
        (whole.replace("guilty", "benign"), "was edited"),
        (whole.replacen(lines[1], "", 1), "a gap at line 2"),
        (lines[..lines.len() - 1].concat(), "cut off"),
    ] {
        fs::write(&path, text).unwrap();
        check().exits(1).says(finding);
    }
    fs::write(&path, format!("{whole}{{\"v\":1,\"se")).unwrap();
    check().exits(0).says("unfinished");
    assert_eq!(run.log().records().len(), lines.len());
}

#[test]
fn the_report_tells_the_whole_session_and_needs_no_other_file() {
    let (site, work) = (Site::start(), Scratch::new());
    let profile = Profile::allowing(&[&site.name]);
    let script = format!(
        "wget -q -O page http://{}/; wget -q http://refused.test/; touch \"$(basename \"$0\")\"; /bin/echo \"$0\"",
        site.name
    );
    let run = Run::busybox()
        .profile(&profile)
        .volume(&work, "/work")
        .workdir("/work")
        .run(&["sh", "-c", &script, HOSTILE]);
    assert_eq!(run.ok(), HOSTILE);
    settle(run.id());

    let page = agentrt(["report", run.id()]).ok();
    let section = |title: &str| {
        page.split("<section>")
            .find(|part| part.starts_with(&format!("<h2>{title}")))
            .unwrap()
    };
    for (title, text) in [
        ("Summary", "intact"),
        ("Hosts allowed", &site.name),
        ("Hosts and requests refused", "refused.test"),
        ("Timeline", "exited"),
        ("Process tree", "/bin/echo"),
        ("Changed files", "/work/page"),
        ("Rewrites", "process.user"),
    ] {
        assert!(section(title).contains(text), "{}", section(title));
    }
    assert!(
        ["<script", "<link", "<img", "url("]
            .iter()
            .all(|tag| !page.contains(tag))
    );
    agentrt(["log", run.id()]).run().says("process.user");
    agentrt(["log", run.id()])
        .tty()
        .run()
        .says("--kind rewrite")
        .never_says("process.user");
    for verb in ["report", "log", "tree"] {
        assert_inert(&agentrt([verb, run.id()]).ok());
    }
}

#[test]
fn a_learnt_profile_lets_the_same_work_through() {
    let site = Site::start();
    let script = format!("wget -qO- http://{}/", site.name);
    let refused = Run::busybox().sh(&script);
    refused.fails();
    settle(refused.id());
    let learnt = Profile::new(agentrt(["learn", refused.id()]).ok());
    assert_eq!(
        Run::busybox().profile(&learnt).sh(&script).ok(),
        Site::GREETING
    );
}

#[test]
fn a_member_of_a_shared_network_shows_its_traffic() {
    let owner = Run::busybox().start();
    let joined = Run::busybox().flags(["--network", &format!("container:{}", owner.name)]);
    let member = joined.sh("wget -q http://shared.test/");
    member
        .log()
        .has(json!({"verdict": "deny", "host": "shared.test"}));
    assert_eq!(member.log().matching(json!({"kind": "start"})).len(), 1);
}

#[test]
fn prune_spares_what_runs_and_what_holds_changes() {
    let work = Scratch::new();
    let container = Run::busybox()
        .volume(&work, "/work")
        .workdir("/work")
        .start();
    let id = container.id();
    container.exec("echo text >file").ok();
    agentrt(["prune", id, "--discard-changes"])
        .run()
        .fails()
        .says("in use");
    stop(&container);
    eventually("the session is released", || {
        agentrt(["prune", id]).run().contains("holds changes")
    });
    assert_eq!(listed(id).unwrap()["changes"], true);
    assert_eq!(
        agentrt(["prune", id, "--discard-changes"]).ok(),
        "removed 1 session"
    );
    assert_eq!(listed(id), None);
}

#[test]
fn a_log_that_cannot_be_written_ends_the_container() {
    let (data, work) = (Scratch::new(), Scratch::new());
    let on_disk_of = |size: &str, pause: u32| {
        sh(&format!(
            "unshare --mount sh -c 'mount -t tmpfs -o size={size} tmpfs {0} && agentrt --data-dir {0} \
             --profile strict sandbox -- sh -c \"seq 1000000 1400000 | xargs -n 4000 true; sleep {pause}; echo finished\"'",
            data.str()
        ))
        .dir(&work)
        .run()
    };
    assert_eq!(on_disk_of("64m", 0).ok(), "finished");
    let full = on_disk_of("256k", 60);
    assert_eq!(full.exits(137).stdout, "");
}

#[test]
fn an_ordinary_user_reports_on_and_prunes_a_sandbox() {
    let (data, work) = (Scratch::new(), Scratch::new());
    data.chown(USER);
    work.chown(USER);
    let verb = |args: &[&str]| {
        agentrt(["--data-dir", data.str()])
            .args(args)
            .as_user()
            .dir(&work)
            .run()
    };
    let script = "mkdir shut; touch shut/file; chmod 0 shut; curl -s http://refused.test/";
    verb(&["sandbox", "--", "sh", "-c", script]).says("refused 1 host: refused.test");
    verb(&["log", "last", "--follow"]).says("exited");
    verb(&["report", "last"]).says("shut/file");
    verb(&["prune", "--all"]).says("holds changes");
    verb(&["prune", "--all", "--discard-changes"])
        .exits(0)
        .says("removed 1 session");
    agentrt([
        "--data-dir",
        "/var/lib/agentrt",
        "log",
        Run::busybox().sh("true").id(),
    ])
    .as_user()
    .run()
    .fails()
    .says("another user's");
}
