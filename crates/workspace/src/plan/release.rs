//! What leaves the session once the host has it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Planner;
use super::fate::Wanted;
use super::git::{HeldRefs, Repository};
use crate::changes::Change;
use crate::error::Result;
use crate::fs::path;
use crate::git::layout::{self, Part};
use crate::layer::view::Place;

/// The journal stores this, so its shape is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
pub struct Release {
    /// The outermost entries that leave the upper layer, for the journal's.
    pub roots: Vec<Vec<u8>>,
    /// Every path that is no longer a change. `undo` gives these their old baseline back.
    pub paths: Vec<Vec<u8>>,
    /// The paths that leave the baseline.
    pub forgotten: Vec<Vec<u8>>,
    /// The refs that are held back from now on, and those that were.
    pub held_refs: Vec<u8>,
    pub earlier_held_refs: Vec<u8>,
    pub leaves_only_ignored: bool,
    /// Whether any work leaves as a commit, and not as a file.
    pub has_committed: bool,
}

impl Planner<'_> {
    pub(super) fn release(&mut self, repositories: &[Repository]) -> Result<()> {
        let changes = self.changes;
        let view = self.changes.view;
        let staying = changes.list.iter().zip(&self.items);
        let staying = staying.filter(|(change, item)| change.is_plain() && !item.arrives());
        let staying: Vec<_> = staying.map(|(change, _)| change).collect();
        // A new name for an unchanged file is linked to it only if the layer keeps both.
        let files: HashSet<_> = staying
            .iter()
            .copied()
            .filter_map(Change::link_group)
            .collect();
        let other_names = view.nodes.iter().filter(|(at, node)| {
            node.link_group().is_some_and(|file| files.contains(&file))
                && changes.position(at).is_none()
        });
        // Until all of a repository has arrived, the session keeps even the objects that have: nothing
        // on the host may lead to them yet, and `git gc` would drop them.
        let unfinished = repositories.iter().filter(|it| !it.has_arrived);
        let git_data = unfinished.flat_map(|repository| {
            let git_dir = &repository.site.git_dir;
            let touched = view.touched_beneath(git_dir);
            touched.filter(|at| layout::part(&at[git_dir.len() + 1..]) == Part::Data)
        });
        let kept = (staying.iter().map(|change| &change.path))
            .chain(other_names.map(|(at, _)| at))
            .chain(git_data)
            .chain(&changes.over_hidden)
            .chain(view.unusable.keys());
        let mut needed = HashSet::from([&b""[..]]);
        for at in kept {
            path::lineage(at).all(|at| needed.insert(at));
        }

        let is_free = |at: &&Vec<u8>| !needed.contains(at.as_slice());
        let stored = view
            .nodes
            .iter()
            .filter(|(_, node)| node.place == Place::Upper);
        let entries = stored.map(|(at, _)| at).chain(&view.whiteouts);
        let roots = (entries.filter(is_free))
            .filter(|at| needed.contains(path::parent(at)) && !view.is_in_renamed_dir(at));
        let paths = view.nodes.keys().chain(&view.removed).filter(is_free);

        // A deletion may share its whiteout with one that stays, and must not be made again as a file.
        let committed = changes.list.iter().zip(&self.items);
        let committed = committed.filter(|(_, item)| item.wanted == Wanted::Committed);
        let committed: Vec<_> = committed.map(|(change, _)| change).collect();
        let deleted = committed
            .iter()
            .filter(|it| it.new.is_none())
            .map(|it| &it.path);
        let mut forgotten: Vec<_> = deleted.filter(is_free).cloned().collect();
        // With no HEAD in the baseline, what stays counts as changes to whatever the host has checked out.
        let arrived = repositories.iter().filter(|it| it.leaves_its_base());
        forgotten.extend(arrived.map(|it| it.site.own(layout::HEAD)));
        if needed.len() == 1 {
            forgotten.clear();
        }

        self.plan.release = Release {
            roots: roots.cloned().collect(),
            paths: paths.cloned().collect(),
            forgotten,
            held_refs: HeldRefs::encode(repositories.iter().map(|it| &it.still_held))?,
            earlier_held_refs: view.held_refs.clone(),
            leaves_only_ignored: self.remaining(repositories) == 0,
            has_committed: !committed.is_empty(),
        };
        Ok(())
    }
}
