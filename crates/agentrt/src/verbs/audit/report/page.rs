//! The report's HTML. Markup comes only from string literals; any other text goes through `html`.

use std::time::Duration;

use agentrt_policy::format_duration;
use agentrt_session::Session;
use agentrt_session::text::{command, counted, html, shorten};
use anyhow::Result;

use super::digest::{CHARACTERS, Digest, Hosts, ROWS};
use crate::verbs::audit::describe::{date, state, times};
use crate::verbs::audit::output::Tone;

struct Page(String);

/// A table's cell: its class, and its text.
type Cell = (&'static str, String);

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

impl Page {
    fn markup(&mut self, markup: &'static str) -> &mut Self {
        self.0 += markup;
        self
    }

    fn element(&mut self, tag: &'static str, class: &'static str, text: &str) -> &mut Self {
        self.0 += &match class {
            "" => format!("<{tag}>{}</{tag}>", html(text)),
            _ => format!("<{tag} class=\"{class}\">{}</{tag}>", html(text)),
        };
        self
    }

    fn section(&mut self, title: &str, body: impl FnOnce(&mut Self)) -> &mut Self {
        body(self.markup("<section>").element("h2", "", title));
        self.markup("</section>\n")
    }

    fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [Cell; N]>, omitted: u64) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            self.element("p", "faint", "None.");
            return;
        }
        self.markup("<div class=\"scroll\"><table>\n");
        for row in rows {
            self.markup("<tr>");
            for (class, text) in row {
                self.element("td", class, &text);
            }
            self.markup("</tr>\n");
        }
        self.markup("</table></div>").omitted(omitted);
    }

    fn omitted(&mut self, count: u64) {
        if count > 0 {
            self.element(
                "p",
                "warning",
                &format!("And {count} more, too many for this page."),
            );
        }
    }

    fn hosts(&mut self, hosts: &Hosts, tone: &'static str) {
        let rows = hosts.rows.iter().map(|(host, (count, reason))| {
            [
                (tone, host.clone()),
                ("number", count.to_string()),
                ("faint", reason.clone()),
            ]
        });
        self.table(rows, hosts.omitted);
    }
}

pub fn render(session: &Session, digest: &Digest) -> Result<String> {
    let title = format!("agentrt session {}", session.short_id());
    let mut page = Page(String::new());
    page.markup(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
    );
    page.element("title", "", &title)
        .markup("\n<style>\n")
        .markup(include_str!("style.css"));
    page.markup("</style></head>\n<body>")
        .element("h1", "", &title);
    summary(&mut page, session, digest)?;

    page.markup("<div class=\"pair\">")
        .section("Hosts allowed", |page| page.hosts(&digest.allowed, "good"))
        .section("Hosts and requests refused", |page| {
            page.hosts(&digest.refused, "bad")
        })
        .markup("</div>\n")
        .section("Timeline", |page| timeline(page, digest));

    let mut walked = Ok(());
    page.section("Process tree", |page| {
        page.markup("<pre class=\"scroll\">");
        walked = digest.tree.walk(|branch| {
            page.element("span", "faint", branch.rails)
                .element(
                    "span",
                    class(branch.tone),
                    &shorten(branch.text, CHARACTERS),
                )
                .markup("  ")
                .element("span", "faint", &shorten(branch.detail, CHARACTERS))
                .markup("\n");
            Ok(())
        });
        page.markup("</pre>").omitted(digest.omitted_from_tree);
    });
    walked?;

    page.section("Changed files", |page| changed_files(page, session));
    page.section("Rewrites", |page| {
        let rows = digest
            .rewrites
            .rows
            .iter()
            .cloned()
            .map(|[path, from, to, reason]| {
                [
                    ("quarter strong", path),
                    ("quarter", shorten(&from, 160).into()),
                    ("quarter", format!("\u{2192}\u{a0}{}", shorten(&to, 160))),
                    ("faint", reason),
                ]
            });
        page.table(rows, digest.rewrites.omitted);
    });
    page.markup("</body></html>\n");
    Ok(page.0)
}

fn summary(page: &mut Page, session: &Session, digest: &Digest) -> Result<()> {
    let (meta, totals) = (session.meta(), &digest.totals);
    let (first, last) = digest
        .span
        .unwrap_or((session.started(), session.started()));
    let span = Duration::from_secs(last.duration_since(first).as_secs_f64().ceil() as u64);
    let check = session.check(None)?;
    let chain = match check.faults.first() {
        Some(fault) => ("bad", format!("damaged: {fault}")),
        None => (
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
            ("strong", shorten(&command(&meta.argv), CHARACTERS).into()),
        ),
        (
            "Container",
            (
                "",
                format!(
                    "{} ({})",
                    meta.name.as_ref().unwrap_or(&meta.id),
                    meta.engine
                ),
            ),
        ),
        ("Profile", ("", meta.profile.clone())),
        (
            "Time",
            (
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
    let rows = facts.map(|(name, cell)| [("label", name.into()), cell]);
    page.section("Summary", |page| page.table(rows, 0));

    page.markup("<ul class=\"totals\">");
    for (count, tone, what) in [
        (totals.commands, "", "commands"),
        (totals.connections, "good", "connections"),
        (totals.requests, "good", "inspected requests"),
        (totals.refused_traffic, "bad", "network refusals"),
        (totals.refused_calls, "bad", "denied system calls"),
        (totals.dropped, "warning", "records dropped"),
    ] {
        let tone = if count == 0 { "faint" } else { tone };
        page.markup("<li>")
            .element("b", tone, &count.to_string())
            .markup(what)
            .markup("</li>");
    }
    page.markup("</ul>\n");
    Ok(())
}

fn timeline(page: &mut Page, digest: &Digest) {
    let start = digest.span.unwrap_or_default().0;
    let rows = digest.timeline.rows.iter().map(|line| {
        let seconds = line.time.duration_since(start).as_secs_f64();
        [
            ("number faint", format!("{seconds:+.3} s")),
            (
                class(line.tone),
                format!("{}\u{a0}{}", line.kind, line.verdict),
            ),
            ("wide", format!("{}{}", line.text, times(line.count))),
        ]
    });
    page.table(rows, digest.timeline.omitted);
}

fn changed_files(page: &mut Page, session: &Session) {
    let summary = match agentrt_workspace::summary(
        &session.workspace_dir(),
        agentrt_workspace::Parser::Confined,
    ) {
        Ok(summary) => summary,
        Err(error) => {
            page.element("p", "bad", &format!("They cannot be read: {error}"));
            return;
        }
    };
    let sorts = [
        ("good", "added", Vec::from_iter(&summary.added)),
        ("warning", "modified", Vec::from_iter(&summary.modified)),
        ("bad", "deleted", Vec::from_iter(&summary.deleted)),
        ("faint", "ignored", Vec::from_iter(&summary.ignored)),
        ("faint", "repository", Vec::from_iter(&summary.repositories)),
    ];
    let omitted = sorts
        .iter()
        .map(|(.., paths)| paths.len().saturating_sub(ROWS) as u64)
        .sum();
    let rows = sorts.into_iter().flat_map(|(tone, sort, paths)| {
        let paths = paths.into_iter().take(ROWS);
        paths.map(move |path| [(tone, sort.into()), ("wide", path.to_string_lossy().into())])
    });
    page.table(rows, omitted);
}
