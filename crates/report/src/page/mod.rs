//! A session as one HTML page. All markup is in `templates/report.html`, which escapes every value.

mod digest;

use std::io;
use std::time::Duration;

use agentrt_policy::format_duration;
use agentrt_session::Session;
use agentrt_session::text::{command, counted, plain, shorten};
use agentrt_workspace::Parser;
use askama::Template;

use crate::Tone;
use crate::describe::{date, state, times};
pub use digest::Digest;
use digest::{CHARACTERS, Hosts, ROWS};

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    id: &'a str,
    summary: Table,
    totals: Vec<(Cell, &'static str)>,
    allowed: Table,
    refused: Table,
    timeline: Table,
    /// Each line's rails, text and detail.
    tree: Vec<[Cell; 3]>,
    omitted_from_tree: u64,
    changed_files: Table,
    rewrites: Table,
}

struct Table {
    title: &'static str,
    rows: Vec<Vec<Cell>>,
    /// How many rows there was no room for.
    omitted: u64,
}

struct Cell {
    /// Of the style sheet.
    class: &'static str,
    text: String,
}

/// Escaping for HTML would leave a character that turns the text around, so those are spelt out here.
fn cell(class: &'static str, text: impl AsRef<str>) -> Cell {
    Cell {
        class,
        text: plain(text.as_ref()).into(),
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "",
        Tone::Faint => "faint",
        Tone::Strong => "strong",
        Tone::Good => "good",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

/// `digest` has had every record of `session`.
pub fn render(session: &Session, digest: &Digest) -> io::Result<String> {
    let mut tree = Vec::new();
    digest.tree.walk(|branch| {
        tree.push([
            cell("", branch.rails),
            cell(class(branch.tone), shorten(branch.text, CHARACTERS)),
            cell("", shorten(branch.detail, CHARACTERS)),
        ]);
        Ok(())
    })?;
    let page = Page {
        id: session.short_id(),
        summary: summary(session, digest).map_err(io::Error::other)?,
        totals: totals(digest),
        allowed: hosts("Hosts allowed", &digest.allowed, "good"),
        refused: hosts("Hosts and requests refused", &digest.refused, "bad"),
        timeline: timeline(digest),
        tree,
        omitted_from_tree: digest.omitted_from_tree,
        changed_files: changed_files(session),
        rewrites: rewrites(digest),
    };
    page.render().map_err(io::Error::other)
}

fn summary(session: &Session, digest: &Digest) -> agentrt_session::Result<Table> {
    let meta = session.meta();
    let name = meta.name.as_ref().unwrap_or(&meta.id);
    let (first, last) = digest
        .span
        .unwrap_or((session.started(), session.started()));
    let span = Duration::from_secs(last.duration_since(first).as_secs_f64().ceil() as u64);
    let check = session.check(None)?;
    let chain = match check.faults.first() {
        Some(fault) => cell("bad", format!("damaged: {fault}")),
        None => cell(
            "",
            format!(
                "intact, {}, head {}",
                counted(check.records, "record"),
                check.head
            ),
        ),
    };
    let facts = [
        (
            "Command",
            cell("strong", shorten(&command(&meta.argv), CHARACTERS)),
        ),
        ("Container", cell("", format!("{name} ({})", meta.engine))),
        ("Profile", cell("", &meta.profile)),
        (
            "Time",
            cell(
                "",
                format!(
                    "{}, for {}; {}",
                    date(first),
                    format_duration(span),
                    state(session)
                ),
            ),
        ),
        ("Log", chain),
    ];
    let rows = facts.map(|(label, fact)| vec![cell("label", label), fact]);
    Ok(Table {
        title: "Summary",
        rows: rows.into(),
        omitted: 0,
    })
}

fn totals(digest: &Digest) -> Vec<(Cell, &'static str)> {
    let totals = &digest.totals;
    let figures = [
        (totals.commands, "", "commands"),
        (totals.connections, "good", "connections"),
        (totals.requests, "good", "inspected requests"),
        (totals.refused_traffic, "bad", "network refusals"),
        (totals.refused_calls, "bad", "denied system calls"),
        (totals.dropped, "warning", "records dropped"),
    ];
    let shown = figures.map(|(count, class, what)| {
        (
            cell(if count == 0 { "faint" } else { class }, count.to_string()),
            what,
        )
    });
    shown.into()
}

fn hosts(title: &'static str, hosts: &Hosts, class: &'static str) -> Table {
    let mut rows = Vec::new();
    for (host, (count, reason)) in &hosts.rows {
        rows.push(vec![
            cell(class, host),
            cell("number", count.to_string()),
            cell("faint", reason),
        ]);
    }
    Table {
        title,
        rows,
        omitted: hosts.omitted,
    }
}

fn timeline(digest: &Digest) -> Table {
    let start = digest.span.unwrap_or_default().0;
    let mut rows = Vec::new();
    for line in &digest.timeline.rows {
        let seconds = line.time.duration_since(start).as_secs_f64();
        rows.push(vec![
            cell("number faint", format!("{seconds:+.3} s")),
            cell(
                class(line.tone),
                format!("{}\u{a0}{}", line.kind, line.verdict),
            ),
            cell("wide", format!("{}{}", line.text, times(line.count))),
        ]);
    }
    Table {
        title: "Timeline",
        rows,
        omitted: digest.timeline.omitted,
    }
}

fn rewrites(digest: &Digest) -> Table {
    let mut rows = Vec::new();
    for [path, from, to, reason] in &digest.rewrites.rows {
        rows.push(vec![
            cell("quarter strong", path),
            cell("quarter", shorten(from, 160)),
            cell("quarter", format!("\u{2192}\u{a0}{}", shorten(to, 160))),
            cell("faint", reason),
        ]);
    }
    Table {
        title: "Rewrites",
        rows,
        omitted: digest.rewrites.omitted,
    }
}

fn changed_files(session: &Session) -> Table {
    let mut table = Table {
        title: "Changed files",
        rows: Vec::new(),
        omitted: 0,
    };
    let summary = match agentrt_workspace::summary(&session.workspace_dir(), Parser::Confined) {
        Ok(summary) => summary,
        Err(error) => {
            table
                .rows
                .push(vec![cell("bad", format!("They cannot be read: {error}"))]);
            return table;
        }
    };
    for (class, sort, paths) in [
        ("good", "added", Vec::from_iter(&summary.added)),
        ("warning", "modified", Vec::from_iter(&summary.modified)),
        ("bad", "deleted", Vec::from_iter(&summary.deleted)),
        ("faint", "ignored", Vec::from_iter(&summary.ignored)),
        ("faint", "repository", Vec::from_iter(&summary.repositories)),
    ] {
        table.omitted += paths.len().saturating_sub(ROWS) as u64;
        for path in paths.into_iter().take(ROWS) {
            table.rows.push(vec![
                cell(class, sort),
                cell("wide", path.to_string_lossy()),
            ]);
        }
    }
    table
}
