//! Which records of a log are wanted.

use agentrt_policy::Rule;
use agentrt_protocol::Event;
use agentrt_session::Record;
use jiff::Timestamp;

pub struct Filter {
    pub only_refusals: bool,
    /// An empty list takes every kind.
    pub kinds: Vec<String>,
    pub host: Option<Rule>,
    pub since: Option<Timestamp>,
}

impl Filter {
    pub fn passes(&self, record: &Record) -> bool {
        let event = &record.event;
        // Whoever asks for a kind by name gets all of it.
        let is_noise = self.kinds.is_empty() && record.is_harmless_probe();
        (!self.only_refusals || record.is_refusal() && !is_noise)
            && (self.kinds.is_empty() || self.kinds.iter().any(|kind| kind == event.kind()))
            && self.since.is_none_or(|since| record.time >= since)
            && self.host.as_ref().is_none_or(|rule| is_about(event, rule))
    }
}

/// A port counts only if both have one.
fn is_about(event: &Event, rule: &Rule) -> bool {
    let ports_agree = match (event, rule.port()) {
        (Event::Connect { port, .. } | Event::Http { port, .. }, Some(wanted)) => *port == wanted,
        _ => true,
    };
    let host = event.host().and_then(|host| host.parse().ok());
    ports_agree && host.is_some_and(|host| rule.matches_host(&host))
}
