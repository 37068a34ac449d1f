//! Withholding git's own copies of credentials that were never committed.
//!
//! `git add` and `git stash` store a file among the objects, where `git show` finds it although the file itself
//! is hidden. So such an object is hidden too, and the workload's index does not name it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use agentrt_policy::credential::{Detector, Likelihood, Screened};
use gix_hash::ObjectId;

use super::budget::{Budget, LARGEST_LIKELY};
use super::scan::Scan;
use super::{Contents, Reason, Survey};
use crate::error::Result;
use crate::fs::{Tree, path};
use crate::git::objects::loose_path;
use crate::git::uncommitted::{Uncommitted, Version};
use crate::git::worktree::DOT_GIT;
use crate::git::{self, Location, layout};
use crate::hide::Verdict;

/// So many of a repository's linked worktrees are looked into.
const MOST_WORKTREES: usize = 50;
/// So many withheld files are looked for among the objects.
const MOST_WITHHELD: usize = 200;

/// A repository that has files or objects in the mount.
pub struct Repository {
    common_dir: PathBuf,
    checkouts: Vec<Location>,
    uncommitted: Uncommitted,
    /// The blobs that have been committed lately. `None` if they are unknown.
    history: OnceCell<Option<HashSet<ObjectId>>>,
    /// The objects that hold a credential, and that no commit needs.
    secret: HashSet<ObjectId>,
}

impl Repository {
    /// Whether the object is in no commit, and can be kept from the workload.
    fn can_hide(&self, id: ObjectId) -> bool {
        let history = || self.uncommitted.recent_history(&self.checkouts).ok();
        !id.is_empty_blob()
            && self.uncommitted.is_only_loose(id)
            && (self.history.get_or_init(history).as_ref()).is_some_and(|it| !it.contains(&id))
    }
}

impl Survey<'_> {
    /// Takes the credentials that are only staged out of each index, so that their files count as git's no more.
    /// `tree` is at `base`.
    pub(super) fn unstage_credentials(
        &mut self,
        detector: &Detector,
        (tree, base): (&Tree, &[u8]),
        scan: &mut Scan,
    ) -> Vec<Repository> {
        let mut repositories = self.repositories(base, scan);
        let mut budget = Budget::default();
        for repository in &mut repositories {
            for checkout in repository.checkouts.clone() {
                let Some(index) = self.patterns.repositories.index_of(&checkout.top) else {
                    continue;
                };
                let staged = repository.uncommitted.staged(&checkout, index);
                let staged = self.or_note(staged, &checkout);
                let mut secret =
                    self.secret_among(staged, detector, repository, &checkout, &mut budget);
                secret.retain(|it| repository.can_hide(it.id));
                repository.secret.extend(secret.iter().map(|it| it.id));
                if let Some(index) = self.patterns.repositories.index_of(&checkout.top)
                    && !secret.is_empty()
                {
                    index.unstage(&secret);
                    let shown = index.clone().into_bytes(false);
                    scan.frozen
                        .extend(self.index_in(tree, base, &checkout).zip(shown));
                }
            }
            self.find_stashed(detector, repository, &mut budget);
        }
        repositories
    }

    fn find_stashed(
        &mut self,
        detector: &Detector,
        repository: &mut Repository,
        budget: &mut Budget,
    ) {
        let checkout = repository.checkouts[0].clone();
        let stashed = self.or_note(repository.uncommitted.stashed(), &checkout);
        let mut packed = None;
        for version in self.secret_among(stashed, detector, repository, &checkout, budget) {
            if repository.can_hide(version.id) {
                repository.secret.insert(version.id);
            } else if version.committed.is_none()
                && repository.uncommitted.objects().is_packed(version.id)
            {
                packed = Some(version.path);
            }
        }
        if let Some(at) = packed.filter(|_| repository.common_dir.starts_with(&self.source)) {
            self.notes.push(format!(
                "a stash in {} holds {}, and git has packed it, so the workload can read it: drop that stash, and run \
                 `git gc --prune=now`",
                path::quoted(path::bytes(&checkout.top)),
                path::quoted(&at)
            ));
        }
    }

    /// Hides the objects that were found before, and those of the files that `scan` withholds. One of those is
    /// left behind when a file is staged by mistake, and taken back.
    pub(super) fn hide_gits_copies(
        &mut self,
        repositories: Vec<Repository>,
        (tree, base): (&Tree, &[u8]),
        scan: &mut Scan,
    ) {
        let mut hidden = BTreeSet::new();
        for mut repository in repositories {
            let Some(objects) = self.in_tree(base, &repository.common_dir.join("objects")) else {
                continue;
            };
            let hash = repository.uncommitted.objects().hash;
            let contents = self.withheld_from(&repository, (tree, base), scan);
            let ids = contents.iter().filter_map(|it| git::blob_id(hash, it));
            let ids: Vec<_> = ids.filter(|&id| repository.can_hide(id)).collect();
            repository.secret.extend(ids);

            // A staged template may have the same content as its untouched copy.
            for checkout in repository.checkouts.iter() {
                if let Some(index) = self.patterns.repositories.index_of(&checkout.top)
                    && !repository.secret.is_empty()
                {
                    index
                        .entries()
                        .for_each(|(_, it)| _ = repository.secret.remove(&it.id));
                }
            }
            hidden.extend(
                repository
                    .secret
                    .iter()
                    .map(|&id| path::join(&objects, &loose_path(id))),
            );
        }
        hidden.retain(|at| {
            self.patterns
                .judge_from_the_top(&path::join(base, at), false)
                == Verdict::Show
        });
        if !hidden.is_empty() {
            scan.entries.retain(|it| !hidden.contains(&it.path));
        }
        for at in hidden {
            scan.withhold(at, Reason::GitsCopy, None);
        }
    }

    /// The contents of the files that are withheld from the checkouts of `repository`. A checkout outside the
    /// mount has not been searched, so only the likeliest names at its top are tried.
    fn withheld_from(
        &self,
        repository: &Repository,
        (tree, base): (&Tree, &[u8]),
        scan: &Scan,
    ) -> Vec<Vec<u8>> {
        let mut contents = Vec::new();
        for Location { top, .. } in &repository.checkouts {
            if let Some(top) = self.in_tree(base, top) {
                let withheld = scan.withheld.iter().map(|it| it.path.as_slice());
                let own = withheld.filter(|at| {
                    path::below(at, &top).is_some() && git::split_git_dir(at).is_none()
                });
                contents.extend(
                    own.take(MOST_WITHHELD)
                        .filter_map(|at| tree.read(at, LARGEST_LIKELY).ok()?),
                );
            } else if let Ok(outside) = Tree::open(top) {
                let names = self.patterns.hide.likely_paths().map(str::as_bytes);
                let found =
                    names.filter_map(|at| Some((at, outside.read(at, LARGEST_LIKELY).ok()??)));
                let hidden =
                    found.filter(|(at, _)| self.patterns.judge_name(top, at) == Verdict::Hide);
                contents.extend(hidden.map(|(_, content)| content));
            }
        }
        contents
    }

    /// The repositories of which `scan` has a working tree or the objects, and the one that it lies in.
    fn repositories(&mut self, base: &[u8], scan: &Scan) -> Vec<Repository> {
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
            // What any checkout has staged is among the objects that all share.
            if self.in_tree(base, &common_dir.join("objects")).is_some() {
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
                        common_dir,
                        checkouts: checkouts.into_values().collect(),
                        uncommitted,
                        history: OnceCell::new(),
                        secret: HashSet::new(),
                    }),
            );
        }
        repositories
    }

    /// Those of `versions` that have a hidden name, or a credential that their commit does not have.
    fn secret_among(
        &mut self,
        versions: Vec<Version>,
        detector: &Detector,
        repository: &Repository,
        checkout: &Location,
        budget: &mut Budget,
    ) -> Vec<Version> {
        let mut secret = Vec::new();
        let mut suspects = Vec::new();
        for version in versions {
            match self.patterns.judge_name(&checkout.top, &version.path) {
                Verdict::Hide => secret.push(version),
                Verdict::Show => {
                    suspects.push((Likelihood::of(path::name(&version.path)), version))
                }
                _ => {}
            }
        }
        suspects.sort_by_key(|(likelihood, _)| *likelihood);
        let objects = repository.uncommitted.objects();
        for (likelihood, version) in suspects {
            let Some(largest) = budget.largest(likelihood) else {
                self.unread += 1;
                continue;
            };
            let content = objects.short_blob(version.id, largest);
            budget.spend(content.as_deref());
            self.unread += usize::from(content.is_none());
            let screen = |content: &[u8], public: &[u8]| {
                detector.screen(path::name(&version.path), content, public)
            };
            let committed = || objects.short_blob(version.committed?.id, LARGEST_LIKELY);
            if let Some(content) = content
                && screen(&content, b"") != Screened::Whole
                && screen(&content, &committed().unwrap_or_default()) != Screened::Whole
            {
                secret.push(version);
            }
        }
        secret
    }

    /// A repository that is damaged, or past a limit, is shown as it is.
    fn or_note(&mut self, versions: Result<Vec<Version>>, checkout: &Location) -> Vec<Version> {
        versions.unwrap_or_else(|error| {
            self.notes.push(format!(
                "what is staged or stashed in {} was not searched for credentials: {error}",
                path::quoted(path::bytes(&checkout.top))
            ));
            Vec::new()
        })
    }

    /// Where the tree at `base` has the index of `checkout`.
    fn index_in(&self, tree: &Tree, base: &[u8], checkout: &Location) -> Option<Vec<u8>> {
        match tree.graft().is_some() && checkout.top == self.source {
            true => Some(path::join(DOT_GIT, layout::INDEX)),
            false => self.in_tree(base, &checkout.git_dir.join(path::native(layout::INDEX))),
        }
    }

    fn in_tree(&self, base: &[u8], file: &Path) -> Option<Vec<u8>> {
        path::within(&self.host_path(base), file)
    }
}
