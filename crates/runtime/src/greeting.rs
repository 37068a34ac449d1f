//! What a person at the terminal is told before the command runs.

use agentrt_protocol::Event;
use agentrt_session::text::{plain, shorten};

/// So many withheld things are named. The policy file has them all.
const NAMED: usize = 6;

/// The line that names what `events` keep from the workload, if anything.
pub(crate) fn withheld<'a>(
    events: impl IntoIterator<Item = &'a Event>,
    session: &str,
) -> Option<String> {
    let names: Vec<_> = events
        .into_iter()
        .filter_map(Event::withheld)
        .map(|(what, _)| shorten(what, 60))
        .collect();
    let (named, rest) = names.split_at(names.len().min(NAMED));
    let more = if rest.is_empty() {
        String::new()
    } else {
        format!(" and {} more", rest.len())
    };
    (!names.is_empty()).then(|| {
        format!(
            "withheld or redacted: {}{more}; `agentrt log {session} --denied` says why",
            named.join(", ")
        )
    })
}

pub(crate) fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|line| format!("agentrt: {}\n", plain(&line)))
        .collect()
}
