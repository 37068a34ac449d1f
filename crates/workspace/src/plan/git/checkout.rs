//! Whether the host's checkout follows the workload's. HEAD, its branch, the index and the files are
//! one thing: with some moved and some not, the next `git commit -a` would revert work.

use gix_hash::ObjectId;

use super::index::Staging;
use super::{RefEdit, Repository};
use crate::changes::hold::TRACKS_HIDDEN;
use crate::error::{Error, Result};
use crate::fs::{content, path};
use crate::git::history::Leaf;
use crate::git::layout::{self, BRANCHES, HEAD};
use crate::git::refs::Head;
use crate::plan::Planner;
use crate::plan::fate::{Fate, Item, Link, Tie, Wanted};

pub const INCOMPLETE: &str = "it needs an object that is missing or damaged, so it cannot arrive; \
    `agentrt discard ID .git` gives up the commits, and lets the files go";
const MIDWAY: &str = "the workload left a merge or a rebase half done, and the host has moved since; \
    finish it in the container, or take it as it stands with `agentrt apply ID --branch NAME`";
const IN_A_COMMIT: &str =
    "a commit changes it, so the checkout follows only with --include-held and no path";
const WAITS: &str =
    "the checkout stays as it is, since the workload's commits and files go together";
const WAITS_FOR_IT: &str = "it goes with the workload's commits, and one of their files waits";

/// How the work in a repository's working tree reaches the host.
pub enum Way {
    /// The request does not take in the checkout. Files that it names go as files.
    NotAsked,
    /// HEAD stays, so files go one by one.
    Files(Option<Staging>),
    /// HEAD moves, together with the files, if this item goes.
    Checkout {
        item: usize,
        head: Head,
        staging: Option<Staging>,
    },
    /// The host's checkout stays, and the work arrives as commits up to `tip`.
    Branch {
        head: Head,
        tip: Option<ObjectId>,
        why: &'static str,
    },
    /// The refs are in a reftable. They arrive as its files if this item goes.
    Reftable {
        item: usize,
        staging: Option<Staging>,
    },
}

impl<'a> Planner<'a> {
    pub(in crate::plan) fn choose_way(&mut self, repository: &mut Repository<'a>) -> Result<()> {
        let site = repository.site;
        let head = repository.workload_head();
        let branch = head.as_ref().and_then(|head| head.branch.as_deref());
        let is_asked = !repository.is_ignored
            && ([HEAD, layout::INDEX].into_iter().chain(branch))
                .any(|it| self.is_named(&site.own(it)));
        let names_a_ref =
            (self.named.iter()).any(|at| path::below(at, &site.own(b"refs")).is_some());
        if !is_asked && !names_a_ref {
            return Ok(());
        }
        self.allow_shallow_commits(repository);
        repository.bring_objects(self.spool)?;
        if !is_asked {
            return Ok(());
        } else if repository.config.uses_reftable() {
            repository.way = self.way_for_reftable(repository)?;
            return Ok(());
        }
        self.list_commits(repository)?;
        let base = repository.base.refs.head();
        let hosts = repository.host.refs.head();
        let (Some(head), Some(hosts)) = (head, hosts) else {
            // With a HEAD that cannot be read, there is no checkout to follow or to protect.
            repository.way = Way::Files(None);
            return Ok(());
        };
        if base.as_ref() != Some(&hosts) && self.workload_is_midway(repository) {
            repository.way = self.stuck(repository, head, MIDWAY);
            return Ok(());
        }
        let host_is_elsewhere = hosts.branch != head.branch && hosts.commit != head.commit;
        if head == hosts || Some(&head) == base.as_ref() && !host_is_elsewhere {
            if head != hosts {
                self.drop_checkout_files(repository);
            }
            let is_at_base = base.as_ref() == Some(&hosts);
            let staging = repository.staging(head.commit, is_at_base, None)?;
            repository.way = Way::Files(staging);
            return Ok(());
        }
        repository.way = self.follow_or_branch(repository, base, head, &hosts)?;
        Ok(())
    }

    /// For a workload whose HEAD is not the host's.
    fn follow_or_branch(
        &mut self,
        repository: &mut Repository<'a>,
        base: Option<Head>,
        head: Head,
        hosts: &Head,
    ) -> Result<Way> {
        if !self.compare_heads(repository, base.as_ref(), &head)? {
            return Ok(self.stuck(repository, head, INCOMPLETE));
        }
        self.name_unlisted_paths(repository);
        let mut staging = None;
        let obstacle = if base.as_ref() != Some(hosts) {
            Some("the host's HEAD has moved")
        } else if self.host_is_midway(repository)? {
            Some("the host is in the middle of a merge or a rebase")
        } else if !repository.can_check_out(&head)? {
            Some(
                "the host has moved that branch, has it in another worktree, or has one in its way",
            )
        } else {
            staging = repository.staging(hosts.commit, true, head.commit)?;
            let has_clashes = staging.as_ref().is_some_and(|staging| staging.has_clashes);
            has_clashes.then_some("the host has staged other changes to the same files")
        };
        if let Some(why) = obstacle {
            if self.workload_is_midway(repository) {
                return Ok(self.stuck(repository, head, MIDWAY));
            }
            let tip = self.commit_the_rest(repository, &head)?;
            self.drop_checkout_files(repository);
            return Ok(Way::Branch { head, tip, why });
        }
        let mut is_held = self.hold_committed_paths(repository)?;
        is_held |= self.hold_staged_secrets(repository, staging.as_ref());
        let item = self.tie_checkout(
            repository,
            if is_held {
                Fate::Waits(None)
            } else {
                Fate::Goes
            },
        );
        Ok(Way::Checkout {
            item,
            head,
            staging,
        })
    }

    /// Has the checkout wait, with all its files, as a conflict.
    fn stuck(&mut self, repository: &Repository, head: Head, reason: &'static str) -> Way {
        let at = repository.site.own(HEAD);
        self.findings.conflicts.push((at, reason));
        Way::Checkout {
            item: self.tie_checkout(repository, Fate::Waits(None)),
            head,
            staging: None,
        }
    }

    fn workload_is_midway(&self, repository: &Repository) -> bool {
        layout::unfinished_merges().any(|name| {
            let position = self.changes.position(&repository.site.own(name));
            position.is_some_and(|index| self.changes.list[index].new.is_some())
        })
    }

    /// Finds what the workload committed. Returns whether its HEAD can arrive whole.
    pub(super) fn compare_heads(
        &self,
        repository: &mut Repository,
        base: Option<&Head>,
        head: &Head,
    ) -> Result<bool> {
        if let Some(commit) = head.commit
            && !repository.bring(commit, self.spool)?
        {
            return Ok(false);
        }
        let history = &repository.history;
        let trees = history.tree(head.commit).and_then(|new| match base {
            Some(base) => match history.tree(base.commit) {
                // The host has dropped the base's commit, so its checkout has moved on anyway.
                Err(Error::MissingObject(_)) => Ok([new, new]),
                old => Ok([old?, new]),
            },
            None => Ok([new, new]),
        });
        match trees.and_then(|[old, new]| history.difference(old, new)) {
            Err(Error::MissingObject(_)) => return Ok(false),
            committed => repository.committed = committed?,
        }
        Ok(true)
    }

    fn allow_shallow_commits(&self, repository: &mut Repository) {
        let at = repository.site.own(b"shallow");
        if self
            .changes
            .position(&at)
            .is_some_and(|it| self.items[it].goes())
            && let Some(file) = self.changes.view.merged_file(&at)
            && let Ok(Some(text)) = content::read_bounded(&file, 1 << 20)
        {
            let lines = text.split(|&byte| byte == b'\n');
            repository.import.shallow = lines.flat_map(ObjectId::from_hex).collect();
        }
    }

    fn host_is_midway(&self, repository: &Repository) -> Result<bool> {
        let view = self.changes.view;
        for name in layout::UNFINISHED {
            let at = repository.site.own(name);
            if !view.is_untouched(view.baseline.stamp(&at), view.host_stamp(&at)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With such a commit checked out, `git restore` would write the held file, and `git push` send it.
    fn hold_committed_paths(&mut self, repository: &Repository) -> Result<bool> {
        let before = self.findings.held_back.len();
        for (at, &leaf) in repository
            .committed
            .iter()
            .filter(|_| !self.request.include_held)
        {
            let at = repository.in_workspace(at);
            if let Some((held, _)) = self.hold_in_commit(repository, &at, leaf)?
                && !self.host_has_leaf(&at, leaf)?
            {
                self.findings.held_back.push((held.into(), IN_A_COMMIT));
            }
        }
        Ok(self.findings.held_back.len() > before)
    }

    /// As after an `apply --include-held` of that path.
    pub(super) fn host_has_leaf(&self, at: &[u8], leaf: Option<Leaf>) -> Result<bool> {
        let view = self.changes.view;
        match (leaf, view.host_stamp(at)?) {
            _ if view.baseline.hides(at) => Ok(false),
            (Some(leaf), Some(stamp)) => {
                Ok(super::index::has_blob(view.host()?, at, &stamp, leaf.id))
            }
            (leaf, stamp) => Ok(leaf.is_none() && stamp.is_none()),
        }
    }

    pub(super) fn hold_staged_secrets(
        &mut self,
        repository: &Repository,
        staging: Option<&Staging>,
    ) -> bool {
        let mut added = staging.into_iter().flat_map(Staging::added);
        let hides = |at: &[u8]| {
            self.changes
                .view
                .baseline
                .hides(&repository.in_workspace(at))
        };
        let is_held = !self.request.include_held && added.any(hides);
        if is_held {
            let index = repository.site.own(layout::INDEX);
            self.findings.held_back.push((index, TRACKS_HIDDEN));
        }
        is_held
    }

    /// Adds the item that stands for the checkout.
    pub(super) fn tie_checkout(&mut self, repository: &Repository, fate: Fate<'a>) -> usize {
        let item = self.items.len();
        let wanted = Wanted::Yes;
        self.items.push(Item { wanted, fate });
        for (index, at) in self.working_tree(repository) {
            self.tie(index, item, Tie::Checkout, Link::OneWay);
            if repository.committed.contains_key(at) {
                self.tie(item, index, Tie::Together(WAITS_FOR_IT), Link::OneWay);
            }
        }
        for index in self.checkout_files(repository) {
            self.tie(index, item, Tie::Checkout, Link::OneWay);
            self.tie(item, index, Tie::Together(WAITS_FOR_IT), Link::OneWay);
        }
        let is_lost = |at: &Vec<u8>| {
            let at = repository.in_workspace(at);
            path::lineage(&at).any(|at| self.changes.view.unusable.contains_key(at))
        };
        if repository.committed.keys().any(is_lost) {
            self.items[item].fate = Fate::Waits(None);
        }
        item
    }

    /// Plans HEAD and the index. Returns whether HEAD's branch may move.
    pub(super) fn carry_checkout(&mut self, repository: &mut Repository) -> Result<bool> {
        let way = std::mem::replace(&mut repository.way, Way::NotAsked);
        let mut goes = false;
        match &way {
            Way::NotAsked => {}
            Way::Branch { .. } => repository.has_arrived = true,
            Way::Files(staging) => {
                repository.has_arrived = !self.hold_staged_secrets(repository, staging.as_ref());
                if let Some(staging) = staging.as_ref().filter(|_| repository.has_arrived) {
                    self.write_index(repository, staging)?;
                }
            }
            Way::Checkout { item, staging, .. } | Way::Reftable { item, staging } => {
                goes = self.items[*item].goes();
                repository.has_arrived = goes;
                if !goes {
                    self.findings.wait(&repository.site.git_dir, WAITS);
                } else if let Some(staging) = staging {
                    self.write_index(repository, staging)?;
                }
            }
        }
        match &way {
            Way::Checkout { head, .. } if goes => repository.move_head(head),
            Way::Reftable { .. } => self.finish_reftable(repository, goes)?,
            _ => {}
        }
        repository.way = way;
        Ok(goes)
    }
}

impl Repository<'_> {
    /// `None` if that is not a branch or a commit.
    pub(super) fn workload_head(&self) -> Option<Head> {
        let head = self.workload.refs.head()?;
        let is_branch = |name: &Vec<u8>| name.starts_with(BRANCHES);
        head.branch.as_ref().is_none_or(is_branch).then_some(head)
    }

    /// Whether the workload's branch can be the host's too, under its own name.
    fn can_check_out(&self, head: &Head) -> Result<bool> {
        let Some(branch) = &head.branch else {
            return Ok(true);
        };
        let hosts = self.host.refs.get(branch);
        let is_there = hosts == self.workload.refs.get(branch);
        Ok(!self.host.in_use.contains(branch)
            && (is_there
                || self.is_unmoved(branch, self.base.refs.get(branch)) && head.commit.is_some())
            && (hosts.is_some() || self.host.has_room_for(branch, &[])?))
    }

    fn move_head(&mut self, head: &Head) {
        for name in head.branch.as_deref().into_iter().chain([HEAD]) {
            self.change.checkout.push(RefEdit {
                name: name.into(),
                old: self.host.refs.get(name).cloned(),
                new: self.workload.refs.get(name).cloned(),
            });
        }
    }
}
