//! Telling at a glance that a layer holds a change, without its baseline or a whole comparison.

use super::view::View;
use crate::fs::{Kind, Stamp, path};
use crate::git::ignore::{OuterRules, Rules};

/// How many entries are looked at.
const GLANCE: usize = 256;

impl View {
    /// One of the first few files that was written, is not what the host has, and is not ignored.
    /// `None` says nothing. The view need not have been read.
    pub(crate) fn find_plain_change(&self) -> Option<Vec<u8>> {
        let upper = self.upper().ok()?;
        let host = self.host().ok()?;
        let outer = OuterRules::of(&self.source);
        let mut rules = Rules::new(&outer, |at| upper.file(at).or_else(|_| host.file(at)).ok());
        let mut pending = vec![Vec::new()];
        let mut left = GLANCE;
        while let Some(dir) = pending.pop() {
            for (name, kind) in upper.names(&dir).ok()? {
                left = left.checked_sub(1)?;
                let at = path::join(&dir, &name);
                if name == b".git" || rules.root(&at, kind == Kind::Directory).is_some() {
                    continue;
                } else if kind == Kind::Directory {
                    pending.push(at);
                } else if kind == Kind::File {
                    let ours = upper.stamp(&at).ok()??;
                    let theirs = host.stamp(&at).ok()?;
                    // A file that was only copied up keeps an earlier time of modification.
                    let is_written = ours.modified == ours.changed;
                    // One that the host has changed since may have been merged with this already.
                    let differs =
                        |theirs: Stamp| theirs.size != ours.size && theirs.changed < ours.changed;
                    if is_written && theirs.is_none_or(differs) {
                        return Some(at);
                    }
                }
            }
        }
        None
    }
}
