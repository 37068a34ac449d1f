//! Standard output for people and for pipes: colour on a terminal, and a quiet end when it closes.

use std::borrow::Cow;
use std::env;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use agentrt_session::text::counted;
use agentrt_session::{Entry, Record, Records, Session};
use anyhow::Result;

use crate::verbs::progress::{Progress, showing};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Good,
    Warning,
    Bad,
}

pub struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    colour: bool,
}

pub fn to_stdout(verb: impl FnOnce(&mut Output) -> Result<ExitCode>) -> Result<ExitCode> {
    let stdout = io::stdout().lock();
    let colour =
        stdout.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut out = Output {
        stdout: BufWriter::new(stdout),
        colour,
    };
    let result = verb(&mut out);
    let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match (result, out.flush()) {
        (Err(error), _) if error.downcast_ref().is_some_and(closed) => Ok(ExitCode::SUCCESS),
        (Ok(_), Err(error)) if !closed(&error) => Err(error.into()),
        (result, _) => result,
    }
}

impl Output {
    pub fn paint<'a>(&self, tone: Tone, text: &'a str) -> Cow<'a, str> {
        let code = match tone {
            Tone::Faint => 2,
            Tone::Strong => 1,
            Tone::Good => 32,
            Tone::Warning => 33,
            Tone::Bad => 31,
            Tone::Plain => return text.into(),
        };
        match self.colour && !text.is_empty() {
            true => format!("\x1b[{code}m{text}\x1b[0m").into(),
            false => text.into(),
        }
    }

    pub fn table<const N: usize>(
        &mut self,
        heading: [&str; N],
        rows: &[[String; N]],
    ) -> io::Result<()> {
        let heading = heading.map(String::from);
        let rows = || [&heading].into_iter().chain(rows);
        let width = |column: usize| rows().map(|row| row[column].chars().count()).max();
        let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
        for row in rows() {
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell:width$}  "));
            writeln!(self, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }

    /// A remark on standard error, after what was printed so far.
    pub fn note(&mut self, text: &str) {
        // A failure to flush comes up again at the end.
        let _ = self.flush();
        let _ = writeln!(io::stderr(), "agentrt: {text}");
    }

    pub fn note_unreadable(&mut self, records: &Records) {
        if records.unreadable() > 0 {
            let lines = counted(records.unreadable(), "line");
            self.note(&format!(
                "passed over {lines} that cannot be read; `agentrt log --check` says which"
            ));
        }
    }

    /// Hands every record of a session to `each`, and shows progress if that takes long.
    pub fn scan(
        &mut self,
        session: &Session,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut records = session.records();
        showing("reading", |progress| {
            tracked(&mut records, progress).try_for_each(|entry| each(entry?.record))
        })?;
        self.note_unreadable(&records);
        Ok(())
    }
}

/// What `records` has for now, with `progress` kept up to date.
pub fn tracked<'a>(
    records: &'a mut Records,
    progress: &'a Progress,
) -> impl Iterator<Item = agentrt_session::Result<Entry>> + 'a {
    (0_u64..).map_while(|count| {
        if count % 1024 == 0 {
            let (done, total) = records.progress();
            progress.set(done, total);
        }
        records.next()
    })
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stdout.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}
