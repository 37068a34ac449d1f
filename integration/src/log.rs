//! A session's audit log, as `agentrt log --json` prints it.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde_json::Value;

use crate::{Cmd, agentrt, patience};

/// A view of the log that is read afresh for each question. A pattern is a JSON object, and
/// matches the records that have all of its fields.
pub struct Log(Cmd);

impl Log {
    pub fn of(session: &str) -> Self {
        Self(agentrt(["log", session, "--json"]))
    }

    /// For a log that needs another user or data directory: `command` prints its records.
    pub fn printed_by(command: Cmd) -> Self {
        Self(command)
    }

    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        let text = self.0.clone().ok();
        text.lines()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }

    #[track_caller]
    pub fn matching(&self, pattern: Value) -> Vec<Value> {
        let fields = pattern.as_object().expect("a pattern is an object");
        let mut records = self.records();
        records.retain(|record| fields.iter().all(|(key, value)| record[key] == *value));
        records
    }

    /// Waits for a matching record, as the log is written in batches, and gives the first.
    #[track_caller]
    pub fn has(&self, pattern: Value) -> Value {
        let deadline = Instant::now() + patience(15);
        loop {
            if let Some(record) = self.matching(pattern.clone()).into_iter().next() {
                return record;
            }
            assert!(
                Instant::now() < deadline,
                "no record like {pattern} in\n{self}"
            );
            thread::sleep(Duration::from_millis(150));
        }
    }

    /// Asserts that nothing matches so far. Wait for a later record first.
    #[track_caller]
    pub fn lacks(&self, pattern: Value) {
        let found = self.matching(pattern.clone());
        assert!(found.is_empty(), "a record like {pattern} in\n{self}");
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.clone().run().stdout)
    }
}
