//! A session's changes, in one line.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Changes;
use crate::Parser;
use crate::apply::journal::Journal;
use crate::error::Result;
use crate::fs::path;
use crate::git::split_git_dir;
use crate::layer::Layer;

/// What a session changed, over all its workspaces. The paths are those that the workload saw, and
/// leave out what is inside `.git`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub added: Vec<OsString>,
    pub modified: Vec<OsString>,
    pub deleted: Vec<OsString>,
    /// The files that git ignores, whatever was done to them.
    pub ignored: Vec<OsString>,
    /// The `.git` directories that changed.
    pub repositories: BTreeSet<OsString>,
    /// How many other changes there are: to directories alone, or that cannot be applied.
    pub others: usize,
}

/// Summarises the changes under a session's `workspace_dir`.
pub fn summary(workspace_dir: &Path, parser: Parser) -> Result<Summary> {
    let mut summary = Summary::default();
    for layer in Layer::all(workspace_dir)? {
        if !layer.is_untouched()? {
            summary = layer.review(parser, |changes| Ok(summary.with(changes, &layer)))?;
        }
    }
    Ok(summary)
}

/// Whether deleting a session's `workspace_dir` would lose more than files that git ignores. True when
/// in doubt.
pub fn holds_changes(workspace_dir: &Path, parser: Parser) -> bool {
    let layers = Layer::all(workspace_dir);
    layers.map_or(true, |all| all.iter().any(|it| it.holds_changes(parser)))
}

impl Layer {
    /// As [`holds_changes`], of this workspace alone.
    pub fn holds_changes(&self, parser: Parser) -> bool {
        self.find_changes(parser).unwrap_or(true)
    }

    /// Whether it holds any change at all, even to files that git ignores. True when in doubt.
    pub fn holds_anything(&self, parser: Parser) -> bool {
        let compare = || self.review(parser, |changes| Ok(!changes.is_empty()));
        !self.is_untouched().unwrap_or(false)
            && (self.has_only_ignored() || compare().unwrap_or(true))
    }

    fn find_changes(&self, parser: Parser) -> Result<bool> {
        if Journal::latest(self)?.is_some_and(|journal| !journal.is_finished()) {
            return Ok(true);
        } else if self.is_untouched()? || self.has_only_ignored() {
            return Ok(false);
        }
        let view = self.unread_view()?;
        if parser.run(&view, || Ok(view.find_plain_change().is_some()))? {
            return Ok(true);
        }
        self.review(parser, |changes| match self.holds_ignored_files() {
            true => Ok(!changes.is_empty()),
            false => Ok(!Summary::default().with(changes, self).is_empty()),
        })
    }
}

impl Summary {
    fn with(mut self, changes: &Changes, layer: &Layer) -> Self {
        self.others += usize::from(changes.has_unlisted());
        let inside = |at: &[u8]| layer.destination().join(path::native(at)).into();
        for (change, ignored) in changes.list.iter().zip(changes.ignored_roots()) {
            if !changes.counts(change) || ignored.is_some() && !change.is_about_a_file() {
                continue;
            } else if ignored.is_some() {
                self.ignored.push(inside(&change.path));
            } else if let Some((git_dir, _)) = split_git_dir(&change.path) {
                self.repositories.insert(inside(git_dir));
            } else {
                match (change.base_file(), change.new_file()) {
                    (None, Some(_)) => self.added.push(inside(&change.path)),
                    (Some(_), Some(_)) => self.modified.push(inside(&change.path)),
                    (Some(_), None) => self.deleted.push(inside(&change.path)),
                    (None, None) => self.others += 1,
                }
            }
        }
        self
    }

    /// Whether nothing changed but files that git ignores.
    pub fn is_empty(&self) -> bool {
        self.files() + self.repositories.len() + self.others == 0
    }

    fn files(&self) -> usize {
        self.added.len() + self.modified.len() + self.deleted.len()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.files() == 0 {
            return out.write_str(match (self.repositories.len(), self.others) {
                (0, 0) => "no files changed",
                (0, _) => "only directories or hidden paths changed",
                _ => "only git's own files changed",
            });
        }
        let kinds = [
            (&self.added, "added"),
            (&self.modified, "modified"),
            (&self.deleted, "deleted"),
        ];
        let counts: Vec<_> = (kinds.iter().filter(|(paths, _)| !paths.is_empty()))
            .map(|(paths, word)| format!("{} {word}", paths.len()))
            .collect();
        let files = agentrt_session::text::counted(self.files(), "file");
        write!(out, "{files} changed ({})", counts.join(", "))?;
        if !self.repositories.is_empty() {
            out.write_str(", and git's own files")?;
        }
        Ok(())
    }
}
