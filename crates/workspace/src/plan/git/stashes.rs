//! The list of stashes, which is a reflog, and so is merged entry by entry.

use super::Repository;
use super::checkout::INCOMPLETE;
use crate::error::Result;
use crate::git::layout::{BRANCHES, STASH};
use crate::git::refs::{self, Value};
use crate::plan::Planner;

const DROPS_STASHES: &str = "it drops stashes that the host had";

impl Planner<'_> {
    /// Stashes that the workload made are added to the host's. Dropping one of the host's is held back.
    pub(super) fn carry_stashes(&mut self, repository: &mut Repository) -> Result<()> {
        let at = repository.site.own(STASH);
        let mut dropped = repository.earlier_held.dropped_stashes.clone();
        if !self.is_asked_for(repository, &at) {
            repository.still_held.dropped_stashes = dropped;
            return Ok(());
        }
        let mut list = repository.host.stashes.clone();
        let has = |list: &[refs::Stash], commit: &Value| list.iter().any(|it| it.commit == *commit);
        let base = repository.base.stashes.clone().unwrap_or_default();
        if let Some(workloads) = repository.workload.stashes.clone() {
            if workloads.len() > refs::MAX_STASHES {
                return Err(crate::Error::Limit("more than 1,000 stashes"));
            }
            let gone = base.iter().filter(|stash| !has(&workloads, &stash.commit));
            dropped.extend(gone.map(|stash| stash.commit.clone()));
            for stash in workloads.into_iter().filter(|it| !has(&base, &it.commit)) {
                let Some(id) = stash.commit.object().filter(|_| !has(&list, &stash.commit)) else {
                    continue;
                };
                if self.is_whole(repository, BRANCHES, id)? {
                    list.push(stash);
                } else {
                    self.findings.conflicts.push((at.clone(), INCOMPLETE));
                    repository.has_arrived = false;
                }
            }
        }
        let added = list.len() - repository.host.stashes.len();
        if added > 0 {
            let entries = if added == 1 { "entry" } else { "entries" };
            let line = format!("the stash{} gains {added} {entries}", repository.place());
            self.findings.refs.push(line);
        }
        dropped.retain(|commit| has(&list, commit));
        if self.request.include_held {
            list.retain(|stash| !dropped.contains(&stash.commit));
        } else if !dropped.is_empty() {
            self.findings.held_back.push((at, DROPS_STASHES));
            repository.still_held.dropped_stashes = dropped;
        }
        if list != repository.host.stashes {
            repository.change.stashes = Some([repository.host.stashes.clone(), list]);
        }
        Ok(())
    }
}
