//! Listing the workload's commits, and marking those that touch a path which `apply` holds back.

use gix_object::Kind;

use super::Repository;
use crate::changes::hold::Hold;
use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::history::{Commit, Leaf};
use crate::git::layout::{BRANCHES, HEAD};
use crate::plan::Planner;

/// How many commits are listed, besides as many marked ones.
const LISTED: usize = 50;
/// How many paths are named in one line.
const NAMED: usize = 3;

impl Planner<'_> {
    pub(super) fn list_commits(&mut self, repository: &Repository) -> Result<()> {
        let base = &repository.base.refs;
        let workload = &repository.workload.refs;
        let moved = (workload.values.iter())
            .filter(|(name, _)| *name == HEAD || name.starts_with(BRANCHES))
            .filter(|(name, value)| base.get(name) != Some(value));
        let moved: Vec<_> = moved
            .filter_map(|(name, value)| Some((name, value.object()?)))
            .collect();
        if moved.is_empty() {
            return Ok(());
        }
        let branches = moved
            .iter()
            .filter_map(|(name, id)| Some((name.strip_prefix(BRANCHES)?, id)));
        for (branch, id) in branches.take(LISTED).filter(|_| self.spool.is_none()) {
            let branch = path::quoted(branch);
            let id = id.to_hex_with_len(12);
            let line = format!("branch {branch}{} is at {id}", repository.place());
            self.findings.commits.push(line);
        }
        let tips: Vec<_> = moved.iter().map(|&(_, id)| id).collect();
        // Where the base is not known whole, the host's refs stand in for it.
        let hosts = repository
            .host
            .refs
            .objects()
            .filter(|_| base.head().is_none());
        let commits = repository
            .history
            .new_commits(tips, base.objects().chain(hosts))?;
        self.describe_commits(repository, &commits)
    }

    pub(super) fn describe_commits(
        &mut self,
        repository: &Repository,
        commits: &[Commit],
    ) -> Result<()> {
        // `diff` has listed them all. `apply` repeats only those that call for care.
        let plain_limit = if self.spool.is_none() { LISTED } else { 0 };
        let mut plain = 0;
        let mut marked = 0;
        for commit in commits {
            let mark = self.mark_for(repository, commit)?;
            let (count, limit) = match mark.is_empty() {
                true => (&mut plain, plain_limit),
                false => (&mut marked, LISTED),
            };
            *count += 1;
            if *count <= limit {
                let id = commit.id.to_hex_with_len(12);
                let subject = readable(&commit.subject);
                // The mark comes first, so that no subject can push it out of sight.
                let line = format!("commit {id}{}{mark}: {subject}", repository.place());
                self.findings.commits.push(line);
            }
        }
        let more_marked = marked.saturating_sub(LISTED);
        let more = more_marked
            + if plain_limit > 0 {
                plain.saturating_sub(LISTED)
            } else {
                0
            };
        if more > 0 {
            let line = format!("and {more} more commits, of which {more_marked} would be marked");
            self.findings.commits.push(line);
        }
        Ok(())
    }

    /// A commit can hold what no file shows, as when the workload has put the file back since.
    pub(super) fn name_unlisted_paths(&mut self, repository: &Repository) {
        let mut unlisted = Vec::new();
        for (at, &leaf) in &repository.committed {
            let at = repository.in_workspace(at);
            let is_submodule = leaf.is_some_and(|leaf| leaf.mode.is_commit());
            if self.changes.position(&at).is_none()
                && !is_submodule
                && !matches!(self.host_has_leaf(&at, leaf), Ok(true))
            {
                unlisted.push(path::quoted(&at));
            }
        }
        if !unlisted.is_empty() {
            self.findings.commits.push(format!(
                "the commits also change what the workload's files do not show: {}",
                some_of(unlisted)
            ));
        }
    }

    fn mark_for(&self, repository: &Repository, commit: &Commit) -> Result<String> {
        let history = &repository.history;
        let changed = history.tree(commit.parents.first().copied());
        let changed = match changed.and_then(|parent| history.difference(parent, commit.tree)) {
            Err(Error::MissingObject(_)) => return Ok(" (cannot be read whole)".into()),
            changed => changed?,
        };
        let mut held = Vec::new();
        for (at, leaf) in changed {
            let at = repository.in_workspace(&at);
            if let Some((at, _)) = self.hold_in_commit(repository, &at, leaf)? {
                held.push(path::quoted(at));
            }
        }
        held.dedup();
        Ok(match held.is_empty() {
            true => String::new(),
            false => format!(" (touches held-back {})", some_of(held)),
        })
    }

    /// Why a commit that puts `leaf` at `at`, a path of the workspace, calls for care.
    pub(super) fn hold_in_commit<'p>(
        &self,
        repository: &Repository,
        at: &'p [u8],
        leaf: Option<Leaf>,
    ) -> Result<Option<Hold<'p>>> {
        let target = match leaf.filter(|leaf| leaf.mode.is_link()) {
            Some(link) => repository.history.objects.find(link.id)?,
            None => None,
        };
        let target = target.filter(|it| it.kind == Kind::Blob).map(|it| it.data);
        Ok(self.holds.of_committed(at, target.as_deref()))
    }
}

fn some_of(mut paths: Vec<String>) -> String {
    if paths.len() > NAMED {
        paths.splice(NAMED.., ["...".into()]);
    }
    paths.join(", ")
}

/// The workload's text, with all that could act on a terminal or pass for a new line spelt out.
fn readable(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let spell = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}
