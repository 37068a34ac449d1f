//! The changes that a workspace holds: what they are, and what stands in the way of each.

pub mod compare;
mod export;
pub mod hold;
mod ignored;
pub mod merge;
mod summary;
mod trusted;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Parser;
use crate::error::{Error, Result};
use crate::fs::{Stamp, path};
use crate::git::layout::{self, Part, Site};
use crate::layer::Layer;
use crate::layer::base::Bases;
use crate::layer::view::{LOST, Node, View};
use merge::Merged;

pub use export::{Line, Patch};
pub use summary::{Summary, holds_changes, summary};

/// One path that the workload changed, and at which the host does not have that change yet.
#[derive(Debug)]
pub(crate) struct Change {
    pub path: Vec<u8>,
    pub base: Option<Stamp>,
    pub host: Option<Stamp>,
    pub new: Option<Node>,
    pub outcome: Outcome,
    pub role: Role,
}

/// What comes of setting a change against the host's side.
#[derive(Debug)]
pub(crate) enum Outcome {
    /// The host has what it had, so the workload's side can take its place.
    Clean,
    Merged(Merged),
    /// With what the host did here meanwhile.
    Conflict(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    File,
    /// In the git directory of the repository with this number in [`Changes::sites`].
    Git(usize, Part),
    /// A lock in a repository that the workload made.
    Lock,
}

impl Change {
    /// The base's side, unless that is a directory.
    pub fn base_file(&self) -> Option<&Stamp> {
        self.base.as_ref().filter(|base| !base.is_dir())
    }

    /// The host's side, unless that is a directory.
    pub fn host_file(&self) -> Option<&Stamp> {
        self.host.as_ref().filter(|host| !host.is_dir())
    }

    /// The workload's side, unless that is a directory.
    pub fn new_file(&self) -> Option<&Node> {
        self.new.as_ref().filter(|new| !new.stamp.is_dir())
    }

    pub fn host_has_dir(&self) -> bool {
        self.host.is_some_and(|host| host.is_dir())
    }

    pub fn link_group(&self) -> Option<(bool, u64)> {
        self.new.as_ref()?.link_group()
    }

    pub fn is_about_a_file(&self) -> bool {
        self.base_file().is_some() || self.new_file().is_some()
    }

    /// Whether `apply` carries this over as a file, and not as what it means to git.
    pub fn is_plain(&self) -> bool {
        !matches!(self.role, Role::Git(_, Part::Data) | Role::Lock)
    }

    pub fn is_in_git_dir(&self) -> bool {
        layout::split_git_dir(&self.path).is_some()
    }
}

/// A workspace, compared with its base and with its host directory.
pub struct Changes<'a> {
    pub(crate) view: &'a View,
    pub(crate) bases: Bases,
    /// The repositories that all three versions have.
    pub(crate) sites: Vec<Site>,
    /// Sorted by path.
    pub(crate) list: Vec<Change>,
    /// The files that the workload wrote again with the content that they had.
    pub(crate) touched: Vec<Vec<u8>>,
    /// The workload's writes to paths that were hidden from it, and its copies of redacted files. Sorted.
    pub(crate) over_hidden: Vec<Vec<u8>>,
}

impl Layer {
    /// Compares, and has `read` look at the result. This only reads, so the container may be running.
    pub fn review<T: Serialize + DeserializeOwned>(
        &self,
        parser: Parser,
        read: impl FnOnce(&Changes) -> Result<T>,
    ) -> Result<T> {
        let view = self.view(parser)?;
        parser.run(&view, || read(&compare::compare(&view, self.patterns())?))
    }
}

impl Changes<'_> {
    /// Whether the workspace holds nothing that the host lacks, not even files that git ignores.
    pub fn is_empty(&self) -> bool {
        !self.list.iter().any(|change| self.counts(change)) && !self.has_unlisted()
    }

    /// A repack, a reflog or a lock is not worth keeping a session for.
    fn counts(&self, change: &Change) -> bool {
        match change.role {
            Role::Git(site, Part::Data) => {
                crate::layer::baseline::is_git_state(&change.path, &self.sites[site].git_dir)
            }
            role => role != Role::Lock,
        }
    }

    fn has_unlisted(&self) -> bool {
        let view = self.view;
        !(self.over_hidden.is_empty() && view.unusable.is_empty() && view.held_refs.is_empty())
    }

    pub(crate) fn unusable(&self, lost: bool) -> impl Iterator<Item = (&[u8], &'static str)> {
        let all = self.view.unusable.iter().map(|(at, why)| (&at[..], *why));
        all.filter(move |(_, why)| (*why == LOST) == lost)
    }

    fn is_over_hidden(&self, at: &[u8]) -> bool {
        self.over_hidden
            .binary_search_by(|it| it[..].cmp(at))
            .is_ok()
    }

    /// What can be neither shown nor applied.
    pub fn left_out(&self) -> Vec<Remark> {
        let is_outermost = |at: &&Vec<u8>| !self.is_over_hidden(path::parent(at));
        let over_hidden = self.over_hidden.iter().filter(is_outermost);
        let over_hidden = over_hidden.map(|at| {
            (
                &at[..],
                "it is a hidden or redacted file, or a redacted copy",
            )
        });
        let hidden = self.view.baseline.hidden.iter();
        let stranded = hidden.filter(|at| self.view.removed.contains(path::parent(at)));
        let why = "it is hidden, so it stays, though the workload moved or removed its directory";
        let stranded = stranded.map(|at| (&at[..], why));
        Remark::gather(self.unusable(false).chain(over_hidden).chain(stranded))
    }

    /// `paths` as paths of the workspace. Each must name something that changed.
    pub fn named(&self, paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
        let has_changed = |at: &Vec<u8>| {
            let names_refs = |site: &Site| {
                let inner = path::below(at, &site.git_dir);
                inner.is_some_and(|inner| inner.is_empty() || path::below(inner, b"refs").is_some())
            };
            self.position(at).is_some()
                || !self.beneath(at).is_empty()
                || self.is_over_hidden(at)
                || (self.unusable(true)).any(|(lost, _)| path::below(lost, at).is_some())
                || self.sites.iter().any(names_refs)
        };
        let check = |named: &PathBuf| {
            let at = path::normal(named).filter(has_changed);
            at.ok_or_else(|| Error::Unchanged(named.clone()))
        };
        paths.iter().map(check).collect()
    }

    /// For each change, whether it is at or beneath one of `paths`. No paths select everything.
    pub(crate) fn select(&self, paths: &[PathBuf]) -> Result<Vec<bool>> {
        let mut selected = vec![paths.is_empty(); self.list.len()];
        for at in self.named(paths)? {
            for index in self.position(&at).into_iter().chain(self.beneath(&at)) {
                selected[index] = true;
            }
        }
        Ok(selected)
    }

    pub(crate) fn position(&self, at: &[u8]) -> Option<usize> {
        (self.list.binary_search_by(|change| change.path[..].cmp(at))).ok()
    }

    /// The positions of the changes strictly beneath `dir`.
    pub(crate) fn beneath(&self, dir: &[u8]) -> Range<usize> {
        if dir.is_empty() {
            return 0..self.list.len();
        }
        let [start, end] = path::bounds_beneath(dir)
            .map(|bound| self.list.partition_point(|change| change.path < bound));
        start..end
    }
}

/// A path that needs the operator's attention. It is displayed safely for a terminal.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub path: OsString,
    pub reason: String,
    /// How many changes, at and beneath the path, this stands for.
    pub count: usize,
}

impl Remark {
    pub(crate) fn gather<P: AsRef<[u8]> + Ord>(
        all: impl IntoIterator<Item = (P, &'static str)>,
    ) -> Vec<Self> {
        let mut counts = BTreeMap::new();
        for key in all {
            *counts.entry(key).or_insert(0) += 1;
        }
        let remark = |((at, reason), count): ((P, &str), usize)| Self {
            path: path::native(at.as_ref()).into(),
            reason: reason.into(),
            count,
        };
        counts.into_iter().map(remark).collect()
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&path::quoted(self.path.as_encoded_bytes()))?;
        if self.count > 1 {
            write!(out, " ({} paths)", self.count)?;
        }
        write!(out, ": {}", self.reason)
    }
}
