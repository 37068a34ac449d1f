//! The repositories that a mount shows a part of, for the search of what they have not committed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::scan::Scan;
use super::{Contents, Survey};
use crate::fs::{Tree, path};
use crate::git::uncommitted::Uncommitted;
use crate::git::worktree::DOT_GIT;
use crate::git::{Location, layout};
use crate::hide::Verdict;

/// So many of a repository's linked worktrees are looked into.
const MOST_WORKTREES: usize = 50;

pub struct Repository {
    /// Where the mount has its objects, if it has.
    pub objects: Option<Vec<u8>>,
    /// Where the mount has the directory with its refs, if it has.
    pub refs: Option<Vec<u8>>,
    /// There is at least one.
    pub checkouts: Vec<Location>,
    pub uncommitted: Uncommitted,
    /// The objects that hold a credential, and that no commit needs.
    pub secret: HashSet<ObjectId>,
    /// The tops of the checkouts whose indexes have lost an entry for that.
    pub unstaged_in: Vec<PathBuf>,
    /// The blobs that have been committed lately. `None` if they are unknown.
    history: OnceCell<Option<HashSet<ObjectId>>>,
}

impl Repository {
    /// Whether the object is in no commit, and can be kept from the workload. One in a pack cannot.
    pub fn can_hide(&self, id: ObjectId) -> bool {
        let history = || self.uncommitted.recent_history(&self.checkouts).ok();
        !id.is_empty_blob()
            && self.uncommitted.is_loose(id)
            && !self.uncommitted.objects().is_packed(id)
            && (self.history.get_or_init(history).as_ref()).is_some_and(|it| !it.contains(&id))
    }
}

impl Survey<'_> {
    /// The repositories of which `scan` has a working tree or the objects, and the one that it lies in.
    pub(super) fn repositories(
        &mut self,
        tree: &Tree,
        base: &[u8],
        scan: &Scan,
    ) -> Vec<Repository> {
        if matches!(
            self.staging.contents,
            Contents::System | Contents::Toolchain
        ) {
            return Vec::new();
        }
        let here = self.host_path(base);
        let shown = scan.entries.iter().filter(|it| it.verdict == Verdict::Show);
        let dot_gits =
            shown.filter(|it| it.path.ends_with(DOT_GIT) && path::name(&it.path) == DOT_GIT);
        let tops = dot_gits.map(|it| self.host_path(&path::join(base, path::parent(&it.path))));
        let mut found = BTreeMap::<PathBuf, BTreeMap<PathBuf, Location>>::new();
        for checkout in tops
            .filter_map(|top| Location::at(&top))
            .chain(Location::around(&here))
        {
            if let Ok(common_dir) = checkout.common_dir().canonicalize() {
                found
                    .entry(common_dir)
                    .or_default()
                    .insert(checkout.top.clone(), checkout);
            }
        }
        // A bare repository has no working tree around its objects.
        if let (Contents::Objects, Some(common_dir)) = (self.staging.contents, here.parent()) {
            found.entry(common_dir.into()).or_default();
        }

        let mut repositories = Vec::new();
        for (common_dir, mut checkouts) in found {
            let objects = self.in_tree(base, &common_dir.join("objects"));
            let refs = match tree
                .graft()
                .is_some_and(|it| it.shared.root() == common_dir)
            {
                true => Some(DOT_GIT.into()),
                false => self.in_tree(base, &common_dir),
            };
            // What any checkout has staged is among the objects that all share.
            if objects.is_some() {
                let linked = Location::linked_to(&common_dir).take(MOST_WORKTREES);
                checkouts.extend(linked.map(|it| (it.top.clone(), it)));
            }
            let known = &mut self.patterns.repositories;
            let hash = checkouts
                .keys()
                .find_map(|top| Some(known.index_of(top)?.state.object_hash()));
            // Without an index, nothing has been staged.
            let uncommitted = hash.and_then(|hash| Uncommitted::open(&common_dir, hash).ok());
            repositories.extend(
                uncommitted
                    .filter(|it| !it.has_reftable())
                    .map(|uncommitted| Repository {
                        objects,
                        refs,
                        unstaged_in: Vec::new(),
                        checkouts: checkouts.into_values().collect(),
                        uncommitted,
                        history: OnceCell::new(),
                        secret: HashSet::new(),
                    }),
            );
        }
        repositories
    }

    /// Where the tree at `base` has the index of `checkout`.
    pub(super) fn index_in(
        &self,
        tree: &Tree,
        base: &[u8],
        checkout: &Location,
    ) -> Option<Vec<u8>> {
        match tree.graft().is_some() && checkout.top == self.source {
            true => Some(path::join(DOT_GIT, layout::INDEX)),
            false => self.in_tree(base, &checkout.git_dir.join(path::native(layout::INDEX))),
        }
    }

    pub(super) fn in_tree(&self, base: &[u8], file: &Path) -> Option<Vec<u8>> {
        path::within(&self.host_path(base), file)
    }
}
