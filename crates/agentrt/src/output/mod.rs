//! All that the program prints, for people and for pipes: colour on a terminal, and a quiet end when a
//! reader has had enough.

pub mod diagnostics;
pub mod failure;
mod patch;
pub mod progress;

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use agentrt_report::Tone;
use agentrt_session::text::plain;
use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use tabwriter::TabWriter;

pub use patch::Printer;

/// The standard output, buffered.
pub struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    colour: bool,
}

/// Runs `verb`, for which a closed pipe is no failure.
pub fn to_stdout(verb: impl FnOnce(&mut Output) -> Result<ExitCode>) -> Result<ExitCode> {
    let stdout = io::stdout().lock();
    let mut out = Output {
        colour: takes_colour(&stdout),
        stdout: BufWriter::new(stdout),
    };
    let result = verb(&mut out);
    let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match (result, out.flush()) {
        (Err(error), _) if error.downcast_ref().is_some_and(closed) => Ok(ExitCode::SUCCESS),
        (Ok(_), Err(error)) if !closed(&error) => Err(error.into()),
        (result, _) => result,
    }
}

/// By the conventions that anstream knows, such as `NO_COLOR`. Its streams are not used, as they would
/// strip bytes out of a patch.
fn takes_colour(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

/// A line on the standard output. The work is done by now, so a closed pipe must not hide its status.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stdout(), "{text}");
}

/// A line on the standard error, with the program's name in front.
pub fn warn(text: impl Display) {
    to_stderr(format_args!("agentrt: {text}\n"));
}

pub fn to_stderr(text: impl Display) {
    // There is no other place to tell of a failure. One write keeps the text whole among other writers.
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

impl Output {
    pub fn paint(&self, tone: Tone, text: &str) -> String {
        let style = match tone {
            _ if !self.colour || text.is_empty() => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Strong => Style::new().bold(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}")
    }

    pub fn table<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: &[[String; N]],
    ) -> io::Result<()> {
        let mut table = TabWriter::new(self).minwidth(0).padding(2);
        writeln!(table, "{}", heading.join("\t"))?;
        for row in rows {
            writeln!(
                table,
                "{}",
                row.each_ref().map(|cell| plain(cell)).join("\t")
            )?;
        }
        table.flush()
    }

    /// A remark on the standard error, after what was printed so far.
    pub fn note(&mut self, text: &str) {
        // A failure to flush comes up again at the end.
        let _ = self.flush();
        warn(text);
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
