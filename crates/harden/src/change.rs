//! The record of what was rewritten, and why.

use agentrt_protocol::{Event, Verdict};
use serde::Serialize;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// The place in the spec, such as `process.user.uid` or `mounts[/data]`.
    pub path: String,
    pub from: Value,
    pub to: Value,
    pub reason: String,
    /// Whether the workload may miss what this takes away, so that it must be told.
    #[serde(skip)]
    pub withholds: bool,
}

#[derive(Default)]
pub(crate) struct Changes(Vec<Change>);

impl Changes {
    pub fn record(&mut self, path: &str, from: impl Serialize, to: impl Serialize, reason: &str) {
        self.0.push(Change {
            path: path.into(),
            from: serde_json::to_value(from).unwrap_or_default(),
            to: serde_json::to_value(to).unwrap_or_default(),
            reason: reason.into(),
            withholds: false,
        });
    }

    /// Marks the latest change as one that takes something away.
    pub fn mark_withheld(&mut self) {
        if let Some(change) = self.0.last_mut() {
            change.withholds = true;
        }
    }

    /// Returns `to`, and records the change if it is one.
    #[must_use]
    pub fn set<T: PartialEq + Serialize>(
        &mut self,
        path: &str,
        from: &T,
        to: T,
        reason: &str,
    ) -> T {
        if *from != to {
            self.record(path, from, &to, reason);
        }
        to
    }
}

impl From<Changes> for Vec<Change> {
    fn from(changes: Changes) -> Self {
        changes.0
    }
}

impl From<&Change> for Event {
    fn from(change: &Change) -> Self {
        let Change {
            path,
            from,
            to,
            reason,
            withholds,
        } = change.clone();
        Self::Rewrite {
            verdict: withholds.then_some(Verdict::Deny),
            path,
            from,
            to,
            reason,
        }
    }
}
