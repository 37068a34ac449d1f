//! What a command left behind, and assertions that show all of it when they fail.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

#[derive(Clone)]
#[must_use = "check the outcome"]
pub struct Output {
    pub(crate) command: String,
    /// As a shell gives it: 128 + N after signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    /// `stdout` before it was made valid UTF-8.
    pub bytes: Vec<u8>,
    pub elapsed: Duration,
}

impl Output {
    /// Asserts success, and gives the trimmed standard output.
    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert!(self.status == status, "expected status {status}\n{self}");
        self
    }

    #[track_caller]
    pub fn fails(&self) -> &Self {
        assert!(self.status != 0, "expected a failure\n{self}");
        self
    }

    /// Asserts that `text` is in one of the two streams.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.contains(text), "expected to read {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "expected no {text:?}\n{self}");
        self
    }

    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Asserts success, and parses the standard output.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.ok()) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON: {error}\n{self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            status,
            stdout,
            stderr,
            elapsed,
            ..
        } = self;
        writeln!(f, "$ {command}\nstatus {status} after {elapsed:.1?}")?;
        let (stdout, stderr) = (abridge(stdout), abridge(stderr));
        write!(f, "--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}

/// The two ends of a text that would bury the rest of a report.
fn abridge(text: &str) -> String {
    const KEEP: usize = 3000;
    if text.len() <= 2 * KEEP {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(KEEP)];
    let tail = &text[text.floor_char_boundary(text.len() - KEEP)..];
    format!("{head}\n[…]\n{tail}")
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
