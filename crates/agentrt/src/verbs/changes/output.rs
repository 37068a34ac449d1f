//! Writing a patch, whose bytes are the workload's, and telling the operator things.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};

use agentrt_session::text::plain;
use agentrt_workspace::{Changes, Error, Line, Report};

/// Exact bytes for a file or a pipe. On a terminal they are coloured, and none acts as an escape.
pub struct Printer<W: Write> {
    out: BufWriter<W>,
    is_terminal: bool,
    is_coloured: bool,
}

impl<W: Write + IsTerminal> Printer<W> {
    pub fn new(out: W) -> Self {
        let is_terminal = out.is_terminal();
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self {
            out: BufWriter::new(out),
            is_terminal,
            is_coloured: is_terminal && !is_refused,
        }
    }

    pub fn line(&mut self, kind: Line, text: &[u8]) -> io::Result<()> {
        let colour = match kind {
            _ if !self.is_coloured => None,
            Line::Header => Some(1),
            Line::Hunk => Some(36),
            Line::Added => Some(32),
            Line::Removed => Some(31),
            Line::Context => None,
        };
        if !self.is_terminal {
            self.out.write_all(text)?;
        } else if let Some(colour) = colour {
            write!(self.out, "\x1b[{colour}m{}\x1b[m", harmless(text))?;
        } else {
            self.out.write_all(harmless(text).as_bytes())?;
        }
        self.out.write_all(b"\n")
    }

    /// A line that `git apply` passes over.
    pub fn comment(&mut self, text: &str) -> Result<(), Error> {
        let line = format!("# {text}");
        self.line(Line::Hunk, line.as_bytes())
            .map_err(Error::Output)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.out.flush().map_err(Error::Output)
    }
}

fn harmless(text: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in text.utf8_chunks() {
        let columns: Vec<_> = chunk.valid().split('\t').map(plain).collect();
        shown += &columns.join("\t");
        shown += &chunk.invalid().escape_ascii().to_string();
    }
    shown
}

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

pub fn ignored_line(report: &Report, id: &str) -> Option<String> {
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

/// A line on standard output. The work is done by now, so a closed pipe must not hide its status.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// A line on standard error.
pub fn warn(text: impl Display) {
    let _ = writeln!(io::stderr(), "agentrt: {text}");
}
