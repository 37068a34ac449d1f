//! `--debug` tells of each step, in every process, and of no secret.

use agentrt_integration::mock::Site;
use agentrt_integration::{Bundle, Cmd, Output, Scratch, Value, agentrt, eventually, json};

use crate::{TOKEN, binding, last_header, profile};

/// The part of every made-up credential here that must not show.
const MARK: &str = "Lp5Gs0T";

/// A container's whole life, with these global `flags`. It is given a bound secret, a credential
/// in a variable and one in an argument, and its exec is too. Returns what the verbs printed.
fn live(flags: &[&str]) -> String {
    let site = Site::start();
    let profile = profile(&[&site.name], &binding(&site));
    let fetch = format!(
        "wget -qO- --header \"Authorization: Bearer $API_TOKEN\" https://{}/ # {TOKEN}",
        site.name
    );
    let mut bundle = Bundle::new(&format!("exec sleep 3600 # {TOKEN}"));
    bundle.push("/process/env", json!(format!("API_TOKEN={TOKEN}")));
    bundle.push("/process/env", json!(format!("DB_PASSWORD=x{MARK}9")));
    // The machine's own network is the one that leads to the mock.
    let namespaces = bundle.config["linux"]["namespaces"].as_array_mut().unwrap();
    namespaces.retain(|namespace| namespace["type"] != "network");
    bundle.config["hooks"] = json!({
        "createRuntime": [{"path": "/bin/true", "args": ["true", TOKEN], "env": [format!("KEY={TOKEN}")]}],
    });
    bundle.save();

    let create = format!(
        "$RUNTIME {} --profile {} create $ID </dev/null >output 2>&1",
        flags.join(" "),
        profile.name()
    );
    bundle.script(&create).ok();
    let verb = |words: &[&str]| -> Cmd { bundle.verb(&[flags, words].concat()) };
    let outputs: [Output; 4] = [
        verb(&["start"]).run(),
        verb(&["exec", "--env", &format!("OTHER_TOKEN={TOKEN}")])
            .args(["sh", "-c", &fetch])
            .run(),
        verb(&["kill"]).arg("KILL").run(),
        verb(&["delete", "--force"]).run(),
    ];
    assert_eq!(
        last_header(&site, "authorization"),
        format!("Bearer {TOKEN}")
    );
    bundle.leaves_nothing();
    let of_verbs = outputs.iter().map(|output| &*output.exits(0).stderr);
    bundle.directory.read("output") + &of_verbs.collect::<String>()
}

#[test]
fn every_process_writes_its_steps_to_the_log_and_no_secret() {
    let scratch = Scratch::new();
    let log = scratch.join("debug.json");
    let log = log.to_str().unwrap();
    // As Docker calls it, with its own log after the operator's.
    let engines = format!("--log={}/engine.json", scratch.str());
    let printed = live(&["--debug", "--log", log, &engines, "--log-format", "json"]);
    assert!(!printed.contains("debug"), "{printed}");

    let text = scratch.read("debug.json");
    assert!(!text.contains(MARK), "{text}");
    let parts: Vec<_> = text.lines().map(part_that_wrote).collect();
    for part in ["runtime", "stage", "backend", "warden"] {
        assert!(parts.iter().any(|it| it == part), "no {part} in\n{text}");
    }
    // The gate may write to no file, so the warden passes its lines on.
    assert!(text.contains("confined, and serving"), "{text}");
}

/// Checks that `line` has the members that runc's has.
fn part_that_wrote(line: &str) -> String {
    let record: Value = serde_json::from_str(line).expect(line);
    assert_eq!(record["level"], "debug");
    assert!(record["time"].is_string(), "{line}");
    let (part, _) = record["msg"].as_str().unwrap().split_once(':').unwrap();
    part.into()
}

#[test]
fn without_a_log_the_steps_go_to_the_standard_error() {
    let printed = live(&["--debug"]);
    assert!(
        printed.contains("level=debug msg=\"runtime::create: created the container"),
        "{printed}"
    );
    assert!(!printed.contains(MARK), "{printed}");
    assert!(!live(&[]).contains("level=debug"));
}

#[test]
fn a_sandbox_has_them_too() {
    let project = Scratch::new();
    let log = Scratch::new();
    agentrt(["--debug", "--log", &format!("{}/text", log.str())])
        .args(["sandbox", "--", "true"])
        .env("GITHUB_TOKEN", TOKEN)
        .dir(&project)
        .ok();
    eventually("the warden has told of the end", || {
        log.read("text").contains("first process has exited")
    });
    let text = log.read("text");
    assert!(!text.contains(MARK) && !text.contains("died"), "{text}");
}
