//! What is said of a session's held changes, a line at a time.

use agentrt_session::Session;
use agentrt_session::text::{counted, shown};
use agentrt_workspace::{Changes, Error, Layer, Parser, Report, Request};

/// What a reader of the changes must know before taking them.
pub fn warnings(report: &Report) -> Vec<String> {
    let kinds = [
        ("held back by apply", &report.held_back),
        ("conflict", &report.conflicts),
        ("waits", &report.waiting),
    ];
    let mut lines = Vec::new();
    for (label, remarks) in kinds {
        lines.extend(remarks.iter().map(|remark| format!("{label}: {remark}")));
    }
    lines
}

fn ignored_line(report: &Report, id: &str) -> Option<String> {
    let ignored = report.ignored.as_ref()?;
    Some(format!(
        "What git ignores stays in the session, and expires with it: {ignored}. \
         `agentrt apply {id} --ignored` takes it."
    ))
}

/// For standard error, so that no hidden path is in a patch even by name.
pub fn left_out(changes: &Changes) -> impl Iterator<Item = String> + use<> {
    let remarks = changes.left_out().into_iter();
    remarks.map(|remark| format!("left out: {remark}"))
}

/// What `apply` would do besides writing the files, as `report` foretells it.
pub fn outlook(report: &Report, id: &str) -> Vec<String> {
    let mut lines = report.commits.clone();
    lines.extend(report.refs.iter().map(|line| format!("with apply, {line}")));
    lines.extend(warnings(report));
    lines.extend(ignored_line(report, id));
    if report.has_both_sides {
        lines.push(format!(
            "`agentrt apply {id} --both` writes both sides of each conflict"
        ));
    }
    lines
}

/// What `apply` has done to the host directory of `layer`.
pub fn applied(report: &Report, layer: &Layer, request: Request<'_>) -> Vec<String> {
    let id = request.session;
    let source = shown(layer.source());
    let mut lines = Vec::new();
    let mut line = format!("Applied {} to {source}", counted(report.files, "file"));
    if report.merged > 0 {
        line += &format!(", {} merged with the host's edits", report.merged);
    }
    if report.others > 0 {
        let others = counted(report.others, "change");
        line += &format!(", and {others} to directories or git's own files");
    }
    match request.branch {
        Some(_) => lines.push(format!("The checkout in {source} stays as it is.")),
        None => lines.push(line + "."),
    }
    lines.extend(report.refs.iter().chain(&report.commits).cloned());
    for (label, remarks) in [
        ("held back", &report.held_back),
        ("conflict", &report.conflicts),
        ("waits", &report.waiting),
        ("left out", &report.left_out),
    ] {
        for remark in remarks {
            lines.push(format!("{label}: {remark}"));
        }
    }
    lines.extend(ignored_line(report, id));
    if !report.held_back.is_empty() {
        lines.push(format!(
            "Read what is held back with `agentrt diff {id} PATH`, and take it with \
                 `agentrt apply {id} --include-held`, all of it or a PATH."
        ));
    }
    if report.has_both_sides {
        lines.push(format!(
            "The host's side of each conflict is untouched. `agentrt apply {id} --both` writes \
                 both sides, for you to choose."
        ));
    }
    if report.remaining > 0 && request.branch.is_none() {
        let remaining = counted(report.remaining, "change");
        lines.push(format!(
            "The session still holds {remaining}; `agentrt discard {id}` drops that."
        ));
    }
    lines.extend(report.notes.iter().cloned());
    lines
}

/// For a container that has ended: a line for each workspace that holds something.
pub fn held(session: &Session) -> Result<Vec<String>, Error> {
    let id = session.short_id();
    let mut lines = Vec::new();
    for layer in Layer::all(&session.workspace_dir())? {
        let flag = if layer.holds_changes(Parser::Confined) {
            ""
        } else if layer.holds_anything(Parser::Confined) {
            " --ignored"
        } else {
            continue;
        };
        let source = shown(layer.source());
        lines.push(format!("changes to {source} are held: see `agentrt diff {id}{flag}`, then `agentrt apply {id}{flag}`"));
    }
    Ok(lines)
}
