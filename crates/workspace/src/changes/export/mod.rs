//! The changes in forms that other tools take: git's patch format, and tar.

mod archive;
mod blob;
mod hunks;
mod patch;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::{Change, Changes, Outcome};
use crate::error::{Error, Result};
use crate::fs::{Kind, path};
use crate::git::split_git_dir;

/// How many lines one kind of summary may take.
const SUMMARY_LINES: usize = 20;

/// How to write a patch.
#[derive(Clone, Copy, Default)]
pub struct Patch<'a> {
    /// Relative to the workspace. None means everything.
    pub paths: &'a [PathBuf],
    /// For `git apply`: with the content of binary files, and with the host's edits merged in.
    pub to_apply: bool,
    /// Include what git ignores.
    pub ignored: bool,
    /// A line a file, with counts, in place of the patch.
    pub stat: bool,
}

/// What a line of a patch is. The text of the last three is the workload's, and may hold anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Header,
    Hunk,
    Context,
    Added,
    Removed,
}

/// Takes each line, without its newline.
type Sink<'a> = &'a mut dyn FnMut(Line, &[u8]) -> io::Result<()>;

fn emit(sink: Sink, kind: Line, text: impl AsRef<[u8]>) -> Result<()> {
    sink(kind, text.as_ref()).map_err(Error::Output)
}

impl Changes<'_> {
    /// Writes what the workload did, as a patch. Returns lines that sum up what that leaves out.
    pub fn patch(&self, options: Patch, sink: Sink) -> Result<Vec<String>> {
        let mut shown = Vec::new();
        let mut odd = Vec::new();
        let mut git_dirs = BTreeMap::new();
        let mut ignored_roots = BTreeMap::new();
        let selected = self.select(options.paths)?;
        let changes = self.list.iter().zip(self.ignored_roots()).zip(selected);
        for ((change, ignored), _) in changes.filter(|(_, selected)| *selected) {
            let at = change.path.as_slice();
            // Naming a path asks to see it.
            let summed_up = !options.ignored && options.paths.is_empty();
            // `git apply` refuses a patch that reaches into `.git`.
            let is_named = !options.to_apply && !options.paths.is_empty();
            if let Some((git_dir, _)) = split_git_dir(at).filter(|_| !is_named) {
                if self.counts(change) {
                    git_dirs
                        .entry(git_dir)
                        .or_insert_with(Vec::new)
                        .push(change);
                }
            } else if let Some(root) = ignored.filter(|_| summed_up) {
                ignored_roots
                    .entry(root)
                    .or_insert_with(Vec::new)
                    .push(change);
            } else {
                odd.extend(self.beyond_a_patch(change));
                shown.extend(change.is_about_a_file().then_some(change));
            }
        }
        patch::write(self, &shown, options, sink)?;
        let ignored = ignored_roots.iter().map(|(root, changes)| {
            format!(
                "ignored by git: {} ({})",
                path::quoted(root),
                tally(changes)
            )
        });
        let git = git_dirs.iter().map(|(git_dir, changes)| {
            let git_dir = path::quoted(git_dir);
            let tally = tally(changes);
            format!("git's own files: {git_dir} ({tally})")
        });
        Ok([odd, ignored.collect(), git.collect()]
            .map(shorten)
            .concat())
    }

    /// git knows two modes, and neither directories nor FIFOs.
    fn beyond_a_patch(&self, change: &Change) -> Option<String> {
        let old = change.base;
        let new = change.new.as_ref().map(|new| new.stamp);
        let is_alone = self.beneath(&change.path).is_empty();
        let is_unknown = || {
            matches!(change.outcome, Outcome::Conflict(_))
                && change.base_file().is_some()
                && matches!(self.bases_content(change), Ok(None))
        };
        let what = match (old, new) {
            (_, Some(_)) if is_unknown() => {
                "shown whole, as what it held at the start is unknown".into()
            }
            (_, None) if is_unknown() => "deleted, and what it held at the start is unknown".into(),
            (_, Some(new)) if new.kind == Kind::Fifo => "new FIFO".into(),
            (Some(old), _) if old.kind == Kind::Fifo => "deleted FIFO".into(),
            (Some(old), Some(new)) if old.kind == new.kind && old.mode != new.mode => {
                let is_gits = |mode| !new.is_dir() && matches!(mode, 0o644 | 0o755);
                if is_gits(old.mode) && is_gits(new.mode) {
                    return None;
                }
                format!("mode {:o} => {:o}", old.mode, new.mode)
            }
            (_, Some(new)) if new.is_dir() && is_alone => "new empty directory".into(),
            (Some(old), _) if old.is_dir() && is_alone => "deleted empty directory".into(),
            _ => return None,
        };
        Some(format!("{what}: {}", path::quoted(&change.path)))
    }
}

fn tally(changes: &[&Change]) -> String {
    let files = changes.iter().filter(|change| change.is_about_a_file());
    let deleted = files
        .clone()
        .filter(|change| change.new_file().is_none())
        .count();
    let written = agentrt_session::text::counted(files.count() - deleted, "file");
    match deleted {
        0 => format!("{written} written"),
        _ => format!("{written} written, {deleted} deleted"),
    }
}

fn shorten(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > SUMMARY_LINES + 1 {
        let more = lines.drain(SUMMARY_LINES..).len();
        lines.push(format!("and {more} more of the kind"));
    }
    lines
}
