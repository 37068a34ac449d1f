//! The log: what is written, what is left out, and what the check finds.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use agentrt_protocol::{Event, Verdict};
use agentrt_session::{Error, Fault, Log, Meta, Record, Session, Store, json_line, text};
use serde_json::{Value, json};
use tempfile::TempDir;

const ROOMY: u64 = 512 << 20;

fn session() -> (TempDir, Session) {
    let dir = TempDir::new().unwrap();
    let meta = Meta {
        id: "abc".into(),
        ..Meta::default()
    };
    let session = Store::new(dir.path()).begin(meta).unwrap();
    (dir, session)
}

fn event(json: Value) -> Event {
    serde_json::from_value(json).unwrap()
}

fn start() -> Event {
    event(
        json!({"kind": "start", "argv": ["sh"], "profile": "p", "engine": "e", "user": "1:1", "allow": []}),
    )
}

fn exit() -> Event {
    Event::Exit {
        status: Some(3),
        reason: None,
    }
}

fn exec(id: u64, argv: &[&str]) -> Event {
    event(
        json!({"kind": "exec", "argv": argv, "path": "/bin/x", "cwd": "/", "pid": 2, "id": id, "origin": 0}),
    )
}

fn connect(verdict: Verdict, host: &str) -> Event {
    Event::Connect {
        verdict,
        host: host.into(),
        port: 443,
        address: None,
        reason: None,
    }
}

fn write(session: &Session, max_bytes: u64, events: impl IntoIterator<Item = Event>) {
    let mut log = Log::open(session, max_bytes).unwrap();
    events
        .into_iter()
        .for_each(|event| log.append(&event, 1).unwrap());
    log.finish().unwrap();
}

fn records(session: &Session) -> Vec<Record> {
    session
        .records()
        .map(|entry| entry.unwrap().record)
        .collect()
}

fn kinds(session: &Session) -> Vec<&'static str> {
    records(session)
        .iter()
        .map(|record| record.event.kind())
        .collect()
}

fn faults(session: &Session) -> Vec<Fault> {
    session.check(None).unwrap().faults
}

fn edit_lines(session: &Session, edit: impl FnOnce(&mut Vec<String>)) {
    let text = fs::read_to_string(session.log_path()).unwrap();
    let mut lines = text.split_inclusive('\n').map(String::from).collect();
    edit(&mut lines);
    fs::write(session.log_path(), lines.concat()).unwrap();
}

#[test]
fn a_record_is_flat_json_and_due_within_50_ms() {
    let (_dir, session) = session();
    let mut log = Log::open(&session, ROOMY).unwrap();
    assert_eq!(log.flush_due(), None);
    log.append(&connect(Verdict::Deny, "a.test"), 1).unwrap();
    let wait = log
        .flush_due()
        .unwrap()
        .saturating_duration_since(Instant::now());
    assert!(wait < Duration::from_millis(50));
    std::thread::sleep(wait);
    log.flush().unwrap();

    let mut line: Value = serde_json::from_slice(&fs::read(session.log_path()).unwrap()).unwrap();
    assert!(line["time"].take().as_str().unwrap().ends_with('Z'));
    assert_eq!(
        line,
        json!({"v": 1, "seq": 1, "time": null, "kind": "connect", "verdict": "deny", "host": "a.test", "port": 443, "hash": log.head()})
    );
    let hooked: Value = serde_json::from_str(&json_line(&exit(), "abc")).unwrap();
    assert_eq!(
        (&hooked["session"], &hooked["status"]),
        (&json!("abc"), &json!(3))
    );
}

#[test]
fn repeats_are_counted_and_stand_before_the_exit() {
    let (_dir, session) = session();
    let flood = std::iter::repeat_n(connect(Verdict::Allow, "a.test"), 20_000);
    write(&session, ROOMY, flood.chain([exit()]));
    let mut records = records(&session);
    assert_eq!(records.pop().unwrap().event, exit());
    assert_eq!((records.len(), records[0].count), (4, 1));
    assert_eq!(
        records.iter().map(|record| record.count).sum::<u64>(),
        20_000
    );
}

#[test]
fn a_burst_of_commands_is_recorded_whole() {
    let (_dir, session) = session();
    let long = "x".repeat(500);
    write(
        &session,
        64 << 20,
        (1..=10_000).map(|id| exec(id, &["cc", &long])),
    );
    assert_eq!(kinds(&session), ["exec"; 10_000]);
    assert_eq!(faults(&session), []);
}

#[test]
fn a_flood_keeps_to_the_size_and_crowds_out_nothing_else() {
    const MAX: u64 = 256 << 10;
    let (_dir, session) = session();
    let limit = |reason: &str, n: u64| Event::Limit {
        reason: reason.into(),
        detail: Some(n.to_string()),
    };
    for round in 0..3 {
        let flood = (1..=2000).flat_map(|n| {
            [
                exec(n, &["flood"]),
                connect(Verdict::Allow, &format!("{n}.test")),
                limit("connections", n),
            ]
        });
        let policy = Event::Policy {
            verdict: Verdict::Allow,
            rule: "b.test".into(),
        };
        let late = [
            connect(Verdict::Deny, "late.test"),
            policy,
            limit("timeout", 0),
            exit(),
        ];
        write(
            &session,
            MAX,
            [start()].into_iter().chain(flood).chain(late.clone()),
        );

        let records = records(&session);
        assert_eq!(records[1].event, exec(1, &["flood"]));
        for event in late.into_iter().chain([start()]) {
            assert_eq!(
                records
                    .iter()
                    .filter(|record| record.event == event)
                    .count(),
                round + 1,
                "{event:?}"
            );
        }
        let commands = records.iter().map(|record| match &record.event {
            Event::Exec { .. } => 1,
            Event::Dropped {
                of,
                records,
                reason,
            } if of == "exec" && reason == "size" => *records,
            _ => 0,
        });
        assert_eq!(commands.sum::<u64>(), 2000 * (round as u64 + 1));
        assert!(session.log_path().metadata().unwrap().len() <= MAX);
    }
    assert_eq!(faults(&session), []);
}

#[test]
fn a_huge_event_is_cut_short_and_still_reads() {
    let (_dir, session) = session();
    let wide = "\u{202e}".repeat(100_000);
    let rewrite = event(
        json!({"kind": "rewrite", "path": "p", "from": {"a": [wide]}, "to": null, "reason": "r"}),
    );
    write(
        &session,
        ROOMY,
        [
            exec(1, &["echo", &wide]),
            exec(2, &vec![""; 100_000]),
            rewrite,
        ],
    );
    let records = records(&session);
    assert!(records.len() == 3 && records.iter().all(|record| record.truncated));
    assert!(
        matches!(&records[0].event, Event::Exec { argv, .. } if argv[0] == "echo" && argv[1].len() > 1000)
    );
    assert_eq!(faults(&session), []);
}

#[test]
fn the_check_finds_each_kind_of_change() {
    type Edit = fn(&mut Vec<String>);
    let gap = |line, expected, found| Fault::Gap {
        line,
        expected,
        found,
    };
    let cases: [(Edit, Fault); 7] = [
        (
            |lines| lines[1] = lines[1].replace("secret", "public"),
            Fault::Edited { line: 2 },
        ),
        (|lines| drop(lines.remove(0)), gap(1, 1, 2)),
        (|lines| drop(lines.remove(1)), gap(2, 2, 3)),
        (|lines| lines.swap(1, 2), gap(2, 2, 3)),
        (
            |lines| lines.insert(1, "{}\n".into()),
            Fault::NotARecord { line: 2 },
        ),
        (
            |lines| drop(lines.pop()),
            Fault::CutOff {
                last: 2,
                written: 3,
            },
        ),
        (
            Vec::clear,
            Fault::CutOff {
                last: 0,
                written: 3,
            },
        ),
    ];
    for (edit, fault) in cases {
        let (_dir, session) = session();
        write(
            &session,
            ROOMY,
            [start(), exec(1, &["cat", "secret"]), exit()],
        );
        assert_eq!(faults(&session), []);
        edit_lines(&session, edit);
        assert_eq!(faults(&session).first(), Some(&fault));
        write(&session, ROOMY, [start(), exit()]);
        assert_ne!(faults(&session), [], "a restart covered up: {fault}");
    }
}

#[test]
fn a_rebuilt_chain_shows_against_a_head() {
    let [(_a, real), (_b, forged)] = [session(), session()];
    write(&real, ROOMY, [exec(1, &["real"])]);
    write(&forged, ROOMY, [exec(1, &["forged"])]);
    let head = real.check(None).unwrap().head;
    assert_eq!(real.check(Some(&head)).unwrap().faults, []);
    assert_eq!(
        forged.check(Some(&head)).unwrap().faults,
        [Fault::HeadNotInChain]
    );
    fs::copy(forged.log_path(), real.log_path()).unwrap();
    assert_eq!(faults(&real), [Fault::Rewritten]);
    fs::remove_file(real.dir().join("head.json")).unwrap();
    assert_eq!(faults(&real), [Fault::NoHead]);
}

#[test]
fn a_torn_last_line_spoils_nothing() {
    let (_dir, session) = session();
    write(&session, ROOMY, [start()]);
    let mut file = fs::OpenOptions::new()
        .append(true)
        .open(session.log_path())
        .unwrap();
    file.write_all(b"{\"v\":1,\"seq\":2,\"ti").unwrap();
    let check = session.check(None).unwrap();
    assert!(check.torn && check.faults.is_empty());

    let mut follower = session.records();
    assert_eq!(follower.by_ref().count(), 1);
    write(&session, ROOMY, [start(), exit()]);
    assert_eq!((follower.by_ref().count(), follower.unreadable()), (2, 0));
    assert_eq!(faults(&session), []);
    assert_eq!(session.ending().unwrap().status, Some(3));
}

#[test]
fn two_writers_make_one_chain() {
    let (_dir, session) = session();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut log = Log::open(&session, ROOMY).unwrap();
                for id in 0..300 {
                    log.append(&exec(id, &["x"]), 1)
                        .and_then(|()| log.finish())
                        .unwrap();
                }
            });
        }
    });
    let check = session.check(None).unwrap();
    assert_eq!((check.records, check.faults), (600, vec![]));
}

#[test]
fn why_a_log_stops_is_kept_until_it_goes_on() {
    let (_dir, session) = session();
    write(&session, ROOMY, [start()]);
    let path = session.dir().join("head.json");
    let mut head: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    head["failure"] = "no room".into();
    fs::write(&path, head.to_string()).unwrap();
    write(&session, ROOMY, []);
    assert_eq!(session.log_failure().as_deref(), Some("no room"));
    write(&session, ROOMY, [start()]);
    assert_eq!(session.log_failure(), None);
}

#[test]
fn a_log_that_is_gone_is_an_error() {
    let (_dir, session) = session();
    let mut log = Log::open(&session, ROOMY).unwrap();
    fs::remove_file(session.log_path()).unwrap();
    log.append(&start(), 1).unwrap();
    assert!(log.finish().unwrap_err().to_string().contains("it is gone"));
}

#[test]
fn odd_lines_are_passed_over_and_a_newer_format_is_an_error() {
    let (_dir, session) = session();
    write(&session, ROOMY, [start(), exit()]);
    edit_lines(&session, |lines| {
        lines.insert(1, "x".repeat(1 << 20) + "\n\0\n")
    });
    let mut reader = session.records();
    assert_eq!((reader.by_ref().count(), reader.unreadable()), (2, 2));
    edit_lines(&session, |lines| lines[0] = "{\"v\":2}\n".into());
    assert!(matches!(
        session.records().next(),
        Some(Err(Error::Newer { version: 2, .. }))
    ));
}

#[test]
fn a_member_sees_the_owners_network_records_alone() {
    let (dir, owner) = session();
    let meta = Meta {
        id: "member".into(),
        network: Some("abc".into()),
        ..Meta::default()
    };
    let member = Store::new(dir.path()).begin(meta).unwrap();
    write(&member, ROOMY, [start()]);
    write(
        &owner,
        ROOMY,
        [exec(1, &["x"]), connect(Verdict::Deny, "a.test"), exit()],
    );
    write(&member, ROOMY, [exit()]);
    assert_eq!(kinds(&member), ["start", "connect", "exit"]);
}

#[test]
fn refusals_are_of_the_latest_start() {
    let (_dir, session) = session();
    write(
        &session,
        ROOMY,
        [
            start(),
            connect(Verdict::Deny, "old.test"),
            start(),
            connect(Verdict::Allow, "fine.test"),
        ],
    );
    assert_eq!(session.refusals().unwrap().to_string(), "");
    write(&session, ROOMY, [connect(Verdict::Deny, "a\x1b.test")]);
    let summary = session.refusals().unwrap().to_string();
    assert!(
        summary.starts_with("agentrt: refused 1 host: a\\u{1b}.test\n"),
        "{summary}"
    );
}

#[test]
fn the_workloads_text_stays_text() {
    let hostile = "\x1b]0;t\x07\u{9b}2J\x7f\r\n\u{202e}\u{2066}\u{e0041}<b a='\"'>&";
    let tame = |text: &str| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    assert!(tame(&text::plain(hostile)) && tame(&text::command(&[hostile.into()])));
    assert_eq!(text::plain("caf\u{e9} \u{65e5}"), "caf\u{e9} \u{65e5}");
    assert_eq!(
        text::command(&["a b".into(), "".into(), "it's".into()]),
        r"'a b' '' 'it'\''s'"
    );

    let (_dir, session) = session();
    write(&session, ROOMY, [exec(1, &[hostile])]);
    assert!(tame(
        fs::read_to_string(session.log_path()).unwrap().trim_end()
    ));
    assert_eq!(records(&session)[0].event, exec(1, &[hostile]));
}
