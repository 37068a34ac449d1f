//! The hash chain, and its check.
//!
//! A record's `hash` is the SHA-256, in hexadecimal, of the previous record's `hash` (for the first,
//! the session's id) followed by its own line up to `,"hash":"`. A chain cannot show that its end
//! is missing, so the latest link is kept in a second file as well.

use std::fmt;
use std::fs;

use ring::digest;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result, if_present, refuse_newer};
use crate::read::Lines;
use crate::session::{HEAD, Session};

pub(crate) const HASH_MEMBER: &str = ",\"hash\":\"";
/// A check lists this many faults, and counts the rest.
const LISTED_FAULTS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub seq: u64,
    pub hash: String,
}

impl Link {
    pub fn origin(session: &Session) -> Self {
        Self {
            seq: 0,
            hash: session.meta().id.clone(),
        }
    }

    /// The link that a line claims to be, and the part of the line that its hash covers.
    pub fn of_line(line: &[u8]) -> Option<(Self, &[u8])> {
        let line = str::from_utf8(line).ok()?.strip_suffix("\"}")?;
        let (covered, hash) = line.split_at_checked(line.len().checked_sub(64)?)?;
        let covered = covered.strip_suffix(HASH_MEMBER)?;
        let seq = covered
            .split(',')
            .nth(1)?
            .strip_prefix("\"seq\":")?
            .parse()
            .ok()?;
        let hex = hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        hex.then(|| {
            (
                Self {
                    seq,
                    hash: hash.into(),
                },
                covered.as_bytes(),
            )
        })
    }

    pub fn next(&self, covered: &[u8]) -> Self {
        let mut context = digest::Context::new(&digest::SHA256);
        context.update(self.hash.as_bytes());
        context.update(covered);
        let hash = hex::encode(context.finish());
        Self {
            seq: self.seq.saturating_add(1),
            hash,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    NotARecord {
        line: u64,
    },
    Edited {
        line: u64,
    },
    /// Records are missing, repeated or out of order.
    Gap {
        line: u64,
        expected: u64,
        found: u64,
    },
    CutOff {
        last: u64,
        written: u64,
    },
    /// The chain holds together, but it is not the one that was written.
    Rewritten,
    NoHead,
    /// The head that the caller kept is none of the chain's hashes.
    HeadNotInChain,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotARecord { line } => write!(f, "line {line} is not a record"),
            Self::Edited { line } => write!(f, "line {line} was edited: its hash does not match"),
            Self::Gap {
                line,
                expected,
                found,
            } => {
                write!(
                    f,
                    "a gap at line {line}: record {found} stands where {expected} should"
                )
            }
            Self::CutOff { last, written } => {
                write!(
                    f,
                    "the end is cut off: it stops at record {last} of {written}"
                )
            }
            Self::Rewritten => write!(f, "the chain was rewritten: it does not lead to {HEAD}"),
            Self::NoHead => write!(
                f,
                "{HEAD} is missing or damaged, so the end cannot be checked"
            ),
            Self::HeadNotInChain => write!(f, "no record has the given head as its hash"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Check {
    pub records: u64,
    /// The last record's hash.
    pub head: String,
    /// The last line was never finished, as after a crash. That alone is no fault.
    pub torn: bool,
    pub faults: Vec<Fault>,
    pub unlisted_faults: u64,
}

impl Check {
    fn note(&mut self, fault: Fault) {
        if self.faults.len() < LISTED_FAULTS {
            self.faults.push(fault);
        } else {
            self.unlisted_faults += 1;
        }
    }
}

impl Session {
    /// Walks the chain. `kept_head` is a hash from earlier that was kept elsewhere: only that shows
    /// a change by someone who could rewrite both of the session's files.
    pub fn check(&self, kept_head: Option<&str>) -> Result<Check> {
        self.check_with_progress(kept_head, |_| {})
    }

    /// [`Session::check`], telling `progress` how many bytes are done.
    pub fn check_with_progress(
        &self,
        mut kept_head: Option<&str>,
        mut progress: impl FnMut(u64),
    ) -> Result<Check> {
        // The head is written after its records and read before them, so it is never ahead.
        let head = self.stored_head()?;
        let mut check = Check::default();
        let mut previous = Link::origin(self);
        let mut done = 0;
        let mut lines = Lines::new(self.log_path());
        while let Some((number, line)) = lines.next_line()? {
            done += line.len() as u64;
            progress(done);
            let Some((link, covered)) = Link::of_line(line) else {
                check.note(Fault::NotARecord { line: number });
                continue;
            };
            let expected = previous.next(covered);
            if link.seq != expected.seq {
                check.note(Fault::Gap {
                    line: number,
                    expected: expected.seq,
                    found: link.seq,
                });
            } else if link.hash != expected.hash {
                check.note(Fault::Edited { line: number });
            } else if head
                .as_ref()
                .is_some_and(|head| head.seq == link.seq && *head != link)
            {
                check.note(Fault::Rewritten);
            }
            kept_head.take_if(|kept| kept.eq_ignore_ascii_case(&link.hash));
            check.records += 1;
            previous = link;
        }
        match head {
            Some(head) if head.seq > previous.seq => check.note(Fault::CutOff {
                last: previous.seq,
                written: head.seq,
            }),
            None if check.records > 0 => check.note(Fault::NoHead),
            _ => {}
        }
        if kept_head.is_some() {
            check.note(Fault::HeadNotInChain);
        }
        check.torn = lines.is_torn();
        check.head = previous.hash;
        Ok(check)
    }

    fn stored_head(&self) -> Result<Option<Link>> {
        let path = self.dir().join(HEAD);
        let read = || if_present(fs::read(&path)).cannot("read", &path);
        // It is rewritten in place. A reader takes no lock, lest a suspended one stop the warden.
        let mut json = read()?;
        while std::mem::replace(&mut json, read()?) != json {}
        let json = json.unwrap_or_default();
        refuse_newer(&json, &path)?;
        Ok(serde_json::from_slice(&json).ok())
    }
}
