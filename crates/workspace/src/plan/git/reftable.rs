//! A repository whose refs are in a reftable, which gitoxide can neither read nor write.
//!
//! Objects arrive as always. The tables arrive as files, with the index and the working tree, only
//! where that can harm nothing. Otherwise all of those wait, and the new commits are named.

use std::collections::HashSet;

use super::Repository;
use super::checkout::Way;
use super::host::lock_for;
use crate::error::Result;
use crate::fs::path;
use crate::git::history::Commit;
use crate::git::refs::MAX_BYTES;
use crate::plan::Planner;
use crate::plan::fate::{Fate, Link, Tie};

const TABLES: &[u8] = b"reftable";
const LIST: &[u8] = b"reftable/tables.list";
const CANNOT_MERGE: &str = "the host has changed refs or staged files meanwhile, or has stashes or \
    linked worktrees, and agentrt cannot merge a reftable";
const WITH_THE_REFS: &str = "it goes with the workload's refs";
/// How many commits are named.
const NAMED: usize = 10;

impl<'a> Planner<'a> {
    pub(super) fn way_for_reftable(&mut self, repository: &mut Repository<'a>) -> Result<Way> {
        let view = self.changes.view;
        let site = repository.site;
        let commits = repository.commits_among_new_objects()?;
        self.describe_commits(repository, &commits)?;
        let list = site.own(LIST);
        let host_is_unmoved = view
            .is_untouched(view.baseline.stamp(&list), view.host_stamp(&list)?)
            && (repository.host.index()?.0)
                .is_some_and(|it| repository.host_has_staged_nothing(&it));
        let mut staging = None;
        if host_is_unmoved {
            staging = repository.staging(None, true, None)?;
        }
        if self.changes.beneath(&site.own(TABLES)).is_empty() {
            return Ok(Way::Files(staging));
        }

        let mut fate = Fate::Goes;
        if !host_is_unmoved || self.has_more_to_lose(repository)? {
            self.findings
                .conflicts
                .push((site.own(TABLES), CANNOT_MERGE));
            fate = Fate::Waits(None);
        } else if self.hold_staged_secrets(repository, staging.as_ref())
            || self.hold_commits(repository, &commits)?
        {
            fate = Fate::Waits(None);
        }
        let item = self.tie_checkout(repository, fate);
        // Which files were committed is not known, so each that is staged counts.
        for (index, at) in self.working_tree(repository) {
            if staging.as_ref().is_some_and(|staging| staging.takes(at)) {
                self.tie(item, index, Tie::Together(WITH_THE_REFS), Link::OneWay);
            }
        }
        for index in self
            .checkout_files(repository)
            .into_iter()
            .filter(|_| fate != Fate::Goes)
        {
            self.items[index].fate = Fate::Waits(None);
        }
        Ok(Way::Reftable { item, staging })
    }

    /// The workload may have moved a linked worktree's branch or dropped a stash, and that cannot be seen.
    fn has_more_to_lose(&self, repository: &Repository) -> Result<bool> {
        let host = self.changes.view.host()?;
        let site = repository.site;
        let mut has_more = !host.names(&site.own(b"worktrees"))?.is_empty();
        for (name, _) in host.names(&site.own(TABLES))? {
            let table = host.read(&site.own(&path::join(TABLES, &name)), MAX_BYTES)?;
            // A name shares its start with the one before it, which leaves at least this of `refs/stash`
            // beside heads, notes and remotes.
            has_more |= table.is_some_and(|table| table.windows(4).any(|bytes| bytes == b"tash"));
        }
        Ok(has_more)
    }

    fn hold_commits(&mut self, repository: &Repository, commits: &[Commit]) -> Result<bool> {
        let before = self.findings.held_back.len();
        for commit in commits.iter().filter(|_| !self.request.include_held) {
            let parent = repository.history.tree(commit.parents.first().copied())?;
            for (at, leaf) in repository.history.difference(parent, commit.tree)? {
                let at = repository.in_workspace(&at);
                let hold = self.hold_in_commit(repository, &at, leaf)?;
                self.findings
                    .held_back
                    .extend(hold.map(|(at, reason)| (at.into(), reason)));
            }
        }
        Ok(self.findings.held_back.len() > before)
    }

    pub(super) fn finish_reftable(
        &mut self,
        repository: &mut Repository,
        goes: bool,
    ) -> Result<()> {
        if goes {
            self.plan.locks.push(lock_for(repository.site, LIST));
            return Ok(());
        }
        let commits = repository.commits_among_new_objects()?;
        let parents: HashSet<_> = commits.iter().flat_map(|commit| &commit.parents).collect();
        let tips = commits
            .iter()
            .filter(|commit| !parents.contains(&commit.id));
        for (number, tip) in tips.take(NAMED).enumerate() {
            if number == 0 {
                let place = repository.place();
                self.findings.notes.push(format!(
                    "The workload's commits arrive{place}, but no branch leads to them. The latest comes first. Take one with:"
                ));
            }
            self.findings.notes.push(format!("  git merge {}", tip.id));
        }
        Ok(())
    }
}

impl Repository<'_> {
    /// The latest first.
    fn commits_among_new_objects(&self) -> Result<Vec<Commit>> {
        let mut commits = Vec::new();
        for id in self.new_objects()? {
            commits.extend(self.history.commit(id)?);
        }
        commits.sort_by_key(|commit| std::cmp::Reverse(commit.seconds));
        Ok(commits)
    }
}
