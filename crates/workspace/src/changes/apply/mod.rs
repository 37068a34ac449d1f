//! Carrying a workspace's changes to the host.
//!
//! There is no journal. A change exists for as long as the host differs from the layer, each path
//! changes in one step, and an entry leaves the layer only once the host's copy is on disk. So
//! running again after any interruption finishes the job.

mod host;

use std::collections::HashSet;
use std::path::PathBuf;

use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;

use super::compare::{NO_DIRECTORY, NOT_EMPTY, compare};
use super::{Change, Changes, Remark};
use crate::error::Result;
use crate::fs::content::read_bounded;
use crate::fs::path;
use crate::git::split_git_dir;
use crate::layer::Layer;
use host::{Host, Step};

const GIT_WAITS: &str = "the rest of git's state waits, as half of it would be wrong";

/// What to apply.
#[derive(Clone, Copy, Default)]
pub struct Request<'a> {
    /// Relative to the workspace. None means everything.
    pub paths: &'a [PathBuf],
    /// Also what is otherwise held back.
    pub include_held: bool,
}

/// What came of it.
#[derive(Debug, Default)]
pub struct Applied {
    /// Files and links written or removed, outside `.git`.
    pub files: usize,
    /// Directories, and git's own files.
    pub others: usize,
    pub conflicts: Vec<Remark>,
    pub held_back: Vec<Remark>,
    /// What could not be applied, or only in part.
    pub notes: Vec<String>,
    /// How many changes the workspace still holds.
    pub remaining: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Due,
    Done,
    Left,
}

/// Applies the changes of `layer`, whose container must not be running. `progress` is told how many
/// are done, and of how many.
pub fn apply(
    layer: &Layer,
    request: Request,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Applied> {
    let mut view = layer.view()?;
    view.host()?;
    view.flatten()?;
    let changes = compare(view, layer.patterns())?;
    let mut run = Run::plan(&changes, request)?;
    let outcome = run.execute(progress);
    // Even after a failure: what did arrive must not count as the host's own edit later.
    let settled = run.settle(layer);
    outcome.and(settled)?;
    Ok(run.report())
}

struct Run<'a> {
    changes: &'a Changes,
    host: Host<'a>,
    states: Vec<State>,
    conflicts: Vec<(&'a [u8], &'static str)>,
    held: Vec<(&'a [u8], &'static str)>,
}

impl<'a> Run<'a> {
    fn plan(changes: &'a Changes, request: Request) -> Result<Self> {
        let selected = select(changes, request.paths)?;
        let mut run = Self {
            changes,
            host: Host::new(changes)?,
            states: vec![State::Left; selected.len()],
            conflicts: Vec::new(),
            held: Vec::new(),
        };
        let is_asked_for = |(at, _): &(&[u8], _)| {
            let mut named = request.paths.iter().filter_map(|named| path::normal(named));
            request.paths.is_empty() || named.any(|dir| path::below(at, &dir).is_some())
        };
        run.conflicts
            .extend(changes.unusable(true).filter(is_asked_for));
        let mut torn = HashSet::new();
        for (index, (change, hold)) in changes.list.iter().zip(changes.holds()?).enumerate() {
            match (hold.filter(|_| !request.include_held), change.conflict) {
                _ if !selected[index] => {}
                (Some(hold), _) => run.held.push(hold),
                (None, Some(reason)) => {
                    run.conflicts.push((&change.path, reason));
                    torn.extend(split_git_dir(&change.path).map(|(git_dir, _)| git_dir));
                }
                (None, None) => run.states[index] = State::Due,
            }
        }
        // Objects are safe to add in any case, and are all that a merge by hand needs.
        for git_dir in torn {
            for index in changes.beneath(git_dir) {
                if run.states[index] == State::Due && phase(&changes.list[index]) == Phase::GitState
                {
                    run.states[index] = State::Left;
                    run.conflicts.push((git_dir, GIT_WAITS));
                }
            }
        }
        Ok(run)
    }

    fn execute(&mut self, progress: &mut dyn FnMut(usize, usize)) -> Result<()> {
        let list = &self.changes.list;
        let mut order: Vec<_> = (0..list.len())
            .filter(|&index| self.states[index] == State::Due)
            .collect();
        // Removals first and from the inside out, then the rest from the outside in.
        order.sort_by_cached_key(|&index| match list[index].new {
            None => (phase(&list[index]), -1 - index as i64),
            Some(_) => (phase(&list[index]), index as i64),
        });
        for (done, &index) in order.iter().enumerate() {
            progress(done, order.len());
            let change = &list[index];
            let parent = self.changes.position(path::parent(&change.path));
            // A directory that is held back or in conflict has been named, and speaks for these.
            let has_no_parent = change.new.is_some()
                && parent.is_some_and(|parent| {
                    self.states[parent] != State::Done
                        && !list[parent].old.is_some_and(|old| old.is_dir())
                });
            self.states[index] = State::Left;
            if has_no_parent {
                continue;
            }
            let conflict = match self.host.make(change)? {
                Step::Done => {
                    self.states[index] = State::Done;
                    continue;
                }
                Step::NotEmpty => {
                    let mut inside = self.changes.beneath(&change.path);
                    if inside.any(|index| self.states[index] != State::Done) {
                        continue;
                    }
                    NOT_EMPTY
                }
                Step::NoDirectory => NO_DIRECTORY,
                Step::Conflict(reason) => reason,
            };
            self.conflicts.push((&change.path, conflict));
        }
        Ok(())
    }

    fn with_state(&self, wanted: impl Fn(State) -> bool) -> impl Iterator<Item = &Change> {
        let all = self.changes.list.iter().zip(&self.states);
        all.filter_map(move |(change, &state)| wanted(state).then_some(change))
    }

    /// Drops from the layer all that the host now has.
    fn settle(&self, layer: &Layer) -> Result<()> {
        let view = &self.changes.view;
        // Also for what an interrupted run wrote.
        view.host()?.flush(view.nodes.keys())?;
        let left = || self.with_state(|state| state != State::Done);
        // A new name for an unchanged file is linked to it only if the layer keeps both.
        let files: HashSet<_> = left().filter_map(Change::link_group).collect();
        let other_names = view.nodes.iter().filter(|(at, node)| {
            node.link_group().is_some_and(|file| files.contains(&file))
                && self.changes.position(at).is_none()
        });
        let left = (left().map(|change| &change.path))
            .chain(other_names.map(|(at, _)| at))
            .chain(&self.changes.over_hidden)
            .chain(view.unusable.keys());
        let mut needed = HashSet::new();
        for at in left {
            path::lineage(at).all(|at| needed.insert(at));
        }
        if needed.is_empty() {
            return layer.remove();
        } else if !view.is_flat() {
            return Ok(());
        }
        let upper = view.upper()?;
        let whiteouts = view.whiteouts.iter().map(|at| (at, false));
        let nodes = view.nodes.iter().rev();
        for (at, is_dir) in whiteouts.chain(nodes.map(|(at, node)| (at, node.stamp.is_dir()))) {
            let flags = if is_dir {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            if !needed.contains(at.as_slice()) {
                match upper
                    .entry(at)
                    .and_then(|(dir, name)| unlinkat(dir, name, flags))
                {
                    Ok(()) | Err(Errno::NOTEMPTY) => {}
                    Err(errno) => return Err(upper.failed("remove", at)(errno)),
                }
            }
        }
        Ok(())
    }

    fn report(self) -> Applied {
        let done = || self.with_state(|state| state == State::Done);
        let files = done()
            .filter(|change| change.is_about_a_file() && split_git_dir(&change.path).is_none())
            .count();
        let left_out = self.changes.left_out().into_iter();
        let mut notes: Vec<_> = left_out.map(|line| format!("left out: {line}")).collect();
        notes.extend(self.host.notes.iter().cloned());
        notes.extend(self.stranded_branches());
        Applied {
            files,
            others: done().count() - files,
            remaining: self.states.len() - done().count()
                + self.changes.over_hidden.len()
                + self.changes.view.unusable.len(),
            conflicts: Remark::gather(self.conflicts),
            held_back: Remark::gather(self.held),
            notes,
        }
    }

    /// Says how to reach the commits of branches that a conflict kept from moving.
    fn stranded_branches(&self) -> Vec<String> {
        let torn: HashSet<_> = (self.conflicts.iter())
            .filter_map(|(at, _)| Some(split_git_dir(at)?.0))
            .collect();
        let advice = |change: &Change| {
            let (git_dir, inner) = split_git_dir(&change.path)?;
            let branch = inner.strip_prefix(b"refs/heads/")?;
            let file = self.changes.view.file(&change.path, change.new_file()?);
            let commit = String::from_utf8(read_bounded(&file.ok()?, 65).ok()??).ok()?;
            let commit = commit.trim_end();
            (torn.contains(git_dir) && commit.bytes().all(|byte| byte.is_ascii_hexdigit())).then(
                || {
                    let (branch, git_dir) = (path::quoted(branch), path::quoted(git_dir));
                    format!("the workload's branch {branch} is in {git_dir} as commit {commit}")
                },
            )
        };
        let left = self.with_state(|state| state == State::Left);
        left.filter_map(advice).collect()
    }
}

/// The named changes, with the other names of each file, and the new directories above them all.
fn select(changes: &Changes, paths: &[PathBuf]) -> Result<Vec<bool>> {
    let (list, mut selected) = (&changes.list, changes.select(paths)?);
    let named = list.iter().zip(&selected).filter(|(_, named)| **named);
    let files: HashSet<_> = named
        .filter_map(|(change, _)| change.link_group())
        .collect();
    for (index, change) in list.iter().enumerate().rev() {
        selected[index] |= change
            .link_group()
            .is_some_and(|file| files.contains(&file));
        if selected[index]
            && change.new.is_some()
            && let Some(parent) = changes.position(path::parent(&change.path))
        {
            selected[parent] |= !list[parent].old.is_some_and(|old| old.is_dir());
        }
    }
    Ok(selected)
}

/// In this order, a branch never names a commit that the repository lacks, and moves only when the
/// working tree has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// With git's new directories and objects.
    WorkingTree,
    GitState,
}

fn phase(change: &Change) -> Phase {
    let only_adds = |inner| {
        let is_object = path::components(inner).any(|name| name == b"objects");
        change.old.is_none() && (is_object || change.new_file().is_none())
    };
    match split_git_dir(&change.path) {
        Some((_, inner)) if !only_adds(inner) => Phase::GitState,
        _ => Phase::WorkingTree,
    }
}
