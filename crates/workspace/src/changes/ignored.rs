//! Which changes git ignores. `diff` only names those, and `apply` leaves them in the session.

use std::collections::HashMap;

use gix_index::entry::Flags;

use super::{Change, Changes};
use crate::fs::path;
use crate::git::Index;
use crate::git::ignore::{OuterRules, Rules};
use crate::plan::database;

/// The workload's indexes that have been read so far, by the number of their repository.
type Indexes = HashMap<usize, Option<Index>>;

impl Changes<'_> {
    /// For each change, the ignored file or directory that it is, or lies in.
    pub(crate) fn ignored_roots(&self) -> Vec<Option<&[u8]>> {
        let view = self.view;
        let outer = OuterRules::of(&view.source);
        let mut workloads = Rules::new(&outer, |at| view.merged_file(at));
        let mut hosts = Rules::new(&outer, |at| view.host.as_ref()?.file(at).ok());
        let mut staged = HashMap::new();
        let mut roots = Vec::with_capacity(self.list.len());
        for change in &self.list {
            let at = change.path.as_slice();
            let is_dir = !change.is_about_a_file();
            let mut root = workloads.root(at, is_dir);
            // `git clean` also deletes the rules by which a directory ignored itself.
            if change.new.is_none() {
                root = root.or_else(|| hosts.root(at, is_dir));
            }
            // Rules for a working tree say nothing of its own `.git`.
            let git_dir = crate::git::split_git_dir(at).map(|(git_dir, _)| git_dir);
            let root = root.filter(|root| git_dir.is_none_or(|git_dir| root.len() < git_dir.len()));
            let root = root.filter(|_| !self.is_tracked(change, &mut staged));
            roots.push(root.or_else(|| self.is_left_out(change, &mut staged).then_some(at)));
        }
        for (index, change) in self.list.iter().enumerate().rev() {
            let inside = &roots[self.beneath(&change.path)];
            if let Some(main) = database::main_file(&change.path).filter(|it| self.has_file(it)) {
                // A database's log goes where the database goes.
                let is_ignored = workloads.root(main, false).is_some()
                    && !self.bases.host_tracks(self.view, main);
                roots[index] = is_ignored.then(|| roots[index].unwrap_or(&change.path));
            } else if !change.is_about_a_file() && inside.iter().all(Option::is_some) {
                // A directory that holds only ignored files is no more to git than they are.
                roots[index] = roots[index].or(inside.first().copied().flatten());
            }
        }
        roots
    }

    pub(crate) fn has_file(&self, at: &[u8]) -> bool {
        let stamp = self.view.nodes.get(at).map(|node| node.stamp);
        (stamp.or(self.view.baseline.stamp(at))).is_some_and(|stamp| !stamp.is_dir())
    }

    /// The workload can edit the rules, but a file that either side tracks is never ignored.
    fn is_tracked(&self, change: &Change, indexes: &mut Indexes) -> bool {
        let staged = self.workloads_index(change, indexes);
        staged.is_some_and(|(index, at)| index.tracks(at))
            || change.base.is_some() && self.bases.host_tracks(self.view, &change.path)
    }

    /// A file that a sparse checkout takes out of the working tree is not deleted to git.
    fn is_left_out(&self, change: &Change, indexes: &mut Indexes) -> bool {
        change.new.is_none()
            && (self.workloads_index(change, indexes))
                .and_then(|(index, at)| index.entry(at))
                .is_some_and(|entry| entry.flags.contains(Flags::SKIP_WORKTREE))
    }

    /// Of the repository that `change` lies in, with the path that it has there.
    fn workloads_index<'c, 'i>(
        &self,
        change: &'c Change,
        indexes: &'i mut Indexes,
    ) -> Option<(&'i Index, &'c [u8])> {
        let mut sites = self.sites.iter().enumerate().rev();
        let (number, at) = sites
            .find_map(|(number, site)| Some((number, path::below(&change.path, &site.top)?)))?;
        let load = || self.view.index_in(&self.sites[number].git_dir);
        Some((indexes.entry(number).or_insert_with(load).as_ref()?, at))
    }
}
