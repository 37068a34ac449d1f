//! What the operator is told of a plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fate::{Fate, Wanted};
use super::git::Repository;
use super::{Plan, Planner};
use crate::changes::{Outcome, Remark};
use crate::fs::path;

/// How many ignored paths are named.
const NAMED: usize = 5;

/// What an `apply` did, or would do. Every text is safe for a terminal.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Files and links written or removed, outside `.git`.
    pub files: usize,
    /// How many of those were merged with the host's edits.
    pub merged: usize,
    /// Whether the index changed.
    pub has_staged: bool,
    /// Directories, and git's own files.
    pub others: usize,
    pub conflicts: Vec<Remark>,
    /// Whether any of those is one of which `--both` would write both sides.
    pub has_both_sides: bool,
    pub held_back: Vec<Remark>,
    /// What waits because it belongs with something that does.
    pub waiting: Vec<Remark>,
    pub left_out: Vec<Remark>,
    /// The workload's commits, a line each.
    pub commits: Vec<String>,
    /// Where each branch, tag and stash goes.
    pub refs: Vec<String>,
    /// What else happened, and what to do next.
    pub notes: Vec<String>,
    /// What git ignores, and so stays in the session, in a few words.
    pub ignored: Option<String>,
    /// How many changes the workspace still holds, besides those.
    pub remaining: usize,
}

impl Report {
    /// Whether there was nothing to do, and nothing is left.
    pub fn is_empty(&self) -> bool {
        self.files + self.others + self.remaining + self.refs.len() + self.notes.len() == 0
            && self.ignored.is_none()
            && !self.has_staged
    }
}

/// What the planner finds beside the fates of the changes.
#[derive(Default)]
pub struct Findings {
    pub conflicts: Vec<(Vec<u8>, &'static str)>,
    pub held_back: Vec<(Vec<u8>, &'static str)>,
    pub waiting: Vec<(Vec<u8>, &'static str)>,
    pub commits: Vec<String>,
    pub refs: Vec<String>,
    pub notes: Vec<String>,
}

impl Findings {
    pub fn wait(&mut self, at: &[u8], reason: &'static str) {
        self.waiting.push((at.into(), reason));
    }
}

impl Planner<'_> {
    /// How many changes stay in the session, besides those that git ignores.
    pub(super) fn remaining(&self, repositories: &[Repository]) -> usize {
        let changes = self.changes;
        let stays = |&index: &usize| {
            let change = &changes.list[index];
            let item = &self.items[index];
            let is_ignored = item.wanted == Wanted::Ignored || self.ignored[index].is_some();
            change.is_plain() && !item.arrives() && (!is_ignored || item.wanted == Wanted::Yes)
        };
        (0..changes.list.len()).filter(stays).count()
            + repositories
                .iter()
                .map(Repository::remaining)
                .sum::<usize>()
            + changes.over_hidden.len()
            + changes.view.unusable.len()
    }

    pub(super) fn finish(mut self, repositories: &[Repository]) -> (Plan, Report) {
        let changes = self.changes;
        let mut findings = std::mem::take(&mut self.findings);
        let mut report = Report::default();
        let mut ignored = BTreeMap::new();
        // A commit is held back for a path that the working tree's change names too.
        let mut of_commits = std::mem::take(&mut findings.held_back);
        for (index, (change, item)) in changes.list.iter().zip(&self.items).enumerate() {
            let at = || change.path.clone();
            match (item.wanted, item.fate) {
                (Wanted::No | Wanted::Committed, _) => {}
                (Wanted::Ignored, _) => {
                    if let Some(root) = self.ignored[index] {
                        *ignored.entry(root).or_insert(0) += usize::from(change.is_about_a_file());
                    }
                }
                (_, Fate::Goes) if change.is_about_a_file() && !change.is_in_git_dir() => {
                    report.files += 1;
                    report.merged += usize::from(matches!(change.outcome, Outcome::Merged(_)));
                }
                (_, Fate::Goes) => report.others += 1,
                (_, Fate::Held((at, reason))) => findings.held_back.push((at.into(), reason)),
                (_, Fate::Conflict(reason)) => {
                    report.has_both_sides |= !self.request.both && !change.is_in_git_dir();
                    findings.conflicts.push((at(), reason));
                }
                (_, Fate::Waits(reason)) => findings.waiting.extend(reason.map(|it| (at(), it))),
            }
        }
        of_commits.sort();
        of_commits.dedup();
        of_commits.retain(|(at, _)| findings.held_back.iter().all(|(other, _)| other != at));
        let lost = changes.unusable(true).filter(|(at, _)| self.is_named(at));
        findings
            .conflicts
            .extend(lost.map(|(at, reason)| (at.into(), reason)));

        let report = Report {
            conflicts: Remark::gather(findings.conflicts),
            held_back: Remark::gather(findings.held_back.into_iter().chain(of_commits)),
            waiting: Remark::gather(findings.waiting),
            left_out: changes.left_out(),
            has_staged: (self.plan.steps.iter()).any(|step| crate::git::is_index(&step.path)),
            commits: findings.commits,
            refs: findings.refs,
            notes: findings.notes,
            ignored: sum_up(&ignored),
            remaining: self.remaining(repositories),
            ..report
        };
        (self.plan, report)
    }
}

/// "1200 files in .venv, node_modules".
fn sum_up(ignored: &BTreeMap<&[u8], usize>) -> Option<String> {
    let mut roots: Vec<_> = ignored.iter().collect();
    roots.sort_by_key(|(_, files)| std::cmp::Reverse(**files));
    let mut names: Vec<_> = (roots.iter().take(NAMED))
        .map(|(at, _)| path::quoted(at))
        .collect();
    if roots.len() > NAMED {
        names.push(format!("and {} more", roots.len() - NAMED));
    }
    let files = agentrt_session::text::counted(ignored.values().sum::<usize>(), "file");
    (!ignored.is_empty()).then(|| format!("{} ({files})", names.join(", ")))
}
