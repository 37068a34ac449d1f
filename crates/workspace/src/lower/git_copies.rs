//! Withholding git's own copies of credentials that were never committed.
//!
//! `git add` and `git stash` store a file among the objects, where `git show` finds it although the file itself
//! is hidden. So such an object is hidden too, and neither the workload's index nor its stashes name it.

use std::collections::BTreeSet;

use agentrt_policy::credential::{Detector, Likelihood};

use super::budget::{Budget, LARGEST_LIKELY};
use super::repositories::Repository;
use super::scan::Scan;
use super::screen::redact;
use super::{Reason, Survey};
use crate::error::Result;
use crate::fs::{Tree, path};
use crate::git::layout::{STASH, STASH_LOG};
use crate::git::objects::loose_path;
use crate::git::refs::stash_log;
use crate::git::uncommitted::{Version, autostashes};
use crate::git::{self, Location};
use crate::hide::Verdict;

/// So many of the latest stashes are looked into.
const MOST_STASHES: usize = 50;
/// So many withheld files are looked for among the objects.
const MOST_WITHHELD: usize = 200;

impl Survey<'_> {
    /// Takes the credentials that are only staged out of each index, so that their files count as git's no more.
    pub(super) fn unstage_credentials(
        &mut self,
        repository: &mut Repository,
        detector: &Detector,
        budget: &mut Budget,
    ) {
        for checkout in repository.checkouts.clone() {
            let Some(index) = self.patterns.repositories.index_of(&checkout.top) else {
                continue;
            };
            let staged = repository.uncommitted.staged(&checkout, index);
            let staged = self.or_note(staged, &checkout);
            let mut secret = self.secret_among(staged, detector, repository, &checkout, budget);
            // `git add --intent-to-add` stages the empty blob, which leaves the index and is not hidden.
            secret.retain(|it| it.id.is_empty_blob() || repository.can_hide(it.id));
            let ids = secret.iter().map(|it| it.id);
            repository
                .secret
                .extend(ids.filter(|id| !id.is_empty_blob()));
            if let Some(index) = self.patterns.repositories.index_of(&checkout.top)
                && !secret.is_empty()
            {
                index.unstage(&secret);
                repository.unstaged_in.push(checkout.top);
            }
        }
    }

    /// Takes the stashes that hold a credential out of the workload's list. With an object missing, popping one
    /// would fail halfway.
    pub(super) fn drop_stashes(
        &mut self,
        repository: &mut Repository,
        detector: &Detector,
        budget: &mut Budget,
        scan: &mut Scan,
    ) {
        if repository.objects.is_none() && repository.refs.is_none() {
            return;
        }
        let checkout = repository.checkouts[0].clone();
        let mut list = self.or_note(repository.uncommitted.stashes(), &checkout);
        let listed = list.len();
        let latest = list
            .iter()
            .rev()
            .take(MOST_STASHES)
            .filter_map(|it| it.commit.object());
        let stashes: Vec<_> = latest
            .chain(repository.checkouts.iter().flat_map(autostashes))
            .collect();
        let mut packed = None;
        for stash in stashes {
            let stashed = self.or_note(repository.uncommitted.stashed(stash), &checkout);
            for version in self.secret_among(stashed, detector, repository, &checkout, budget) {
                if repository.can_hide(version.id) {
                    repository.secret.insert(version.id);
                    list.retain(|it| it.commit.object() != Some(stash));
                } else if version.committed.is_none()
                    && repository.uncommitted.objects().is_packed(version.id)
                {
                    packed = Some(version.path);
                }
            }
        }
        let Some(git_dir) = &repository.refs else {
            return;
        };
        let place = path::quoted(path::bytes(&checkout.top));
        self.notes.extend(packed.map(|at| format!(
            "a stash in {place} holds {}, and git has packed it, so the workload can read it: drop that stash, and run \
             `git gc --prune=now`",
            path::quoted(&at)
        )));
        if list.len() == listed {
            return;
        }
        self.notes.push(format!(
            "the workload does not see {} of the stashes in {place}, which hold a credential",
            listed - list.len()
        ));
        let [log, latest] = [STASH_LOG, STASH].map(|inner| path::join(git_dir, inner));
        if let Some(last) = list.last() {
            let hash = repository.uncommitted.objects().hash;
            scan.frozen.extend([
                (latest, last.commit.clone().into()),
                (log, stash_log(&list, hash)),
            ]);
        } else {
            scan.entries
                .retain(|it| it.path != log && it.path != latest);
            scan.absent.extend([log, latest]);
        }
    }

    /// Gives the workload each index that differs from the host's. In those, a tracked file that is withheld
    /// counts as unchanged, or else `git commit -a` would commit the redaction.
    pub(super) fn show_indexes(
        &mut self,
        repository: &Repository,
        (tree, base): (&Tree, &[u8]),
        scan: &mut Scan,
    ) {
        for checkout in &repository.checkouts {
            let (Some(top), Some(at)) = (
                self.in_tree(base, &checkout.top),
                self.index_in(tree, base, checkout),
            ) else {
                continue;
            };
            let Some(index) = self.patterns.repositories.index_of(&checkout.top) else {
                continue;
            };
            let mut differs = repository.unstaged_in.contains(&checkout.top);
            for withheld in scan
                .withheld
                .iter()
                .filter(|it| matches!(it.reason, Reason::Redacted | Reason::Credential))
            {
                differs |=
                    path::below(&withheld.path, &top).is_some_and(|it| index.assume_unchanged(it));
            }
            let shown = differs.then(|| index.clone().into_bytes(true)).flatten();
            scan.frozen.extend(shown.map(|bytes| (at, bytes)));
        }
    }

    /// Hides the objects that were found before, and those of the files that `scan` withholds. One of those is left
    /// behind when a file is staged by mistake and taken back, and the host may yet make one while the workload runs.
    pub(super) fn hide_objects(
        &mut self,
        mut repository: Repository,
        (tree, base): (&Tree, &[u8]),
        scan: &mut Scan,
    ) {
        let Some(objects) = repository.objects.take() else {
            return;
        };
        let place_of = |id| path::join(&objects, &loose_path(id));
        let hash = repository.uncommitted.objects().hash;
        for content in self.withheld_from(&repository, (tree, base), scan) {
            match git::blob_id(hash, &content).filter(|id| !id.is_empty_blob()) {
                Some(id) if !repository.uncommitted.objects().host_has(id) => {
                    scan.absent.push(place_of(id))
                }
                Some(id) if repository.can_hide(id) => _ = repository.secret.insert(id),
                _ => {}
            }
        }
        if repository.secret.is_empty() {
            return;
        }
        // A staged template may have the same content as its untouched copy.
        for checkout in &repository.checkouts {
            let index = self.patterns.repositories.index_of(&checkout.top);
            for (_, entry) in index.iter().flat_map(|index| index.entries()) {
                repository.secret.remove(&entry.id);
            }
        }
        let mut hidden: BTreeSet<_> = repository.secret.into_iter().map(place_of).collect();
        hidden.retain(|at| {
            self.patterns
                .judge_from_the_top(&path::join(base, at), false)
                == Verdict::Show
        });
        scan.entries.retain(|it| !hidden.contains(&it.path));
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
                let mut judge = self.patterns.judge_in(top);
                let hidden = found.filter(|(at, _)| judge(at) == Verdict::Hide);
                contents.extend(hidden.map(|(_, content)| content));
            }
        }
        contents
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
        let mut judge = self.patterns.judge_in(&checkout.top);
        for version in versions {
            match judge(&version.path) {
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
            let committed = || objects.short_blob(version.committed?.id, LARGEST_LIKELY);
            if let Some(content) = content
                && redact(detector, path::name(&version.path), &content, committed).is_some()
            {
                secret.push(version);
            }
        }
        secret
    }

    /// A repository that is damaged, or past a limit, is shown as it is.
    fn or_note<T>(&mut self, found: Result<Vec<T>>, checkout: &Location) -> Vec<T> {
        found.unwrap_or_else(|error| {
            self.notes.push(format!(
                "what is staged or stashed in {} was not searched for credentials: {error}",
                path::quoted(path::bytes(&checkout.top))
            ));
            Vec::new()
        })
    }
}
