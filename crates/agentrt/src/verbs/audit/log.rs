//! `agentrt log`

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use agentrt_policy::{Rule, parse_duration};
use agentrt_protocol::Event;
use agentrt_report::{Filter, Line, Tone, missing_rule, times};
use agentrt_session::text::{self, counted};
use agentrt_session::{FORMAT_VERSION, Session, Store, advice};
use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::records::{note_unreadable, tracked};
use crate::output::Output;
use crate::output::progress::{showing, showing_beside_output};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Log {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
    /// Go on printing until the container ends
    #[arg(long, short)]
    follow: bool,
    /// The records as they are stored, one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    wanted: Wanted,
    /// Verify the hash chain, and print its head
    #[arg(long, conflicts_with_all = ["follow", "Wanted"])]
    check: bool,
    /// With --check: a head that you kept elsewhere, which must be part of the chain
    #[arg(long, value_name = "HASH", requires = "check")]
    head: Option<String>,
}

#[derive(Args)]
struct Wanted {
    /// Only what was refused, without the harmless probes that --kind shows
    #[arg(long)]
    denied: bool,
    /// Only these kinds of record
    #[arg(long, value_delimiter = ',', value_parser = Event::KINDS)]
    kind: Vec<String>,
    /// Only records about this host: example.com, *.example.com or db:5432
    #[arg(long, value_name = "RULE")]
    host: Option<Rule>,
    /// Only records of the last DURATION, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = ago)]
    since: Option<Timestamp>,
}

fn ago(duration: &str) -> Result<Timestamp> {
    Ok(Timestamp::now().checked_sub(parse_duration(duration)?)?)
}

impl Log {
    pub fn run(self, store: &Store, out: &mut Output) -> Result<ExitCode> {
        let session = store.find(&self.id)?;
        if self.check {
            return self.check(&session, out);
        }
        let Wanted {
            denied,
            kind,
            host,
            since,
        } = self.wanted;
        let filter = Filter {
            only_refusals: denied,
            kinds: kind,
            host,
            since,
        };
        let mut records = session.records();
        // Each start has dozens, which would push all else off a screen.
        let fold_rewrites = filter.kinds.is_empty() && io::stdout().is_terminal();
        let mut unshown_drops = 0_u64;
        let mut latest_missing_rule = None;
        loop {
            // Asked before reading, so that nothing written before the end is missed.
            let more_may_come = self.follow && session.is_recording();
            showing_beside_output("reading", |progress| -> Result<()> {
                let mut waiting = None::<Line>;
                for entry in tracked(&mut records, progress) {
                    let entry = entry?;
                    if !filter.passes(&entry.record) {
                        if let Event::Dropped { records, .. } = entry.record.event {
                            unshown_drops = unshown_drops.saturating_add(records);
                        }
                    } else if self.json {
                        writeln!(out, "{}", text::json(entry.line.trim()))?;
                    } else {
                        latest_missing_rule =
                            missing_rule(&entry.record.event).or(latest_missing_rule.take());
                        let mut line = Line::of(&entry.record);
                        if fold_rewrites
                            && matches!(entry.record.event, Event::Rewrite { verdict: None, .. })
                        {
                            line.text = "(`--kind rewrite` lists them)".into();
                        }
                        if !waiting
                            .as_mut()
                            .is_some_and(|waiting| waiting.absorb(&line))
                        {
                            print(out, waiting.replace(line))?;
                        }
                    }
                }
                Ok(print(out, waiting)?)
            })?;
            if !more_may_come {
                break;
            }
            out.flush()?;
            thread::sleep(FOLLOW_INTERVAL);
        }
        note_unreadable(&records, out);
        if session.is_blank() && !session.is_running() {
            out.note("this container never started; its engine was told why");
        } else if let Some(why) = session.log_failure() {
            out.note(&format!(
                "the log could not be written past here, so the container was ended: {}",
                text::plain(&why)
            ));
        }
        if let Some(rule) = latest_missing_rule.filter(|_| filter.only_refusals) {
            let id = session.short_id();
            out.note(&format!(
                "open a host with network.allow, or while it runs as in `agentrt allow {id} {rule}`"
            ));
        }
        let went_well = session.ending().is_some_and(|end| end.status == Some(0));
        if filter.only_refusals && !self.json && !went_well {
            out.note(advice::UNRECORDED);
        }
        if unshown_drops > 0 {
            let dropped = counted(unshown_drops, "record");
            out.note(&format!(
                "the log left out {dropped}; `--kind dropped` says which"
            ));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn check(&self, session: &Session, out: &mut Output) -> Result<ExitCode> {
        let size = session.log_path().metadata().map_or(0, |log| log.len());
        let check = showing("checking", |progress| {
            session.check_with_progress(self.head.as_deref(), |done| progress.set(done, size))
        })?;
        let intact = check.faults.is_empty();
        let mut faults: Vec<_> = check.faults.iter().map(ToString::to_string).collect();
        if check.unlisted_faults > 0 {
            faults.push(format!("and {} more", check.unlisted_faults));
        }
        let report = if self.json {
            json!({
                "v": FORMAT_VERSION,
                "intact": intact,
                "records": check.records,
                "head": check.head,
                "torn": check.torn,
                "faults": faults,
            })
            .to_string()
        } else {
            let verdict = if intact {
                out.paint(Tone::Good, "intact")
            } else {
                out.paint(Tone::Bad, "damaged")
            };
            let mut lines = vec![format!(
                "{verdict}: {}, head {}",
                counted(check.records, "record"),
                check.head
            )];
            lines.extend(faults);
            lines.extend(check.torn.then(|| {
                "the last line is unfinished, as after a crash, and is not counted".into()
            }));
            lines.join("\n")
        };
        // The status carries the verdict, so a closed pipe must not turn it into success.
        match writeln!(out, "{report}") {
            _ if !intact => Ok(ExitCode::FAILURE),
            written => Ok(written.map(|()| ExitCode::SUCCESS)?),
        }
    }
}

fn print(out: &mut Output, line: Option<Line>) -> io::Result<()> {
    let Some(Line {
        time,
        kind,
        verdict,
        tone,
        text,
        count,
    }) = line
    else {
        return Ok(());
    };
    let time = out.paint(Tone::Faint, &format!("{time:.3}"));
    let label = out.paint(tone, &format!("{kind:7} {verdict:5}"));
    let text = if tone == Tone::Faint {
        out.paint(tone, &text)
    } else {
        text
    };
    writeln!(out, "{time} {label} {text}{}", times(count))
}
