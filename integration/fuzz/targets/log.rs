//! Whatever a workload has recorded, and whatever was in the file before, the log takes it, gives it
//! back, and shows nothing that acts on a terminal or a browser.

#![no_main]

use std::fs;

use agentrt_protocol::{Event, Verdict};
use agentrt_session::{Log, Meta, Store, text};

fn assert_inert(shown: &str) {
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'));
}

libfuzzer_sys::fuzz_target!(|input: (Vec<String>, u16, Option<&[u8]>)| {
    let (mut argv, repeats, earlier) = input;
    let data = tempfile::tempdir_in("/dev/shm").unwrap();
    let meta = Meta {
        id: "s".into(),
        ..Meta::default()
    };
    let session = Store::new(data.path()).begin(meta).unwrap();
    fs::write(session.log_path(), earlier.unwrap_or_default()).unwrap();

    let word = argv.first().cloned().unwrap_or_default();
    assert_inert(&text::command(&argv));
    // Long enough to be cut.
    argv.push(word.repeat(usize::from(repeats).min(100_000 / (word.len() + 1))));
    let events = [
        Event::Exec {
            argv,
            path: word.clone(),
            cwd: word.clone(),
            pid: 1,
            id: 1,
            parent: None,
            origin: 0,
        },
        Event::Connect {
            verdict: Verdict::Deny,
            host: word.clone(),
            port: 1,
            address: None,
            reason: Some(word.into()),
        },
    ];
    let mut log = Log::open(&session, 1 << 30).unwrap();
    events
        .iter()
        .for_each(|event| log.append(event, 1).unwrap());
    log.finish().unwrap();

    let (records, check) = (
        session.records().collect::<Result<Vec<_>, _>>(),
        session.check(None).unwrap(),
    );
    let _ = session.ending();
    // Only a record of a newer format is an error.
    let Ok(records) = records else {
        return assert!(earlier.is_some());
    };
    assert_inert(&session.refusals().unwrap().to_string());
    assert!(earlier.is_some() || check.faults.is_empty());
    for (entry, event) in records[records.len() - 2..].iter().zip(&events) {
        assert_inert(&entry.line);
        assert!(entry.record.truncated || entry.record.event == *event);
    }
});
