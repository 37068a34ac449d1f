//! Each verb of runc's command line.

use agentrt_integration::{Bundle, Cmd, Value, agentrt, json, sh};
use rustix::process::Signal;

use crate::clear_error;

#[test]
fn create_start_kill_delete_pass_through_each_status() {
    let mut bundle = Bundle::new("echo started; exec sleep 3600");
    bundle.config["annotations"] = json!({"example.test/key": "value"});
    bundle.create().ok();
    let state = bundle.verb(&["state"]).run().json();
    assert_eq!(state["id"], bundle.id);
    assert_eq!(state["status"], "created");
    assert_eq!(state["pid"], bundle.pid());
    assert_eq!(state["bundle"], bundle.directory.str());
    assert_eq!(state["annotations"], bundle.config["annotations"]);
    assert!(state["ociVersion"].is_string());
    assert_eq!(bundle.directory.read("output"), "");

    bundle.verb(&["start"]).ok();
    assert_eq!(bundle.status(), "running");
    clear_error(&bundle.verb(&["start"]).run());
    clear_error(&bundle.verb(&["delete"]).run());
    clear_error(&bundle.verb(&["run"]).run()).says("exists");
    assert_eq!(bundle.status(), "running");

    bundle.verb(&["kill"]).arg("KILL").ok();
    bundle.await_stop();
    bundle
        .verb(&["kill"])
        .arg("9")
        .run()
        .fails()
        .says("container not running");
    clear_error(&bundle.exec("true"));
    bundle.verb(&["delete"]).ok();
    bundle.leaves_nothing();
    bundle
        .verb(&["delete"])
        .run()
        .fails()
        .says("does not exist");
    bundle.verb(&["delete", "--force"]).ok();
}

#[test]
fn a_created_container_can_be_killed_or_deleted_unstarted() {
    let bundle = Bundle::new("echo started");
    bundle.create().ok();
    bundle.verb(&["kill"]).arg("KILL").ok();
    bundle.await_stop();
    bundle.verb(&["delete"]).ok();
    bundle.create().ok();
    bundle.verb(&["delete"]).ok();
    bundle.leaves_nothing();
    assert_eq!(bundle.directory.read("output"), "");
}

#[test]
fn run_carries_streams_signals_and_the_status() {
    let bundle = Bundle::new("read -r word; trap 'exit 6' USR1; echo got-$word; sleep 3600 & wait");
    let mut run = bundle.verb(&["run"]).stdin("it\n").spawn();
    run.wait_for("got-it");
    run.signal(Signal::USR1);
    run.finish().exits(6);
    bundle.leaves_nothing();
}

#[test]
fn run_and_exec_make_a_terminal_in_the_foreground() {
    let mut bundle = Bundle::new("tty; stty size");
    bundle.config["process"]["terminal"] = json!(true);
    // It holds the runtime up, so that the process asks before anyone attends it.
    bundle.config["hooks"]["poststart"] = json!([{"path": "/bin/sleep", "args": ["sleep", "1"]}]);
    bundle.save();
    bundle
        .verb(&["run"])
        .tty()
        .run()
        .exits(0)
        .says("/dev/pts/0")
        .says("24 80");
    let running = Bundle::running();
    running
        .verb(&["exec", "--tty"])
        .args(["sh", "-c", "tty; stty size"])
        .tty()
        .run()
        .exits(0)
        .says("/dev/pts/")
        .says("24 80");
}

#[test]
fn run_detaches() {
    let bundle = Bundle::new("exec sleep 3600");
    bundle
        .script("cd /; $RUNTIME run --detach --bundle $OLDPWD $ID </dev/null >/dev/null 2>&1")
        .ok();
    assert_eq!(bundle.status(), "running");
}

#[test]
fn exec_takes_flags_or_a_process_file() {
    let bundle = Bundle::running();
    let flags = [
        "exec",
        "--user",
        "1234:5678",
        "--cwd",
        "/etc",
        "--env",
        "A=b",
    ];
    let script = "echo $(id -u):$(id -g) $PWD $A; exit 5";
    bundle
        .verb(&flags)
        .args(["sh", "-c", script])
        .run()
        .exits(5)
        .says("1234:5678 /etc b");

    let process = json!({"user": {"uid": 0, "gid": 0}, "args": ["/bin/sleep", "777"], "cwd": "/"});
    bundle.directory.write("process.json", process.to_string());
    let detach = "$RUNTIME exec --process process.json --detach --pid-file exec-pid $ID </dev/null >/dev/null 2>&1";
    bundle.script(detach).ok();
    let exec: u32 = bundle.directory.read("exec-pid").parse().unwrap();
    sh(&format!("cat /proc/{exec}/status"))
        .run()
        .says("Uid:\t65532")
        .says("Name:\tsleep");

    let listed = bundle.verb(&["ps", "--format", "json"]).run();
    let mut pids: Vec<u32> = serde_json::from_value(listed.json()).unwrap();
    pids.sort_by_key(|&pid| pid != bundle.pid());
    assert_eq!(
        (pids, listed.stderr.as_str()),
        (vec![bundle.pid(), exec], "")
    );
    bundle.verb(&["ps"]).run().exits(0).says("sleep 777");

    bundle.verb(&["kill", "--all"]).arg("TERM").ok();
    agentrt_integration::eventually("the exec has ended", || {
        !bundle.verb(&["ps"]).ok().contains("777")
    });
}

#[test]
fn pause_and_resume() {
    let bundle = Bundle::running();
    clear_error(&bundle.verb(&["resume"]).run());
    bundle.verb(&["pause"]).ok();
    assert_eq!(bundle.status(), "paused");
    clear_error(&bundle.exec("true")).says("paused");
    bundle.verb(&["resume"]).ok();
    assert_eq!(bundle.status(), "running");
    bundle.exec("true").ok();
}

#[test]
fn update_shows_in_events() {
    let bundle = Bundle::running();
    bundle.verb(&["update", "--pids-limit", "77"]).ok();
    for spelling in [
        &["update", "--resources", "-"][..],
        &["update", "--resources=-"],
    ] {
        bundle
            .verb(spelling)
            .stdin(r#"{"memory": {"limit": 67108864}}"#)
            .ok();
    }
    let event = bundle.verb(&["events", "--stats"]).run().json();
    assert_eq!(
        (&event["type"], &event["id"]),
        (&json!("stats"), &json!(bundle.id))
    );
    assert_eq!(event["data"]["pids"], json!({"current": 1, "limit": 77}));
    assert_eq!(event["data"]["memory"]["usage"]["limit"], 67_108_864);
}

#[test]
fn events_end_with_the_container() {
    let bundle = Bundle::running();
    let mut events = bundle
        .verb(&["events", "--interval", "1s"])
        .limit(30)
        .spawn();
    events.wait_for(r#""stats""#);
    bundle.verb(&["kill"]).arg("KILL").ok();
    events.finish().exits(0);
}

#[test]
fn list_passes_over_runcs_containers() {
    let bundle = Bundle::running();
    let foreign = Bundle::new("exec sleep 3600").control();
    foreign.start();
    Cmd::new("cp")
        .arg("-r")
        .arg(foreign.root().join(&foreign.id))
        .arg(bundle.root())
        .ok();
    assert_eq!(bundle.runtime(&["list", "--quiet"]).ok(), bundle.id);
    bundle
        .runtime(&["list"])
        .run()
        .exits(0)
        .says("running")
        .never_says(&foreign.id);
    let listed = bundle.runtime(&["list", "--format", "json"]).run().json();
    assert_eq!(listed[0]["pid"], bundle.pid());
}

#[test]
fn spec_writes_a_config_that_runs_and_overwrites_none() {
    let bundle = Bundle::new("true");
    let before = bundle.directory.read("config.json");
    clear_error(&bundle.runtime(&["spec"]).run());
    assert_eq!(bundle.directory.read("config.json"), before);
    bundle.script("rm config.json; $RUNTIME spec").ok();
    let mut shell = bundle.verb(&["run"]).tty().spawn();
    shell.wait_for("/ ");
    shell.send("exit $((6 * 7))\r");
    shell.finish().exits(42);
}

#[test]
fn features_and_version_need_no_privileges() {
    let features = agentrt(["features"]).as_user().run();
    assert!(
        features.json()["mountOptions"]
            .as_array()
            .unwrap()
            .contains(&json!("rro"))
    );
    assert_eq!(features.stderr, "");
    let version = agentrt(["--version"]).as_user().ok();
    assert!(
        version.starts_with("agentrt version ") && version.contains("\ncommit: "),
        "{version}"
    );
}

#[test]
fn checkpoint_and_restore_are_refused() {
    let bundle = Bundle::running();
    for verb in ["checkpoint", "restore"] {
        clear_error(&bundle.verb(&[verb]).run()).says(verb);
    }
    // Podman takes success here for support.
    agentrt(["checkpoint", "--help"]).run().fails();
    assert_eq!(bundle.status(), "running");
}

#[test]
fn a_fatal_error_is_one_line_of_the_engines_log() {
    let bundle = Bundle::new("true");
    let output = bundle
        .verb(&["--log", "log.json", "--log-format", "json", "start"])
        .run();
    let line: Value = serde_json::from_str(&bundle.directory.read("log.json")).unwrap();
    assert!(
        line["level"] == "error" && line["time"].is_string(),
        "{line}"
    );
    output
        .fails()
        .says(line["msg"].as_str().unwrap())
        .says("does not exist");
}

#[test]
fn explain_gives_reasons_and_starts_nothing() {
    let bundle = Bundle::new("true");
    let explained = bundle.runtime(&["explain", ".", "--json"]).run().json();
    assert_eq!(explained["spec"]["process"]["user"]["uid"], 65532);
    let changes = explained["changes"].as_array().unwrap();
    assert!(!changes.is_empty());
    let text = bundle.runtime(&["explain", "."]).run();
    for change in changes {
        assert_ne!(change.get("from").unwrap(), change.get("to").unwrap());
        text.says(change["path"].as_str().unwrap())
            .says(change["reason"].as_str().unwrap());
    }
    bundle.leaves_nothing();
}

#[test]
fn flags_are_read_at_create_and_kept() {
    let bundle = Bundle::new("exec sleep 3600");
    bundle.script("$RUNTIME --timeout 1s --allow example.test --data-dir data create $ID </dev/null >output 2>&1").ok();
    bundle.verb(&["start"]).ok();
    bundle.await_stop();
    let log = agentrt_integration::Log::printed_by(bundle.runtime(&[
        "--data-dir",
        "data",
        "log",
        "last",
        "--json",
    ]));
    log.has(json!({"kind": "start", "allow": ["example.test"]}));
    log.has(json!({"kind": "limit", "reason": "timeout"}));
}

#[test]
fn an_engines_hooks_run_in_order_with_the_state() {
    let mut bundle = Bundle::new("true");
    let kinds = ["prestart", "createRuntime", "poststart", "poststop"];
    for kind in kinds {
        let script = format!(
            "/usr/bin/jq -r '\"{kind} \\(.id)\"' >>{}/hooks",
            bundle.directory.str()
        );
        bundle.config["hooks"][kind] = json!([{"path": "/bin/sh", "args": ["sh", "-c", script]}]);
    }
    bundle.run().ok();
    assert_eq!(
        bundle.directory.read("hooks"),
        kinds.map(|kind| format!("{kind} {}\n", bundle.id)).concat()
    );

    bundle.config["hooks"] = json!({"prestart": [{"path": "/bin/false"}]});
    clear_error(&bundle.run()).says("hook");
    bundle.leaves_nothing();
}

/// The process can exit before the warden has looked at it.
#[test]
fn an_exec_of_a_missing_command_always_says_so() {
    let bundle = Bundle::running();
    for _ in 0..100 {
        let output = bundle.verb(&["exec"]).arg("nonesuch").run();
        output.fails().says("executable file not found");
    }
}
