//! Whatever a workload has recorded, `log`, `tree`, `report` and `learn` succeed, and print nothing
//! that acts on a terminal or a browser. What `learn` prints loads, and has no wildcard host.

#![no_main]

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::ExitCode;

use agentrt_policy::Library;
use agentrt_protocol::{Event, Reason, Verdict};
use agentrt_session::{Log, Meta, Store};

/// All that the report is made of.
const TAGS: &str =
    "!DOCTYPE html head meta title style body h1 h2 section div table tr td p ul li b pre span";

/// A letter for the kind, in upper case for a refusal, and then the fields, each after a zero byte.
fn event(line: &str) -> Option<Event> {
    let fields: Vec<_> = line.split('\0').map(String::from).collect();
    let text = |index: usize| fields.get(index).cloned().unwrap_or_default();
    let number = |index| text(index).parse::<u16>().ok();
    let kind = line.chars().next()?;
    let verdict = match kind.is_uppercase() {
        true => Verdict::Deny,
        false => Verdict::Allow,
    };
    let why = |reason: Reason| {
        kind.is_uppercase()
            .then(|| format!("{reason}{}", text(5)).into())
    };
    let (host, port) = (text(1), number(2).unwrap_or(443));
    Some(match kind {
        'd' | 'D' => Event::Dns {
            verdict,
            host,
            record: text(2),
            reason: why(Reason::NotAllowed),
        },
        'c' | 'C' => Event::Connect {
            verdict,
            host,
            port,
            address: None,
            reason: why(Reason::NotAllowed),
        },
        'h' | 'H' => Event::Http {
            verdict,
            method: text(3),
            host,
            port,
            path: text(4),
            status: number(5),
            bytes_sent: 0,
            bytes_received: 0,
            reason: why(Reason::NoHttpRule),
        },
        'K' => Event::Secret {
            verdict,
            env: text(2),
            host,
            reason: text(3),
        },
        'e' => Event::Exec {
            argv: fields.iter().skip(3).cloned().collect(),
            path: text(1),
            cwd: text(5),
            pid: 1,
            id: number(2)?.into(),
            parent: number(4).map(u64::from),
            origin: number(5).unwrap_or(0).into(),
        },
        'S' => Event::Syscall {
            verdict,
            name: text(1),
            pid: 1,
            command: number(2).map(u64::from),
        },
        's' => Event::Start {
            argv: fields[1..].into(),
            profile: text(2),
            engine: text(3),
            user: text(4),
            timeout: number(5).map(u64::from),
            allow: Vec::new(),
            isolation: Default::default(),
            walls: Vec::new(),
            notes: fields[1..].into(),
        },
        'r' => Event::Rewrite {
            verdict: None,
            path: text(1),
            from: text(2).into(),
            to: text(3).into(),
            reason: text(4),
        },
        'l' => Event::Limit {
            reason: text(1).into(),
            detail: fields.get(2).cloned(),
        },
        'x' => Event::Exit {
            status: number(1).map(i32::from),
            reason: fields.get(2).cloned().map(Into::into),
        },
        _ => return None,
    })
}

/// What the verb prints, which must be fit for a terminal.
fn shown(dir: &Path, verb: &[&str]) -> String {
    let (out, dir) = (dir.join("out"), dir.to_str().unwrap());
    let before = rustix::io::dup(io::stdout()).unwrap();
    rustix::stdio::dup2_stdout(File::create(&out).unwrap()).unwrap();
    let globals = ["agentrt", "--data-dir", dir, "--config-dir", dir];
    let status = agentrt::fuzz(&[&globals, verb, &["s"]].concat());
    rustix::stdio::dup2_stdout(before).unwrap();
    assert_eq!(status.unwrap(), ExitCode::SUCCESS);
    let text = fs::read_to_string(out).unwrap();
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
        "{verb:?}: {text:?}"
    );
    text
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let data = tempfile::tempdir_in("/dev/shm").unwrap();
    let dir = data.path();
    let meta = Meta {
        id: "s".into(),
        ..Meta::default()
    };
    let session = Store::new(dir).begin(meta).unwrap();
    let mut log = Log::open(&session, 1 << 30).unwrap();
    // A carriage return stands for a line break within a field.
    for line in String::from_utf8_lossy(bytes).split('\n') {
        if let Some(event) = event(&line.replace('\r', "\n")) {
            log.append(&event, 1).unwrap();
        }
    }
    log.finish().unwrap();
    if session.is_blank() {
        return;
    }

    let records = shown(dir, &["log", "--json"]).lines().count();
    assert_eq!(records, session.records().count());
    for verb in ["log", "tree"] {
        assert!(shown(dir, &[verb]).lines().count() <= records);
    }

    for tag in shown(dir, &["report"]).split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next();
        assert!(TAGS.split(' ').any(|known| Some(known) == name), "<{tag}");
    }

    let draft = shown(dir, &["learn"]);
    fs::create_dir(dir.join("profiles")).unwrap();
    fs::write(dir.join("profiles/draft.toml"), &draft).unwrap();
    let profile = Library::new(dir).profile("draft");
    let allowed = profile
        .unwrap_or_else(|error| panic!("{error}\n{draft}"))
        .network
        .allow;
    assert!(
        allowed.iter().all(|rule| !rule.to_string().contains('*')),
        "{draft}"
    );
});
