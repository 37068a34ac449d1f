//! Telling at a glance that a layer holds a change, without its baseline or a whole comparison.

use super::{Layer, UPPER};
use crate::fs::{Kind, Tree, list, path};
use crate::git;

/// How many entries are looked at.
const GLANCE: usize = 256;

impl Layer {
    /// Whether one of the first few files was written, and is not what the host has. `false` says
    /// nothing.
    pub(crate) fn has_plain_change(&self) -> bool {
        self.find_plain_change().is_some()
    }

    fn find_plain_change(&self) -> Option<Vec<u8>> {
        let (upper, host) = (Tree::open(&self.dir.join(UPPER)).ok()?, self.host().ok()??);
        let (mut pending, mut left) = (vec![Vec::new()], GLANCE);
        while let Some(dir) = pending.pop() {
            for (name, kind) in upper.dir(&dir).and_then(list).ok()? {
                left = left.checked_sub(1)?;
                let at = path::join(&dir, name.as_bytes());
                if kind == Kind::Directory {
                    pending.push(at);
                } else if kind == Kind::File && !git::is_index(&at) {
                    let (ours, theirs) = (upper.stamp(&at).ok()??, host.stamp(&at).ok()?);
                    // A file that was only copied up keeps an earlier time of modification.
                    let is_written = ours.modified == ours.changed;
                    let differs = |theirs: crate::fs::Stamp| theirs.size != ours.size;
                    if is_written && theirs.is_none_or(differs) {
                        return Some(at);
                    }
                }
            }
        }
        None
    }
}
