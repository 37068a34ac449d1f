//! One line of the log: `{"v":1,"seq":7,"time":"…","kind":"…",…,"count":3,"hash":"…"}`.

use agentrt_protocol::{Event, Verdict};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{FORMAT_VERSION, text};

/// An event's fields take at most this many bytes.
pub(crate) const MAX_FIELDS: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Record {
    pub v: u32,
    /// Numbers the session's records from 1.
    pub seq: u64,
    pub time: Timestamp,
    /// How many times the event happened.
    #[serde(default = "once")]
    pub count: u64,
    /// Whether long values were cut short.
    #[serde(default)]
    pub truncated: bool,
    #[serde(flatten)]
    pub event: Event,
}

fn once() -> u64 {
    1
}

impl Record {
    /// Whether the sandbox refused something. An operator's `revoke` is no refusal.
    pub fn is_refusal(&self) -> bool {
        self.event.verdict() == Some(Verdict::Deny) && !matches!(self.event, Event::Policy { .. })
    }

    /// Whether it is of an attempt that programs make in passing, and do as well without.
    pub fn is_harmless_probe(&self) -> bool {
        match &self.event {
            Event::Syscall { name, .. } => crate::advice::is_harmless_probe(name),
            Event::Dns { record, .. } => record == "PTR",
            _ => false,
        }
    }

    /// Whether it is about the network, and so about every container that shares it.
    pub fn is_network(&self) -> bool {
        let kind = match &self.event {
            Event::Dropped { of, .. } => of,
            event => event.kind(),
        };
        matches!(
            kind,
            "dns" | "connect" | "ingress" | "http" | "secret" | "policy"
        )
    }
}

/// The event's members as JSON without the braces, cut to about `limit` bytes.
pub(crate) fn fields(event: &Event, limit: usize) -> String {
    // An event has only strings for keys, so it always serialises.
    let safe =
        |json: serde_json::Result<String>| text::json(&json.unwrap_or_default()).into_owned();
    let mut json = safe(serde_json::to_string(event));
    if json.len() > limit {
        let mut value = serde_json::to_value(event).unwrap_or_default();
        let mut room = limit;
        while json.len() > limit && room > 32 {
            room /= 2;
            for (_, member) in value.as_object_mut().into_iter().flatten() {
                cut(member, &mut room.max(48));
            }
            value["truncated"] = true.into();
            json = safe(serde_json::to_string(&value));
        }
    }
    json.pop();
    json.split_off(json.len().min(1))
}

/// Keeps as much of the start of `value` as `room` bytes hold.
fn cut(value: &mut Value, room: &mut usize) {
    let keep = |item: &mut Value, room: &mut usize| {
        let fits = *room > 0;
        cut(item, room);
        fits
    };
    match value {
        Value::String(text) => {
            text.truncate(text.floor_char_boundary(*room));
            *room -= text.len();
        }
        Value::Array(items) => items.retain_mut(|item| keep(item, room)),
        Value::Object(members) => members.retain(|name, item| {
            *room = room.saturating_sub(name.len());
            keep(item, room)
        }),
        _ => {}
    }
    *room = room.saturating_sub(4);
}

/// The `time` member, for now.
pub(crate) fn time_member() -> String {
    format!("\"time\":\"{:.6}\"", Timestamp::now())
}

/// A record as a hook gets it: one line with no newline, with `session` and outside the chain.
pub fn json_line(event: &Event, session_id: &str) -> String {
    let time = time_member();
    let fields = fields(event, MAX_FIELDS);
    let session = Value::from(session_id);
    format!("{{\"v\":{FORMAT_VERSION},{time},\"session\":{session},{fields}}}")
}
