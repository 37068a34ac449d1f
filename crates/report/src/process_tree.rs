//! Puts commands under their parents. The tree is built in temporary files, as a session may have
//! run millions.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use agentrt_protocol::Event;
use agentrt_session::Record;
use agentrt_session::text::{command, plain};

use crate::Tone;
use crate::describe::{Line, date, times};

pub const NO_ROOM: &str = "cannot write a temporary file; set TMPDIR to a directory with room";
/// Deeper commands are drawn at this depth, with their own as a number.
const DRAWN_DEPTH: usize = 32;
const TONES: [Tone; 4] = [Tone::Plain, Tone::Strong, Tone::Warning, Tone::Bad];

/// Where a node is in its file. No node links to the root, so as a link this means "none".
const ROOT: u64 = 0;

/// The words at the start of a node. Its text follows them.
#[derive(Clone, Copy)]
enum Field {
    Parent,
    FirstChild,
    LastChild,
    NextSibling,
    Count,
    Tone,
    TextLength,
}

const HEADER: usize = 8 * (Field::TextLength as usize + 1);

struct Header([u8; HEADER]);

impl Header {
    fn get(&self, field: Field) -> u64 {
        u64::from_ne_bytes(self.0.as_chunks().0[field as usize])
    }
}

/// One line of the drawing.
pub struct Branch<'a> {
    pub rails: &'a str,
    pub tone: Tone,
    pub text: &'a str,
    pub detail: &'a str,
}

pub struct ProcessTree {
    nodes: File,
    end: u64,

    /// At eight times a command's `id`: where its node is.
    commands: File,
    /// The node of the latest start.
    start: u64,
}

impl ProcessTree {
    pub fn new() -> io::Result<Self> {
        let nodes = tempfile::tempfile()?;
        nodes.set_len(HEADER as u64)?;
        Ok(Self {
            nodes,
            end: HEADER as u64,

            commands: tempfile::tempfile()?,
            start: ROOT,
        })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        match &record.event {
            Event::Start { .. } => {
                // Each start numbers its commands anew.
                self.commands.set_len(0)?;
                let text = format!("start\t{}", date(record.time));
                self.start = self.append(ROOT, Tone::Strong, &text, 1)?;
            }
            Event::Exec {
                argv,
                path,
                cwd,
                pid,
                id,
                parent,
                origin,
            } => {
                let known = self.command(*parent);
                let place = match (known, parent, origin) {
                    (Some(_), ..) | (None, None, 0) => String::new(),
                    (None, None, _) => format!("[exec {origin}] "),
                    (None, Some(_), 0) => "[parent not recorded] ".into(),
                    (None, Some(_), _) => format!("[exec {origin}, parent not recorded] "),
                };
                // A program is told its name by whoever starts it, and that may be a lie.
                let name = |path: &str| path.rsplit('/').next().map(String::from);
                let honest = argv.first().is_some_and(|first| name(first) == name(path));
                let file = if honest {
                    String::new()
                } else {
                    format!(", file {}", plain(path))
                };
                let cut = if record.truncated { ", cut short" } else { "" };
                let text = format!(
                    "{place}{}\tpid {pid}, in {}{file}{cut}",
                    command(argv),
                    plain(cwd)
                );
                let node = self.append(known.unwrap_or(self.start), Tone::Plain, &text, 1)?;
                if let Ok(id) = u32::try_from(*id) {
                    self.commands
                        .write_all_at(&node.to_ne_bytes(), 8 * u64::from(id))?;
                }
            }
            Event::Syscall { name, command, .. } => {
                let parent = self.command(*command).unwrap_or(self.start);
                self.count(
                    parent,
                    Tone::Bad,
                    &format!("denied: {}", plain(name)),
                    record.count,
                )?;
            }
            Event::Dropped { of, .. } if of != "exec" && of != "syscall" => {}
            Event::Dropped { .. } | Event::Limit { .. } => {
                let line = Line::of(record);
                self.count(
                    self.start,
                    Tone::Warning,
                    &format!("{}: {}", line.kind, line.text),
                    line.count,
                )?;
            }
            Event::Exit { .. } => {
                self.count(self.start, Tone::Strong, &Line::of(record).text, 1)?
            }
            _ => {}
        }
        Ok(())
    }

    /// Calls `draw` for each line, from the top.
    pub fn walk(&self, mut draw: impl FnMut(Branch) -> io::Result<()>) -> io::Result<()> {
        // For each ancestor that is drawn: whether a sibling follows it.
        let mut open = [false; DRAWN_DEPTH];
        let mut node = self.header(ROOT)?.get(Field::FirstChild);
        let mut depth = 0;
        while node != ROOT {
            let mut header = self.header(node)?;
            let drawn = depth.min(DRAWN_DEPTH - 1);
            open[drawn] = header.get(Field::NextSibling) != ROOT;
            let mut rails: String = (1..=drawn)
                .map(|level| match (level == drawn, open[level]) {
                    (true, true) => "\u{251c}\u{2500} ",
                    (true, false) => "\u{2514}\u{2500} ",
                    (false, true) => "\u{2502}  ",
                    (false, false) => "   ",
                })
                .collect();
            if depth > drawn {
                rails += &format!("[depth {depth}] ");
            }
            let text = self.text(node, &header)? + &times(header.get(Field::Count));
            let (text, detail) = text.split_once('\t').unwrap_or((&text, ""));
            let tone = TONES[header.get(Field::Tone) as usize];
            draw(Branch {
                rails: &rails,
                tone,
                text,
                detail,
            })?;

            node = header.get(Field::FirstChild);
            depth += 1;
            while node == ROOT && depth > 0 {
                node = header.get(Field::NextSibling);
                depth -= 1;
                if node == ROOT {
                    header = self.header(header.get(Field::Parent))?;
                }
            }
        }
        Ok(())
    }

    fn command(&self, id: Option<u64>) -> Option<u64> {
        let mut node = [0; 8];
        self.commands
            .read_exact_at(&mut node, id?.checked_mul(8)?)
            .ok()?;
        Some(u64::from_ne_bytes(node)).filter(|&node| node != ROOT)
    }

    /// Appends a leaf, or adds to the last one if that says the same.
    fn count(&mut self, parent: u64, tone: Tone, text: &str, count: u64) -> io::Result<()> {
        let last = self.header(parent)?.get(Field::LastChild);
        let header = self.header(last)?;
        if self.text(last, &header)? == text {
            return self.set(
                last,
                Field::Count,
                header.get(Field::Count).saturating_add(count),
            );
        }
        self.append(parent, tone, text, count).map(drop)
    }

    fn append(&mut self, parent: u64, tone: Tone, text: &str, count: u64) -> io::Result<u64> {
        let tone = TONES
            .iter()
            .position(|known| *known == tone)
            .unwrap_or_default();
        let header = [
            parent,
            ROOT,
            ROOT,
            ROOT,
            count,
            tone as u64,
            text.len() as u64,
        ];
        let bytes = [header.map(u64::to_ne_bytes).as_flattened(), text.as_bytes()].concat();
        let node = self.end;
        self.nodes.write_all_at(&bytes, node)?;
        self.end += bytes.len() as u64;
        match self.header(parent)?.get(Field::LastChild) {
            ROOT => self.set(parent, Field::FirstChild, node)?,
            last => self.set(last, Field::NextSibling, node)?,
        }
        self.set(parent, Field::LastChild, node)?;
        Ok(node)
    }

    fn set(&self, node: u64, field: Field, value: u64) -> io::Result<()> {
        self.nodes
            .write_all_at(&value.to_ne_bytes(), node + 8 * field as u64)
    }

    fn header(&self, node: u64) -> io::Result<Header> {
        let mut header = Header([0; HEADER]);
        self.nodes.read_exact_at(&mut header.0, node)?;
        Ok(header)
    }

    fn text(&self, node: u64, header: &Header) -> io::Result<String> {
        let mut text = vec![0; header.get(Field::TextLength) as usize];
        self.nodes.read_exact_at(&mut text, node + HEADER as u64)?;
        String::from_utf8(text).map_err(io::Error::other)
    }
}
