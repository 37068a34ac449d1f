//! `apply --branch`: one new branch, and nothing else.

use super::checkout::INCOMPLETE;
use super::{RefEdit, Repository};
use crate::error::{Error, Result};
use crate::git::layout::BRANCHES;
use crate::git::refs::{self, Value};
use crate::plan::Planner;
use crate::plan::fate::{Fate, Wanted};

impl Planner<'_> {
    pub(in crate::plan) fn only_branch(
        &mut self,
        short: &str,
        repositories: &mut [Repository],
    ) -> Result<()> {
        let refuse = |problem: &str| Err(Error::Branch(problem.into()));
        let name = [BRANCHES, short.as_bytes()].concat();
        if !refs::is_valid_name(&name) || short.starts_with('-') || short == "HEAD" {
            return refuse(&format!("git does not take {short:?} for a branch's name"));
        } else if self.changes.is_empty() {
            return Ok(());
        }
        // The branch may name commits that the workload made in a submodule.
        for inner in repositories.iter_mut().filter(|it| !it.site.top.is_empty()) {
            inner.bring_objects(self.spool)?;
            self.write_git(inner)?;
        }
        let Some(repository) = repositories.iter_mut().find(|it| it.site.top.is_empty()) else {
            return refuse(
                "the workspace is not the top of a git repository; `agentrt apply` takes its files",
            );
        };
        if repository.config.uses_reftable() {
            return refuse(
                "the repository's refs are in a reftable; `agentrt apply` brings the commits, and names them",
            );
        }
        let Some(head) = repository.workload_head() else {
            return refuse("the workload's HEAD cannot be read; `agentrt apply` takes its files");
        };
        let base = repository.base.refs.head();
        repository.new_objects()?;
        if !self.compare_heads(repository, base.as_ref(), &head)? {
            return refuse(&format!("of the workload's HEAD, {INCOMPLETE}"));
        }
        self.list_commits(repository)?;
        let Some(tip) = self.commit_the_rest(repository, &head)? else {
            return refuse("the workload has made nothing that git can hold");
        };

        let old = repository.host.refs.get(&name).cloned();
        let new = Some(Value::Object(tip));
        let is_free = old.is_none()
            && !repository.host.is_checked_out(&name)
            && repository.host.has_room_for(&name, &[])?;
        if !is_free && old != new {
            return refuse(&format!(
                "the host has {short} already, or a branch in its way; choose another name"
            ));
        }
        let kept_out = "it is not in the branch, as it belongs to another repository";
        for (change, item) in self.changes.list.iter().zip(&mut self.items) {
            if change.is_in_git_dir() || !change.is_about_a_file() {
                item.wanted = Wanted::No;
            } else if item.wanted == Wanted::Yes
                && matches!(item.fate, Fate::Goes | Fate::Conflict(_))
            {
                item.fate = Fate::Waits(Some(kept_out));
            }
        }
        let word = repository.for_a_command(&name, tip);
        let id = tip.to_hex_with_len(12);
        self.findings.refs.push(format!("branch {word} is at {id}"));
        repository.change.edits.push(RefEdit { name, old, new });
        self.write_git(repository)
    }
}
