//! What a person at the terminal is told before the command runs.

use std::path::Path;

use agentrt_harden::{Engine, Loss, SYSTEM_DIRECTORIES};
use agentrt_protocol::Event;
use agentrt_session::text::{plain, shorten};
use agentrt_stage::Report;

use crate::prepare::Prepared;

/// So many withheld things are named. The policy file has them all.
const NAMED: usize = 6;

/// Empty unless a person is likely to read the container's standard error.
pub(crate) fn for_first_process(prepared: &Prepared, session: &str, staged: &Report) -> String {
    let hardened = &prepared.hardened;
    let is_sandbox = prepared.caller.engine == Engine::Sandbox;
    if !is_sandbox && hardened.process().process().terminal() != Some(true) {
        return String::new();
    }
    let mut said = Vec::new();
    // `sandbox` says what changed at its end instead.
    if !is_sandbox && let Some(workspace) = hardened.workspaces().next() {
        said.push(format!(
            "changes in {} are held: see `agentrt diff {session}`, then `agentrt apply {session}`",
            workspace.display()
        ));
    }
    let changes = hardened.process().changes().iter();
    let rewrites: Vec<_> = changes
        .filter(|change| change.loss == Loss::Notable)
        .map(Event::from)
        .chain(prepared.closed_ports())
        .collect();
    // What the host's system directories and the user's tools lose is the same at every start, and is in the log.
    let files = staged
        .events
        .iter()
        .filter(|event| !(is_sandbox && is_installed(event, prepared)));
    said.extend(withheld(rewrites.iter().chain(files), session));
    said.extend(staged.advice.iter().cloned());
    said.extend(prepared.profile.doubts());
    lines(said)
}

/// For an exec with a terminal, whose variables were changed as `rewrites` say.
pub(crate) fn for_exec(rewrites: &[Event], session: &str) -> String {
    lines(withheld(rewrites, session))
}

fn is_installed(event: &Event, prepared: &Prepared) -> bool {
    let Some((path, _)) = event.withheld() else {
        return false;
    };
    let path = Path::new(path);
    let toolchains = prepared.caller.toolchains().iter().map(AsRef::as_ref);
    let mut installed = SYSTEM_DIRECTORIES.iter().map(Path::new).chain(toolchains);
    installed.any(|it| path.starts_with(it))
        && !prepared
            .hardened
            .workspaces()
            .any(|it| path.starts_with(it))
}

/// The line that names what `events` keep from the workload, if anything.
fn withheld<'a>(events: impl IntoIterator<Item = &'a Event>, session: &str) -> Option<String> {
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

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|line| format!("agentrt: {}\n", plain(&line)))
        .collect()
}
