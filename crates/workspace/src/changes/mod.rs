//! The changes that a workspace holds: what they are, and what stands in the way of each.

mod apply;
mod compare;
mod export;
mod hold;
mod summary;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::fs::{Stamp, path};
use crate::layer::Layer;
use crate::layer::view::{LOST, Node, View};

pub use apply::{Applied, Request, apply};
pub use export::{Line, Patch};
pub use summary::{Summary, holds_changes, summary};

/// One path at which the workload left something other than what the host has.
#[derive(Debug)]
struct Change {
    path: Vec<u8>,
    /// What the host has now.
    old: Option<Stamp>,
    new: Option<Node>,
    /// What the host did here meanwhile.
    conflict: Option<&'static str>,
}

impl Change {
    /// The host's side, unless that is a directory.
    fn old_file(&self) -> Option<&Stamp> {
        self.old.as_ref().filter(|old| !old.is_dir())
    }

    /// The workload's side, unless that is a directory.
    fn new_file(&self) -> Option<&Node> {
        self.new.as_ref().filter(|new| !new.stamp.is_dir())
    }

    fn link_group(&self) -> Option<(bool, u64)> {
        self.new.as_ref()?.link_group()
    }

    fn is_about_a_file(&self) -> bool {
        self.old_file().is_some() || self.new_file().is_some()
    }
}

/// A workspace, compared with its host directory.
pub struct Changes {
    view: View,
    /// Sorted by path.
    list: Vec<Change>,
    /// The workload's writes to paths that were hidden from it, sorted.
    over_hidden: Vec<Vec<u8>>,
}

impl Changes {
    /// Compares. This only reads, so the container may be running.
    pub fn of(layer: &Layer) -> Result<Self> {
        compare::compare(layer.view()?, layer.patterns())
    }

    /// Whether the workspace holds nothing that the host lacks.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.over_hidden.is_empty() && self.view.unusable.is_empty()
    }

    /// The paths that `apply` would not overwrite.
    pub fn conflicts(&self) -> Vec<Remark> {
        let conflicts = self.list.iter();
        let conflicts = conflicts.filter_map(|change| Some((&change.path[..], change.conflict?)));
        Remark::gather(conflicts.chain(self.unusable(true)))
    }

    fn unusable(&self, lost: bool) -> impl Iterator<Item = (&[u8], &'static str)> {
        let all = self.view.unusable.iter().map(|(at, why)| (&at[..], *why));
        all.filter(move |(_, why)| (*why == LOST) == lost)
    }

    /// What `apply` would take only when told to.
    pub fn held_back(&self) -> Result<Vec<Remark>> {
        Ok(Remark::gather(self.holds()?.into_iter().flatten()))
    }

    /// What can be neither shown nor applied.
    pub fn left_out(&self) -> Vec<Remark> {
        let over_hidden = self.over_hidden.iter().filter(|at| {
            let parent = path::parent(at);
            self.over_hidden
                .binary_search_by(|at| at[..].cmp(parent))
                .is_err()
        });
        let over_hidden = over_hidden.map(|at| (&at[..], "the host has a hidden file there"));
        Remark::gather(self.unusable(false).chain(over_hidden))
    }

    /// For each change, whether it is at or beneath one of `paths`. No paths select everything.
    fn select(&self, paths: &[PathBuf]) -> Result<Vec<bool>> {
        let mut selected = vec![paths.is_empty(); self.list.len()];
        for named in paths {
            let unchanged = || Error::Unchanged(named.clone());
            let at = path::normal(named).ok_or_else(unchanged)?;
            let mut found = self.position(&at).into_iter().chain(self.beneath(&at));
            let first = found.next().ok_or_else(unchanged)?;
            found
                .chain([first])
                .for_each(|index| selected[index] = true);
        }
        Ok(selected)
    }

    fn position(&self, at: &[u8]) -> Option<usize> {
        (self.list.binary_search_by(|change| change.path[..].cmp(at))).ok()
    }

    /// The positions of the changes strictly beneath `dir`.
    fn beneath(&self, dir: &[u8]) -> std::ops::Range<usize> {
        if dir.is_empty() {
            return 0..self.list.len();
        }
        let [start, end] = path::bounds_beneath(dir)
            .map(|bound| self.list.partition_point(|change| change.path < bound));
        start..end
    }
}

/// A path that needs the operator's attention. It is displayed safely for a terminal.
#[derive(Debug, PartialEq)]
pub struct Remark {
    pub path: PathBuf,
    pub reason: &'static str,
    /// How many changes, at and beneath the path, this stands for.
    pub count: usize,
}

impl Remark {
    fn gather<'a>(all: impl IntoIterator<Item = (&'a [u8], &'static str)>) -> Vec<Self> {
        let mut counts = BTreeMap::new();
        for key in all {
            *counts.entry(key).or_insert(0) += 1;
        }
        let remark = |((at, reason), count)| Self {
            path: path::native(at).into(),
            reason,
            count,
        };
        counts.into_iter().map(remark).collect()
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&path::quoted(path::bytes(&self.path)))?;
        if self.count > 1 {
            write!(out, " ({} paths)", self.count)?;
        }
        write!(out, ": {}", self.reason)
    }
}
