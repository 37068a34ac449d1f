//! The readers, on logs written here in the documented format, for cases that are hard to cause.

use agentrt_integration::{Cmd, Scratch, agentrt, sh};
use serde_json::{Value, json};

use crate::{HOSTILE, assert_inert};

/// A data directory.
struct Store(Scratch);

impl Store {
    /// With one session, `s`, that has these records.
    fn with(records: impl IntoIterator<Item = Value>) -> Self {
        let lines = records.into_iter().zip(1..).map(|(mut record, seq)| {
            record["v"] = 1.into();
            record["seq"] = seq.into();
            record["time"] = "2026-01-02T03:04:05Z".into();
            format!("{record}\n")
        });
        let store = Self(Scratch::new());
        store
            .0
            .write("sessions/s/log.jsonl", lines.collect::<String>());
        store
    }

    fn verb(&self, words: &str) -> Cmd {
        agentrt(["--data-dir", self.0.str()]).args(words.split(' '))
    }
}

fn start() -> Value {
    json!({"kind": "start", "argv": ["sh"], "profile": "p", "engine": "e", "user": "1:1", "allow": []})
}

fn exec(id: u64, parent: Option<u64>, name: &str) -> Value {
    json!({"kind": "exec", "argv": [name], "path": name, "cwd": "/", "pid": id, "id": id, "parent": parent, "origin": 0})
}

fn connect(host: &str, port: u16, refusal: Option<&str>) -> Value {
    let verdict = refusal.map_or("allow", |_| "deny");
    json!({"kind": "connect", "verdict": verdict, "host": host, "port": port, "reason": refusal})
}

fn http(method: &str, path: &str, refusal: Option<&str>) -> Value {
    let verdict = refusal.map_or("allow", |_| "deny");
    json!({"kind": "http", "verdict": verdict, "method": method, "host": "api.test", "port": 443, "path": path, "bytes_sent": 0, "bytes_received": 0, "reason": refusal})
}

#[test]
fn the_tree_puts_each_command_under_its_parent_in_each_start() {
    let denied = json!({"kind": "syscall", "verdict": "deny", "name": "mount", "pid": 2, "command": 2, "count": 2});
    let mut disguised = exec(4, Some(2), "ls");
    disguised["path"] = "/tmp/payload".into();
    let store = Store::with([
        start(),
        exec(1, None, "sh"),
        exec(2, Some(1), "make"),
        exec(3, Some(1), "tee"),
        disguised,
        denied.clone(),
        denied,
        start(),
        exec(1, None, "again"),
        exec(3, Some(2), "orphan"),
    ]);
    let expected = "\
start  (2026-01-02T03:04:05Z)
└─ sh  (pid 1, in /)
   ├─ make  (pid 2, in /)
   │  ├─ ls  (pid 4, in /, file /tmp/payload)
   │  └─ denied: mount ×4
   └─ tee  (pid 3, in /)
start  (2026-01-02T03:04:05Z)
├─ again  (pid 1, in /)
└─ [parent not recorded] orphan  (pid 3, in /)";
    assert_eq!(store.verb("tree s").ok(), expected);
}

#[test]
fn readers_need_no_memory_for_a_long_log_or_a_deep_tree() {
    // Forty megabytes of records, and sixteen for a reader's data.
    let name = "x".repeat(1000);
    let store = Store::with((1..=20_000).map(|id| exec(id, Some(id - 1), &name)));
    let limited = |verb: &str| {
        let (data, out) = (store.0.str(), store.0.join("out"));
        sh(&format!(
            "ulimit -d 16000; agentrt --data-dir {data} {verb} s >{0} && tail -n 1 {0}",
            out.display()
        ))
        .ok()
    };
    assert!(limited("log").contains("×20000"));
    assert!(limited("tree").contains("[depth 19999]"));
    assert_eq!(limited("learn"), "]");
    assert_eq!(
        sh(&format!(
            "agentrt --data-dir {} log s --json | head -c 1",
            store.0.str()
        ))
        .run()
        .stderr,
        ""
    );
}

#[test]
fn filters_narrow_the_log_and_repeats_are_grouped() {
    let refused = connect("b.a.test", 22, Some("not on the allowlist"));
    let dropped = json!({"kind": "dropped", "of": "dns", "records": 7, "reason": "rate"});
    let store = Store::with([
        start(),
        connect("a.test", 443, None),
        refused.clone(),
        refused,
        dropped,
    ]);
    let lines = |filter: &str| {
        store
            .verb(&format!("log s --json {filter}"))
            .ok()
            .lines()
            .count()
    };
    let counts = [
        "--denied",
        "--kind start,dropped",
        "--host A.test",
        "--host *.test",
        "--host *.test:22",
        "--since 1s",
    ]
    .map(lines);
    assert_eq!(counts, [2, 2, 1, 3, 2, 0]);

    let denied = store.verb("log s --denied").run();
    assert_eq!(
        denied.ok(),
        "2026-01-02T03:04:05.000Z connect deny  b.a.test:22 (not on the allowlist) ×2"
    );
    denied.says("left out 7 records");
    store.verb("log s").tty().run().says("\x1b[31mconnect deny");
    store
        .verb("log s")
        .tty()
        .env("NO_COLOR", "1")
        .run()
        .never_says("\x1b");
    store
        .verb("log s --kind conect")
        .run()
        .fails()
        .says("connect");
    store
        .verb("log nothing")
        .run()
        .fails()
        .says("agentrt sessions");
}

#[test]
fn every_field_of_every_kind_stays_text() {
    let text = HOSTILE;
    let fields = json!({
        "argv": [text], "profile": text, "engine": text, "user": text, "allow": [text], "notes": [text],
        "path": text, "from": text, "to": {text: text}, "reason": text, "verdict": "deny", "host": text,
        "record": text, "port": 1, "method": text, "bytes_sent": 0, "bytes_received": 0, "env": text,
        "rule": text, "cwd": text, "pid": 1, "id": 1, "origin": 0, "name": text, "detail": text,
        "of": text, "records": 1,
    });
    let kinds = "start rewrite dns connect http secret policy exec syscall limit dropped exit";
    let store = Store::with(kinds.split(' ').map(|kind| {
        let mut record = fields.clone();
        record["kind"] = kind.into();
        record
    }));
    let meta = json!({"v": 1, "started": "2026-01-02T03:04:05Z", "id": "s", "name": text, "engine": text, "argv": [text], "profile": text, "control": "/"});
    store.0.write("sessions/s/meta.json", meta.to_string());

    assert_eq!(store.verb("log s").ok().lines().count(), 12);
    for verb in [
        "log s",
        "log s --json",
        "tree s",
        "learn s",
        "sessions",
        "sessions --json",
        "report s",
    ] {
        assert_inert(&store.verb(verb).ok());
    }
    store.verb("report s").run().never_says("<script");
}

#[test]
fn learn_proposes_only_what_a_rule_would_cure_and_nothing_wider() {
    let (unlisted, unruled) = (
        Some("not on the allowlist"),
        Some("no rule allows this request"),
    );
    let lookup = |host| json!({"kind": "dns", "verdict": "deny", "host": host, "record": "A", "reason": unlisted});
    let pages = (0..20).map(|page| http("GET", &format!("/repos/o/r/issues/{page}?state"), None));
    let store = Store::with(pages.chain([
        connect("used.test", 443, None),
        lookup("db"),
        connect("db", 5432, unlisted),
        lookup("github.com"),
        connect("listed.test", 443, Some("on the deny list")),
        connect("127.0.0.1", 80, unlisted),
        connect("zero.test", 0, unlisted),
        connect("*.test", 443, unlisted),
        connect("x.test\",\n\"injected.test", 443, unlisted),
        http("POST", "/pulls", unruled),
        http("GET", "/a\"b'c", unruled),
        http("DELETE", "/**", unruled),
        http("*", "/any", unruled),
    ]));
    let draft = store.verb("learn s").ok();
    assert!(
        draft.contains("\"db:5432\", # REFUSED 1 connection") && draft.contains("in @github"),
        "{draft}"
    );

    store.0.write("profiles/learnt.toml", &draft);
    store.0.write("presets/learnt.toml", &draft);
    let profile = |args: &[&str]| {
        agentrt(["--config-dir", store.0.str(), "profile"])
            .args(args)
            .ok()
    };
    profile(&["check", "learnt", "@learnt"]);
    let read =
        "import sys, tomllib, json; print(json.dumps(tomllib.load(sys.stdin.buffer)['network']))";
    let network = Cmd::new("python3")
        .args(["-c", read])
        .stdin(profile(&["show", "learnt"]))
        .run()
        .json();
    assert_eq!(
        network["allow"],
        json!(["api.test", "db:5432", "used.test", "github.com"])
    );
    assert_eq!(
        network["http"],
        json!([{"host": "api.test", "allow": ["GET /a\"b'c", "GET /repos/o/r/**", "POST /pulls"]}])
    );
}

#[test]
fn the_table_of_sessions_is_short_and_names_a_newer_format() {
    let store = Store(Scratch::new());
    for index in 0..60 {
        store.0.write(format!("sessions/s{index}/meta.json"), "");
    }
    store.verb("sessions").run().says("--all lists 10 more");
    store.0.write("sessions/newer/meta.json", r#"{"v":2}"#);
    let listed = store.verb("sessions --json").run();
    assert_eq!(listed.says("upgrade agentrt").ok().lines().count(), 60);
    assert_eq!(store.verb("prune").ok(), "removed 0 sessions");
    assert_eq!(store.verb("prune --all").ok(), "removed 60 sessions");
}

#[test]
fn a_flood_of_denials_does_not_swell_the_report() {
    let size = |denials: usize| {
        let denied = |name| json!({"kind": "syscall", "verdict": "deny", "name": name, "pid": 1, "command": 1});
        let flood = ["mount", "bpf"]
            .into_iter()
            .cycle()
            .take(denials)
            .map(denied);
        let store = Store::with([start(), exec(1, None, "sh")].into_iter().chain(flood));
        store.verb("report s").ok().len()
    };
    let [few, many, more] = [1000, 21_000, 42_000].map(size);
    assert!(few < many && more < many + 100, "{few} {many} {more}");
}

#[test]
fn a_report_counts_the_denials_that_it_leaves_out_and_still_shows_a_restart() {
    let denied =
        |name| json!({"kind": "syscall", "verdict": "deny", "name": name, "pid": 1, "command": 1});
    let flood = ["mount", "bpf"]
        .into_iter()
        .cycle()
        .take(20_100)
        .map(denied);
    let again = [
        json!({"kind": "exit", "status": 7}),
        start(),
        exec(1, None, "again"),
    ];
    let store = Store::with(
        [start(), exec(1, None, "sh")]
            .into_iter()
            .chain(flood)
            .chain(again),
    );
    let page = store.verb("report s").ok();
    let (tree, after) = page
        .split_once("<pre")
        .unwrap()
        .1
        .split_once("</pre>")
        .unwrap();
    assert_eq!(tree.matches(">start<").count(), 2);
    assert_eq!(tree.matches("denied: ").count(), 20_000);
    assert!(
        after.lines().next().unwrap().contains("And 100 more"),
        "{after}"
    );
}

#[test]
fn the_log_of_a_start_that_failed_says_so() {
    let log = |records: Vec<Value>| Store::with(records).verb("log s").run();
    log(Vec::new()).exits(0).says("never started");
    log(vec![start()]).exits(0).never_says("never started");
}
