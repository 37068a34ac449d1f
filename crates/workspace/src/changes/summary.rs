//! A session's changes, in one line.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use super::Changes;
use crate::error::Result;
use crate::fs::path;
use crate::git::split_git_dir;
use crate::layer::Layer;

/// What a session changed, over all its workspaces. The paths are those that the workload saw, and
/// leave out what is inside `.git`.
#[derive(Debug, Default)]
pub struct Summary {
    pub added: Vec<PathBuf>,
    pub modified: Vec<PathBuf>,
    pub deleted: Vec<PathBuf>,
    /// The `.git` directories that changed.
    pub repositories: BTreeSet<PathBuf>,
    /// How many other changes there are: to directories alone, or that cannot be applied.
    pub others: usize,
}

/// Summarises the changes under a session's `workspace_dir`.
pub fn summary(workspace_dir: &Path) -> Result<Summary> {
    let mut summary = Summary::default();
    for layer in Layer::all(workspace_dir)? {
        let changes = Changes::of(&layer)?;
        summary.others += changes.over_hidden.len() + changes.view.unusable.len();
        let inside = |at: &[u8]| layer.destination().join(path::native(at));
        for change in &changes.list {
            if let Some((git_dir, _)) = split_git_dir(&change.path) {
                summary.repositories.insert(inside(git_dir));
                continue;
            }
            match (change.old_file().is_some(), change.new_file().is_some()) {
                (false, true) => summary.added.push(inside(&change.path)),
                (true, true) => summary.modified.push(inside(&change.path)),
                (true, false) => summary.deleted.push(inside(&change.path)),
                (false, false) => summary.others += 1,
            }
        }
    }
    Ok(summary)
}

/// Whether deleting a session's `workspace_dir` would lose something. True when in doubt.
pub fn holds_changes(workspace_dir: &Path) -> bool {
    let holds = |layer: &Layer| {
        layer.has_plain_change() || !Changes::of(layer).is_ok_and(|changes| changes.is_empty())
    };
    Layer::all(workspace_dir).map_or(true, |layers| layers.iter().any(holds))
}

impl Summary {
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
        let files = crate::count(self.files(), "file");
        write!(out, "{files} changed ({})", counts.join(", "))?;
        if !self.repositories.is_empty() {
            out.write_str(", and git's own files")?;
        }
        Ok(())
    }
}
