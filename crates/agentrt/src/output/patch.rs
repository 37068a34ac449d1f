//! Writing a patch, whose bytes are the workload's.

use std::io::{self, BufWriter, Write};

use agentrt_session::text::plain;
use agentrt_workspace::{Error, Line};
use anstream::stream::RawStream;
use anstyle::{AnsiColor, Style};

/// Exact bytes for a file or a pipe. On a terminal they are coloured, and none acts as an escape.
pub struct Printer<W: Write> {
    out: BufWriter<W>,
    is_terminal: bool,
    is_coloured: bool,
}

impl<W: RawStream> Printer<W> {
    pub fn new(out: W) -> Self {
        Self {
            is_terminal: out.is_terminal(),
            is_coloured: super::takes_colour(&out),
            out: BufWriter::new(out),
        }
    }

    pub fn line(&mut self, kind: Line, text: &[u8]) -> io::Result<()> {
        if !self.is_terminal {
            self.out.write_all(text)?;
            return self.out.write_all(b"\n");
        }
        let style = match kind {
            _ if !self.is_coloured => Style::new(),
            Line::Header => Style::new().bold(),
            Line::Hunk => AnsiColor::Cyan.on_default(),
            Line::Added => AnsiColor::Green.on_default(),
            Line::Removed => AnsiColor::Red.on_default(),
            Line::Context => Style::new(),
        };
        writeln!(self.out, "{style}{}{style:#}", harmless(text))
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
