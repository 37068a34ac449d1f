//! The host's index, with what the workload staged.
//!
//! Only paths, modes and ids are taken from the workload's index. Its cached `stat`, its cached trees
//! and its flags could make git on the host overlook a changed file, or commit another than is staged.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gix_hash::ObjectId;
use gix_index::entry::{Flags, Mode, Stat};

use super::Repository;
use super::host::{HostRefs, lock_for};
use super::import::is_safe_name;
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::history::Leaf;
use crate::git::layout::{self, Site};
use crate::git::{self, Index};
use crate::plan::Planner;
use crate::plan::step::{Put, Step};

/// A longer file is left for git to hash.
const MAX_HASHED: u64 = 16 << 20;

/// What is staged at one path: one entry, or several in a conflict, or none.
type Staged = Vec<(Flags, Mode, ObjectId)>;

/// The paths at which the workload's index is to count, and not the host's.
pub struct Staging {
    /// With the stamp of its file. `None` if it cannot be read.
    hosts: Option<(Index, Option<Stamp>)>,
    taken: BTreeMap<Vec<u8>, Staged>,
    /// Of those, the ones that a sparse checkout leaves out of the working tree.
    skipped: HashSet<Vec<u8>>,
    /// Whether both sides staged different things at some path. The host's stays there.
    pub has_clashes: bool,
}

impl Staging {
    pub fn takes(&self, at: &[u8]) -> bool {
        self.taken.contains_key(at)
    }

    /// The paths that the host does not track yet.
    pub fn added(&self) -> impl Iterator<Item = &[u8]> {
        let staged = self.taken.iter().filter(|(_, staged)| !staged.is_empty());
        let paths = staged.map(|(at, _)| at.as_slice());
        paths.filter(|at| {
            !self
                .hosts
                .as_ref()
                .is_some_and(|(index, _)| index.tracks(at))
        })
    }
}

fn staged_in(index: &Index) -> BTreeMap<Vec<u8>, Staged> {
    let mut all = BTreeMap::<_, Staged>::new();
    for (at, entry) in index.entries() {
        let flags = entry.flags & (Flags::STAGE_MASK | Flags::INTENT_TO_ADD);
        all.entry(at.into())
            .or_default()
            .push((flags, entry.mode, entry.id));
    }
    all
}

impl Repository<'_> {
    fn staged_by(&self, commit: Option<ObjectId>) -> Result<BTreeMap<Vec<u8>, Staged>> {
        let leaves = self.history.leaves(self.history.tree(commit)?)?;
        let staged = |leaf: Leaf| vec![(Flags::empty(), Mode::from(leaf.mode), leaf.id)];
        Ok(leaves
            .into_iter()
            .map(|(at, leaf)| (at, staged(leaf)))
            .collect())
    }

    /// Merges the two indexes, which both started from the commit `base`. `is_at_base` says that the
    /// host's HEAD has not moved. `fallback` stands in for a workload's index that cannot be read.
    pub(super) fn staging(
        &self,
        base: Option<ObjectId>,
        is_at_base: bool,
        fallback: Option<ObjectId>,
    ) -> Result<Option<Staging>> {
        if !self.has_staged {
            return Ok(None);
        }
        let own = self.view.index_in(&self.site.git_dir);
        let own = own.filter(|index| index.state.object_hash() == self.host.hash);
        let workloads = match (&own, fallback) {
            (Some(index), _) => staged_in(index),
            (None, Some(_)) => self.staged_by(fallback)?,
            (None, None) => return Ok(None),
        };
        let is_skipped =
            |(_, entry): &(_, &gix_index::Entry)| entry.flags.contains(Flags::SKIP_WORKTREE);
        let skipped = own.iter().flat_map(Index::entries).filter(is_skipped);
        let mut staging = Staging {
            hosts: None,
            taken: BTreeMap::new(),
            skipped: skipped.map(|(at, _)| at.into()).collect(),
            has_clashes: true,
        };
        let (Some(index), stamp) = self.host.index()? else {
            return Ok(Some(staging));
        };
        let hosts = staged_in(&index);
        let shown = || self.view.baseline.shown_index(self.site);
        let common = if is_at_base && self.host_has_staged_nothing(&index) {
            hosts.clone()
        } else if let Some(shown) = is_at_base.then(shown).flatten() {
            staged_in(&shown)
        } else {
            match self.staged_by(base) {
                Err(Error::MissingObject(_)) => return Ok(Some(staging)),
                common => common?,
            }
        };
        staging.has_clashes = false;
        for at in workloads
            .keys()
            .chain(hosts.keys())
            .collect::<BTreeSet<_>>()
        {
            let [workloads, hosts, common] = [&workloads, &hosts, &common].map(|all| all.get(at));
            if workloads == hosts || workloads == common {
                continue;
            } else if hosts == common {
                staging
                    .taken
                    .insert(at.clone(), workloads.cloned().unwrap_or_default());
            } else {
                staging.has_clashes = true;
            }
        }
        let mut taken = staging.taken.values().flatten();
        if !index.state.is_sparse() && taken.any(|(_, mode, _)| mode.is_sparse()) {
            staging.taken.clear();
            staging.has_clashes = true;
        }
        staging.hosts = Some((index, stamp));
        Ok(Some(staging))
    }

    pub(super) fn host_has_staged_nothing(&self, index: &Index) -> bool {
        match self
            .view
            .baseline
            .records
            .get(&self.site.own(layout::INDEX))
        {
            Some(base) => base.identity == index.digest(),
            None => index.state.entries().is_empty(),
        }
    }
}

impl Planner<'_> {
    pub(super) fn write_index(
        &mut self,
        repository: &mut Repository,
        staging: &Staging,
    ) -> Result<()> {
        let (Some(spool), Some((index, stamp))) = (self.spool, &staging.hosts) else {
            return Ok(());
        };
        let mut taken = BTreeMap::new();
        for (at, staged) in &staging.taken {
            // A file that stays in the session must not reach the host's next commit by being staged.
            let item = self.changes.position(&repository.in_workspace(at));
            let mut is_fit = item.is_none_or(|item| self.items[item].goes());
            for &(flags, mode, id) in staged {
                is_fit &= is_safe_path(at, mode)
                    && (mode.is_submodule()
                        || flags.contains(Flags::INTENT_TO_ADD)
                        || repository.bring(id, self.spool)?
                        || repository.config.is_partial_clone());
            }
            if is_fit {
                taken.insert(at.as_slice(), staged);
            }
        }
        if taken.is_empty() {
            return Ok(());
        }

        let mut merged = index.clone();
        merged.forget_racy_stats();
        merged
            .state
            .remove_entries(|_, at, _| taken.contains_key::<[u8]>(at));
        for (at, staged) in taken {
            let is_absent = self
                .changes
                .view
                .merged_file(&repository.in_workspace(at))
                .is_none();
            for &(mut flags, mode, id) in staged {
                flags.set(
                    Flags::SKIP_WORKTREE,
                    is_absent && staging.skipped.contains(at),
                );
                flags.set(
                    Flags::EXTENDED,
                    flags.intersects(Flags::SKIP_WORKTREE | Flags::INTENT_TO_ADD),
                );
                (merged.state).dangerously_push_entry(Stat::default(), id, flags, mode, at.into());
            }
        }
        merged.state.sort_entries();
        let site = repository.site;
        let staged = merged.digest();
        let bytes = merged
            .into_bytes(false)
            .ok_or(Error::Limit("an index that cannot be written"))?;
        let mode = stamp.map_or(repository.host.file_mode, |stamp| stamp.mode & 0o666);
        let mut step = Step::made(&site.own(layout::INDEX), *stamp, mode, &bytes, spool)?;
        if let Put::Entry(entry) = &mut step.put {
            entry.staged = Some(staged);
        }
        self.plan.steps.push(step);
        self.plan.locks.push(lock_for(site, layout::INDEX));
        Ok(())
    }
}

fn is_safe_path(at: &[u8], mode: Mode) -> bool {
    let at = at
        .strip_suffix(b"/")
        .filter(|_| mode.is_sparse())
        .unwrap_or(at);
    let (dir, name) = path::split(at);
    mode.to_tree_entry_mode().is_some()
        && is_safe_name(name, mode == Mode::SYMLINK)
        && (at == name
            || dir
                .split(|&byte| byte == b'/')
                .all(|name| is_safe_name(name, false)))
}

/// Whether the host's file or link at `at` holds the blob `id`.
pub fn has_blob(host: &Tree, at: &[u8], stamp: &Stamp, id: ObjectId) -> bool {
    let content = match stamp.kind {
        Kind::File => host.read(at, MAX_HASHED).ok().flatten(),
        Kind::Symlink => host.link_target(at).ok(),
        _ => None,
    };
    content.is_some_and(|content| git::blob_id(id.kind(), &content) == Some(id))
}

/// The index of `site` as `git update-index --refresh` would leave it, once the files at `written`
/// have been. Without this, git's plumbing would call them modified until the next `git status`.
pub fn refreshed(host: &Tree, site: &Site, written: &HashSet<&[u8]>) -> Result<Option<Vec<u8>>> {
    let (Some(mut index), Some(_)) = HostRefs::read(host, site)?.index()? else {
        return Ok(None);
    };
    index.forget_racy_stats();
    for (entry, at) in index.state.entries_mut_with_paths() {
        let at = path::join(&site.top, at);
        if (entry.stat == Stat::default() || written.contains(at.as_slice()))
            && entry.stage_raw() == 0
            && let Ok(stat) = host.stat(&at)
            && has_blob(host, &at, &Stamp::from(&stat), entry.id)
        {
            entry.stat = git::stat_of(&Stamp::from(&stat), (stat.st_uid, stat.st_gid));
        }
    }
    Ok(index.into_bytes(false))
}
