//! The process, its terminal, the log and hooks.

use agentrt_integration::{Bundle, Cmd, json};

use crate::{WAIT, both};

#[test]
fn a_process_needs_no_user() {
    for mut bundle in both("echo ran") {
        bundle.config["process"]
            .as_object_mut()
            .unwrap()
            .remove("user");
        assert_eq!(bundle.run().ok(), "ran");
    }
    let bundle = Bundle::running();
    bundle.directory.write(
        "process.json",
        r#"{"args": ["id", "-u"], "cwd": "/", "env": ["PATH=/bin"]}"#,
    );
    assert_eq!(
        bundle.verb(&["exec", "--process", "process.json"]).ok(),
        "65532"
    );
}

#[test]
fn a_relative_log_is_where_the_caller_is() {
    for mut bundle in both("") {
        bundle.config["process"]["args"] = json!(["nonesuch"]);
        bundle.save();
        bundle
            .script("$RUNTIME --log relative.log create $ID </dev/null >output 2>&1")
            .run()
            .fails();
        assert!(bundle.directory.read("relative.log").contains("nonesuch"));
    }
}

#[test]
fn a_terminals_output_has_plain_newlines_in_a_file() {
    let bundle = Bundle::running();
    bundle
        .script("$RUNTIME exec --tty $ID printf 'a\\nb\\n' >output")
        .ok();
    assert_eq!(bundle.directory.read("output"), "a\nb\n");

    let mut bundle = Bundle::new("echo a; echo b");
    bundle.config["process"]["terminal"] = json!(true);
    bundle.save();
    bundle.script("$RUNTIME run $ID >output").tty().ok();
    assert_eq!(bundle.directory.read("output"), "a\nb\n");
    // Another terminal needs its carriage returns.
    bundle.directory.write("show", "$RUNTIME run $ID");
    let record = "import pty; pty.spawn(['sh', 'show'])";
    bundle
        .script(&format!("python3 -c \"{record}\" >output"))
        .ok();
    assert!(bundle.directory.read("output").ends_with("a\r\nb\r\n"));
}

#[test]
fn a_terminal_has_the_group_of_its_mount() {
    for mut bundle in both("stat -c %u:%g $(tty)") {
        bundle.config["process"]["terminal"] = json!(true);
        bundle.save();
        bundle.verb(&["run"]).tty().run().says("1000:5");
    }
}

#[test]
fn a_hook_runs_in_the_bundle_and_its_errors_reach_the_log() {
    for mut bundle in both("true") {
        let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", "pwd >where; echo the disk is $((6 * 7)) >&2; exit 1"]});
        bundle.config["hooks"] = json!({"createRuntime": [hook]});
        bundle.save();
        bundle
            .script("$RUNTIME --log $PWD/log run $ID")
            .run()
            .fails();
        assert_eq!(
            bundle.directory.read("where").trim(),
            bundle.directory.str()
        );
        assert!(bundle.directory.read("log").contains("the disk is 42"));
    }
}

#[test]
fn no_hooks_errors_are_lost() {
    for (stage, status) in [
        ("prestart", 1),
        ("createContainer", 1),
        ("poststart", 1),
        ("poststop", 0),
    ] {
        let mut bundle = Bundle::new("true");
        let hook =
            json!({"path": "/bin/sh", "args": ["sh", "-c", "echo it is $((6 * 7)) >&2; exit 1"]});
        bundle.config["hooks"] = json!({stage: [hook]});
        bundle.run().exits(status).says("it is 42");
    }
}

const CPUS: &str = "sed -n 's/Cpus_allowed_list:\t//p' /proc/self/status";

#[test]
fn the_callers_affinity_stays_out() {
    let all = Cmd::new("sh").args(["-c", CPUS]).ok();
    assert_ne!(all, "0", "this test needs two processors");
    let bundle = Bundle::new(CPUS);
    assert_eq!(bundle.script("taskset -c 0 $RUNTIME run $ID").ok(), all);
    let bundle = Bundle::running();
    assert_eq!(
        bundle
            .script(&format!("taskset -c 0 $RUNTIME exec $ID {CPUS}"))
            .ok(),
        all
    );
}

#[test]
fn an_exec_has_the_affinity_that_is_asked_for() {
    for mut bundle in both(WAIT) {
        bundle.config["process"]["execCPUAffinity"] = json!({"initial": "0", "final": "1"});
        bundle.start();
        assert_eq!(bundle.exec(CPUS).ok(), "1");
        let mut process = bundle.config["process"].clone();
        process["args"] = json!(["sh", "-c", CPUS]);
        process["execCPUAffinity"] = json!({"final": "0"});
        bundle.directory.write("process.json", process.to_string());
        assert_eq!(
            bundle.verb(&["exec", "--process", "process.json"]).ok(),
            "0"
        );
    }
}

#[test]
fn an_exec_keeps_the_personality_and_the_memory_policy() {
    let mut bundle = Bundle::new(WAIT);
    bundle.config["linux"]["personality"] = json!({"domain": "LINUX32"});
    bundle.config["linux"]["memoryPolicy"] = json!({"mode": "MPOL_INTERLEAVE", "nodes": "0"});
    bundle.start();
    let script = "uname -m; head -n 1 /proc/self/numa_maps | cut -d ' ' -f 2";
    assert_eq!(bundle.exec(script).ok(), "i686\ninterleave:0");
    assert_eq!(Bundle::running().exec(script).ok(), "x86_64\ndefault");
}

#[test]
fn a_pidfd_socket_gets_the_process() {
    const RECEIVE: &str = "import socket, subprocess, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen()
subprocess.run(sys.argv[2], shell=True, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
name, [pidfd], *_ = socket.recv_fds(server.accept()[0], 99, 1)
print(name.decode(), f'Pid:\\t{open(\"pid\").read()}\\n' in open(f'/proc/self/fdinfo/{pidfd}').read())";
    for bundle in both(WAIT) {
        bundle.save();
        bundle.directory.write("receive.py", RECEIVE);
        let received = |socket: &str, verb: &str, rest: &str| {
            let call = format!("$RUNTIME {verb} --pidfd-socket {socket} --pid-file pid $ID {rest}");
            bundle
                .script(&format!("python3 receive.py {socket} '{call}'"))
                .ok()
        };
        assert_eq!(received("first", "run --detach", ""), "standard True");
        assert_eq!(
            received("second", "exec --detach", "sleep 600"),
            "setns True"
        );
    }
}
