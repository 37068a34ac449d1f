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
    /// The variable's name, if the change is to one.
    #[serde(skip)]
    pub variable: Option<String>,
    #[serde(skip)]
    pub loss: Loss,
}

/// What a change costs the workload, and so who is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It will miss nothing.
    None,
    /// It may miss something, as at every start. The log and the policy file say so.
    Routine,
    /// It may miss something that a person at the terminal should hear of too.
    Notable,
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
            variable: None,
            loss: Loss::None,
        });
    }

    pub fn record_variable(
        &mut self,
        name: &str,
        from: impl Serialize,
        to: impl Serialize,
        reason: &str,
    ) {
        self.record(&format!("process.env[{name}]"), from, to, reason);
        if let Some(change) = self.0.last_mut() {
            change.variable = Some(name.into());
        }
    }

    /// Marks the latest change as one that takes something away.
    pub fn mark(&mut self, loss: Loss) {
        if let Some(change) = self.0.last_mut() {
            change.loss = loss;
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
            loss,
            ..
        } = change.clone();
        Self::Rewrite {
            verdict: (loss != Loss::None).then_some(Verdict::Deny),
            path,
            from,
            to,
            reason,
        }
    }
}
