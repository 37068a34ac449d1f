//! Damaged and odd files give a clear error: never a panic, and never an unguarded container.

use std::fs;

use agentrt_integration::{Bundle, Output, Value, agentrt, eventually, json};

use crate::clear_error;

const GUARDS: &str = "grep -E 'CapBnd|Seccomp:' /proc/self/status; probe open-write /proc/self/comm; ip -o link | grep -c ,UP";

#[track_caller]
fn guarded_or_refused(output: &Output, case: &str) {
    eprintln!("{case}");
    if output.status == 0 {
        assert_eq!(
            output.stdout,
            "CapBnd:\t0000000000000000\nSeccomp:\t2\nEACCES\n1\n"
        );
    } else {
        clear_error(output).never_says("CapBnd");
    }
}

/// The JSON pointer of every value in `value`. Of an array, the first element stands for all.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, child)| (format!("{at}/{key}"), child))
            .collect(),
        Value::Array(elements) => elements
            .first()
            .map(|child| (format!("{at}/0"), child))
            .into_iter()
            .collect(),
        _ => Vec::new(),
    };
    let below = children
        .iter()
        .flat_map(|(pointer, child)| pointers(child, pointer));
    below.chain([at.to_owned()]).collect()
}

#[test]
fn a_damaged_config_is_named() {
    let bundle = Bundle::new("echo started");
    let whole = bundle.directory.read("config.json").into_bytes();
    let truncations = (0..whole.len())
        .step_by(199)
        .map(|length| whole[..length].to_vec());
    let others = [&b"\xff\xfe{}"[..], b"null", b"[]", &[b'['; 100_000]].map(<[u8]>::to_vec);
    for damaged in truncations.chain(others) {
        bundle.directory.write("config.json", damaged);
        clear_error(&bundle.verb(&["run"]).run()).says("config.json");
    }
    for stand_in in ["true", "mkfifo config.json", "mkdir config.json"] {
        bundle
            .script(&format!("rm -f config.json; {stand_in}"))
            .ok();
        clear_error(&bundle.verb(&["run"]).run()).says("config.json");
    }
    bundle.leaves_nothing();
}

#[test]
fn any_value_of_a_config_may_be_missing_or_empty() {
    let mut bundle = Bundle::new(GUARDS);
    let whole = bundle.config.clone();
    // Without its PATH, the report would be another.
    let varied = pointers(&whole, "")
        .into_iter()
        .filter(|pointer| !pointer.starts_with("/process/env"));
    for pointer in varied {
        let empty = match whole.pointer(&pointer).unwrap() {
            Value::String(_) => json!(""),
            Value::Array(_) => json!([]),
            Value::Object(_) => json!({}),
            Value::Number(_) => json!(-1),
            _ => json!("neither"),
        };
        for odd in [Value::Null, empty] {
            bundle.config = whole.clone();
            *bundle.config.pointer_mut(&pointer).unwrap() = odd.clone();
            guarded_or_refused(&bundle.run(), &format!("{pointer} = {odd}"));
        }
    }
    bundle.leaves_nothing();
}

#[test]
fn odd_processes_are_refused_in_run_and_exec() {
    let running = Bundle::running();
    for (key, odd) in [
        ("args", json!([])),
        ("args", json!(["sh", "-c", "nul\0byte"])),
        ("env", json!(["PATH=/bin", "no equals sign"])),
        ("env", json!(["PATH=/bin", "=value"])),
        ("env", json!(["PATH=/bin", "A=nul\0byte"])),
        ("cwd", json!("relative")),
        ("cwd", json!("/etc/group")),
        (
            "rlimits",
            json!([{"type": "RLIMIT_NOFILE", "soft": 9, "hard": 2}]),
        ),
        (
            "rlimits",
            json!([{"type": "RLIMIT_NONESUCH", "soft": 1, "hard": 1}]),
        ),
        ("user", json!({"uid": 1000, "gid": u32::MAX})),
    ] {
        let mut bundle = Bundle::new(GUARDS);
        bundle.config["process"][key] = odd.clone();
        guarded_or_refused(&bundle.run(), &format!("run: {key} = {odd}"));
        bundle.leaves_nothing();
        running
            .directory
            .write("process.json", bundle.config["process"].to_string());
        guarded_or_refused(
            &running.verb(&["exec", "--process", "process.json"]).run(),
            "the same in exec",
        );
    }
    running.directory.write("process.json", "{\"args\": [");
    clear_error(&running.verb(&["exec", "--process", "process.json"]).run()).says("process.json");
    running.exec("true").ok();
}

#[test]
fn a_tiny_descriptor_limit_is_the_workloads_problem() {
    let mut bundle = Bundle::new("ulimit -n");
    bundle.config["process"]["rlimits"] = json!([{"type": "RLIMIT_NOFILE", "soft": 3, "hard": 3}]);
    assert_eq!(bundle.run().ok(), "3");
}

#[test]
fn an_id_cannot_name_another_directory() {
    let bundle = Bundle::new("true");
    for id in ["", ".", "..", "../rootfs", "a/b", &"long".repeat(300)] {
        for verb in [&["run"][..], &["state"], &["delete"]] {
            clear_error(&bundle.runtime(verb).arg(id).run());
        }
        bundle
            .runtime(&["delete", "--force", id])
            .run()
            .never_says("panicked");
    }
    bundle.run().ok();
}

#[test]
fn a_damaged_state_is_an_error_and_force_still_cleans_up() {
    let damages: [fn(&str) -> String; 4] = [
        |_| String::new(),
        |whole| whole[..whole.len() / 2].into(),
        |_| "{}".into(),
        |whole| whole.replacen(r#""agentrt":1"#, r#""agentrt":999"#, 1),
    ];
    for damage in damages {
        let bundle = Bundle::running();
        let path = bundle.root().join(&bundle.id).join("state.json");
        fs::write(&path, damage(&fs::read_to_string(&path).unwrap())).unwrap();
        for verb in ["state", "start", "kill", "pause", "ps"] {
            clear_error(&bundle.verb(&[verb]).run()).says("state");
        }
        clear_error(&bundle.exec("echo started")).never_says("started");
        bundle.runtime(&["list"]).ok();
        bundle.verb(&["delete", "--force"]).ok();
        bundle.leaves_nothing();
        eventually("its process is gone", || {
            !fs::exists(format!("/proc/{}/exe", bundle.pid())).unwrap()
        });
    }
}

#[test]
fn a_closed_output_is_no_panic() {
    let bundle = Bundle::running();
    for verb in [
        "state $ID",
        "ps $ID",
        "list",
        "features",
        "explain .",
        "events --stats $ID",
    ] {
        let closed = format!("mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; rm pipe; $RUNTIME {verb} >&4");
        bundle.script(&closed).run().never_says("panicked");
        clear_error(&bundle.script(&format!("$RUNTIME {verb} >/dev/full")).run());
    }
    clear_error(&agentrt(["nonesuch"]).run());
}
