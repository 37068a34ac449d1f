//! `agentrt watch`

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};
use std::process::ExitCode;

use agentrt_policy::Rule;
use agentrt_protocol::Event;
use agentrt_protocol::control::{Reply, Request};
use agentrt_report::{Line, Tone, times};
use agentrt_session::{FORMAT_VERSION, Record};
use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::stdio::stdin;
use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, SpecialCodeIndex, Termios, tcflush, tcgetattr,
    tcsetattr,
};

use super::control::Control;
use crate::cli::Globals;
use crate::output::Output;

/// The workload chooses how many hosts it asks for. Past this many it only gets shown.
const QUESTIONS: usize = 64;
const CONTROL_C: u8 = 3;
const CONTROL_D: u8 = 4;

#[derive(Args)]
pub struct Watch {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
}

impl Watch {
    pub fn run(self, globals: &Globals, out: &mut Output) -> Result<ExitCode> {
        let control = Control::find(globals, &self.id)?;
        let feed = control.ask(&Request::Watch)?;
        let mut keyboard = Keyboard::new();
        let mut questions = Questions::default();
        writeln!(out, "watching {}; q quits", control.id())?;
        loop {
            out.flush()?;
            // Keys from a pipe wait there until they have a question to answer.
            let listening =
                keyboard.open && (keyboard.saved.is_some() || !questions.open.is_empty());
            let mut sources = vec![PollFd::new(&feed, PollFlags::IN)];
            sources.extend(listening.then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN)));
            retry_on_intr(|| poll(&mut sources, None))?;
            if sources
                .get(1)
                .is_some_and(|keys| !keys.revents().is_empty())
            {
                match keyboard.read() {
                    Some(b'y' | b'Y') => questions.answer(Some(&control), out)?,
                    Some(b'n' | b'N') => questions.answer(None, out)?,
                    Some(b'q' | CONTROL_C | CONTROL_D) => return Ok(ExitCode::SUCCESS),
                    _ => {}
                }
                continue;
            }
            match feed.receive::<Reply>()? {
                Some(Reply::Seen(event, count)) => show(event, count, out)?,
                Some(Reply::Held { host, port }) => {
                    questions.add(Rule::for_target(&host.parse()?, port.unwrap_or(443)), out)?;
                }
                Some(_) => {}
                None => {
                    writeln!(out, "the session has ended")?;
                    return Ok(ExitCode::SUCCESS);
                }
            }
        }
    }
}

fn show(event: Event, count: u64, out: &mut Output) -> io::Result<()> {
    let line = Line::of(&Record {
        v: FORMAT_VERSION,
        seq: 0,
        time: Timestamp::now(),
        count,
        truncated: false,
        event,
    });
    let time = line.time.strftime("%T");
    let kind = line.kind;
    let verdict = out.paint(line.tone, &format!("{:5}", line.verdict));
    writeln!(
        out,
        "{time} {kind:7} {verdict} {}{}",
        line.text,
        times(count)
    )
}

/// Only the first is asked, and it stays until it is answered: the workload cannot slip another
/// host under the operator's finger.
#[derive(Default)]
struct Questions {
    open: VecDeque<Rule>,
    declined: HashSet<Rule>,
}

impl Questions {
    fn add(&mut self, rule: Rule, out: &mut Output) -> io::Result<()> {
        if self.open.len() < QUESTIONS
            && !self.open.contains(&rule)
            && !self.declined.contains(&rule)
        {
            self.open.push_back(rule);
            if self.open.len() == 1 {
                self.ask(out)?;
            }
        }
        Ok(())
    }

    /// Allows the first through `control`, or without it, declines.
    fn answer(&mut self, control: Option<&Control>, out: &mut Output) -> io::Result<()> {
        let Some(rule) = self.open.pop_front() else {
            return Ok(());
        };
        match control.map(|control| control.ask(&Request::Allow(rule.clone()))) {
            Some(Ok(_)) => writeln!(out, "allowed {rule}")?,
            Some(Err(error)) => out.note(&format!("{error:#}")),
            None => {
                writeln!(out, "{rule} stays refused")?;
                self.declined.insert(rule);
            }
        }
        self.ask(out)
    }

    fn ask(&self, out: &mut Output) -> io::Result<()> {
        let Some(rule) = self.open.front() else {
            return Ok(());
        };
        // A key that was pressed before the question is no answer to it. Only a terminal has any.
        let _ = tcflush(stdin(), QueueSelector::IFlush);
        let question = format!("allow {rule}? [y/n]");
        writeln!(out, "{}", out.paint(Tone::Strong, &question))
    }
}

/// Standard input, one key at a time.
struct Keyboard {
    /// The terminal's settings, to be put back.
    saved: Option<Termios>,
    open: bool,
}

impl Keyboard {
    fn new() -> Self {
        let saved = tcgetattr(stdin()).ok();
        if let Some(mut single_keys) = saved.clone() {
            // Without ISIG, Ctrl-C is a key like another, and leaves by way of `drop`.
            single_keys.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
            single_keys.special_codes[SpecialCodeIndex::VMIN] = 1;
            // If this fails, a key needs Enter after it.
            let _ = tcsetattr(stdin(), OptionalActions::Now, &single_keys);
        }
        Self { saved, open: true }
    }

    fn read(&mut self) -> Option<u8> {
        let mut key = [0];
        self.open = retry_on_intr(|| rustix::io::read(stdin(), &mut key)) == Ok(1);
        self.open.then_some(key[0])
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            // This fails only if the terminal has hung up.
            let _ = tcsetattr(stdin(), OptionalActions::Now, saved);
        }
    }
}
