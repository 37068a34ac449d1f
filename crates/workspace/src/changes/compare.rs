//! The three-way comparison of the baseline, the workload's tree and the host's.

use std::collections::{HashMap, HashSet};

use super::{Change, Changes, Outcome, Role};
use crate::error::{Result, if_present};
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, path};
use crate::git::layout::{self, Site};
use crate::git::{self, Index};
use crate::hide::{Patterns, Verdict};
use crate::layer::base::Bases;
use crate::layer::baseline::{Baseline, Fingerprint};
use crate::layer::view::{Node, View};

pub const CHANGED: &str = "the host changed it meanwhile";
pub const CREATED: &str = "the host created it meanwhile";
pub const DELETED: &str = "the host deleted it meanwhile";
pub const NO_DIRECTORY: &str = "the host deleted or replaced its directory meanwhile";

pub fn compare(view: &View, mut patterns: Patterns) -> Result<Changes<'_>> {
    let mut changes = Changes {
        view,
        bases: Bases::default(),
        sites: shared_repositories(view)?,
        list: Vec::new(),
        touched: Vec::new(),
        over_hidden: Vec::new(),
    };
    let baseline = &view.baseline;
    // Hidden files, sockets and devices stay, and so must the directories that hold them.
    let specials = baseline.records.iter();
    let specials = specials.filter(|(_, record)| record.stamp.kind == Kind::Other);
    let pinned: HashSet<&[u8]> = (baseline.hidden.iter().chain(specials.map(|(at, _)| at)))
        .flat_map(|at| path::lineage(at))
        .collect();
    let git_dirs = (changes.sites.iter().enumerate())
        .map(|(number, site)| (site.git_dir.clone(), number))
        .collect();

    let redacted = Redacted::of(baseline);

    let mut lost_dirs = HashSet::new();
    for (at, node) in &view.nodes {
        if baseline.hides(at) || pinned.contains(at.as_slice()) && !node.stamp.is_dir() {
            // git adds to a reflog that was shown redacted, and no reflog is ever applied.
            if changes.unjudged(at, None, &git_dirs)?.is_plain() {
                changes.over_hidden.push(at.clone());
            }
            continue;
        }
        let mut change = changes.unjudged(at, Some(node), &git_dirs)?;
        // A file that goes away while it is read is one that someone is changing.
        let outcome = if_present(changes.judge_written(&change, node))?;
        let mut outcome = outcome.unwrap_or(Some(Outcome::Conflict(CHANGED)));
        if lost_dirs.contains(path::parent(at)) || view.host.is_none() {
            outcome = outcome.and(Some(Outcome::Conflict(NO_DIRECTORY)));
        }
        if node.stamp.is_dir() && !change.host_has_dir() && !matches!(outcome, Some(Outcome::Clean))
        {
            lost_dirs.insert(at.as_slice());
        }
        if outcome.is_some() && redacted.has(view, at, node) {
            changes.over_hidden.push(at.clone());
        } else if let Some(outcome) = outcome {
            change.outcome = outcome;
            changes.list.push(change);
        } else if change.is_only_touched(view) {
            changes.touched.push(at.clone());
        }
    }
    for at in &view.removed {
        if pinned.contains(at.as_slice()) || baseline.hides(at) {
            continue;
        }
        let mut change = changes.unjudged(at, None, &git_dirs)?;
        if let Some(outcome) = changes.judge_removed(&change)? {
            change.outcome = outcome;
            changes.list.push(change);
        }
    }
    changes.leave_out_later_secrets(&mut patterns);
    changes.over_hidden.sort();
    changes.list.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(changes)
}

/// The redacted copies that the workload was shown, by their sizes.
struct Redacted<'a>(HashMap<u64, Vec<&'a Fingerprint>>);

impl<'a> Redacted<'a> {
    fn of(baseline: &'a Baseline) -> Self {
        let mut by_size = HashMap::<_, Vec<_>>::new();
        for copy in baseline.redacted.values() {
            by_size.entry(copy.size).or_default().push(copy);
        }
        Self(by_size)
    }

    /// Whether `node` is one of them under another name. A copied repository needs its own files.
    fn has(&self, view: &View, at: &[u8], node: &Node) -> bool {
        let content = || read_bounded(&view.file(at, node).ok()?, node.stamp.size).ok()?;
        self.0.get(&node.stamp.size).is_some_and(|copies| {
            node.stamp.kind == Kind::File
                && layout::split_git_dir(at).is_none()
                && content().is_some_and(|content| copies.contains(&&Fingerprint::of(&content)))
        })
    }
}

/// A repository that either side removed is only files.
fn shared_repositories(view: &View) -> Result<Vec<Site>> {
    let mut shared = Vec::new();
    for site in view.repositories() {
        let head = site.own(layout::HEAD);
        if !view.removed.contains(&head) && view.host_stamp(&head)?.is_some() {
            shared.push(site);
        }
    }
    Ok(shared)
}

impl Change {
    fn is_only_touched(&self, view: &View) -> bool {
        let (Some(base), Some(new)) = (self.base, self.new_file()) else {
            return false;
        };
        new.stamp.kind == Kind::File
            && new.stamp.modified > base.modified
            && !self.is_in_git_dir()
            && view.is_untouched(self.base, self.host)
    }
}

impl Changes<'_> {
    fn unjudged(
        &self,
        at: &[u8],
        new: Option<&Node>,
        git_dirs: &HashMap<Vec<u8>, usize>,
    ) -> Result<Change> {
        let mut role = Role::File;
        if layout::split_git_dir(at).is_some() {
            let mut above = path::lineage(path::parent(at));
            if let Some((git_dir, &site)) = above.find_map(|dir| git_dirs.get_key_value(dir)) {
                role = Role::Git(site, layout::part(&at[git_dir.len() + 1..]));
            } else if layout::is_lock(at) {
                role = Role::Lock;
            }
        }
        Ok(Change {
            path: at.into(),
            base: self.view.baseline.stamp(at),
            host: self.view.host_stamp(at)?,
            new: new.cloned(),
            outcome: Outcome::Clean,
            role,
        })
    }

    /// `None` if the host has this already, or the workload left it as it was.
    fn judge_written(&self, change: &Change, node: &Node) -> Result<Option<Outcome>> {
        let view = self.view;
        let at = change.path.as_slice();
        let new = &node.stamp;
        if new.is_dir() {
            return self.judge_directory(change, new);
        }
        let is_untouched = view.is_untouched(change.base, change.host);
        // Opening a file for writing copies it up, with its times, though nothing be written.
        let is_mere_copy = change.base.is_some_and(|base| match &node.borrowed {
            Some(lower) => lower == at && base.mode == new.mode,
            None => !is_untouched && base.looks_like(new),
        });
        if is_mere_copy
            || view.host_has(at, node, change.host)?
            || git::is_index(at) && view.stages_the_same(at)
        {
            Ok(None)
        } else if is_untouched || !change.is_plain() || self.host_only_refreshed(at) {
            Ok(Some(Outcome::Clean))
        } else {
            self.merge(change)
        }
    }

    fn judge_directory(&self, change: &Change, new: &Stamp) -> Result<Option<Outcome>> {
        let base_mode = change.base.filter(Stamp::is_dir).map(|base| base.mode);
        let host_mode = change.host.filter(Stamp::is_dir).map(|host| host.mode);
        // A directory that both sides made is one directory.
        let both_made_it = base_mode.is_none() && host_mode.is_some();
        if both_made_it || [base_mode, host_mode].contains(&Some(new.mode)) {
            Ok(None)
        } else if host_mode.is_some() && host_mode != base_mode {
            Ok(Some(Outcome::Conflict(CHANGED)))
        } else if self.view.is_untouched(change.base, change.host) {
            Ok(Some(Outcome::Clean))
        } else {
            self.merge(change)
        }
    }

    fn judge_removed(&self, change: &Change) -> Result<Option<Outcome>> {
        if self.view.host.is_none() {
            return Ok(change.base.and(Some(Outcome::Conflict(NO_DIRECTORY))));
        } else if change.host.is_none() {
            return Ok(None);
        } else if self.view.is_untouched(change.base, change.host) || !change.is_plain() {
            return Ok(Some(Outcome::Clean));
        }
        let outcome = if_present(self.merge(change))?;
        Ok(outcome.unwrap_or(Some(Outcome::Conflict(CHANGED))))
    }

    /// `git status` on the host rewrites the index, and that alone is no change.
    fn host_only_refreshed(&self, at: &[u8]) -> bool {
        let open = |name: &[u8]| {
            let host = self.view.host.as_ref()?;
            host.file(&path::join(path::parent(at), name)).ok()
        };
        let base = self.view.baseline.records.get(at);
        base.filter(|_| git::is_index(at))
            .is_some_and(|base| Index::read(open).is_some_and(|it| it.digest() == base.identity))
    }

    /// A secret that the host made after the start is in no baseline, and must not be merged or shown.
    fn leave_out_later_secrets(&mut self, patterns: &mut Patterns) {
        for change in std::mem::take(&mut self.list) {
            let host_made_it = change.base.is_none() && change.host_file().is_some();
            if host_made_it && patterns.judge_from_the_top(&change.path, false) == Verdict::Hide {
                self.over_hidden.extend(change.new.map(|_| change.path));
            } else {
                self.list.push(change);
            }
        }
    }
}
