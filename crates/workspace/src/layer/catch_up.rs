//! What the host has done between two starts of a container.
//!
//! The workload must find files that go with the HEAD that it finds, or its next commit would revert the
//! host's. Until it has committed or staged something, it gets the host's HEAD, so the host's edits are merged
//! into its own files. From then on it keeps its own HEAD, so what the host commits is kept out of its sight.

use std::collections::HashSet;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{fstat, renameat};

use super::base::Bases;
use super::baseline::{Content, Record};
use super::view::{Node, Place, View};
use crate::apply::entry::{self, Attributes};
use crate::changes::Outcome;
use crate::changes::compare::compare;
use crate::changes::merge::{MAX_TEXT, MergedContent};
use crate::error::Result;
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, path, remove_tree};
use crate::git::layout::{self, Site};
use crate::git::{Index, split_git_dir};
use crate::hide::Patterns;

/// The name, in the store, of a file that is about to enter the upper layer.
const NEW: &[u8] = b"new";
/// The earlier files are held in memory.
const MOST_BYTES: u64 = 512 << 20;

/// A path that the workload is shown as it was at the first start.
pub struct Earlier {
    pub at: Vec<u8>,
    /// Its stamp, and its content or its link's target. `None` if nothing was there.
    pub file: Option<(Stamp, Vec<u8>)>,
}

/// A file with both sides' edits, and the host's side, which becomes its base.
struct Merge {
    at: Vec<u8>,
    mode: u32,
    text: Vec<u8>,
    base: Record,
}

impl View {
    /// Brings the host's edits into the workload's files, but for those of the repositories `apart`. Returns the
    /// paths at which they conflict. The layer has been flattened.
    pub(super) fn take_hosts_edits(
        &mut self,
        patterns: Patterns,
        apart: &[&Site],
    ) -> Result<Vec<Vec<u8>>> {
        let mut edited = HashSet::new();
        for (at, node) in self.nodes.iter().filter(|(_, node)| !node.stamp.is_dir()) {
            let is_apart = split_git_dir(at).is_some()
                || apart.iter().any(|it| path::below(at, &it.top).is_some());
            let base = self.baseline.stamp(at);
            let host = self.host_stamp(at)?;
            if !is_apart && !self.is_untouched(base, host) && !self.host_has(at, node, host)? {
                edited.insert(at.clone());
            }
        }
        if edited.is_empty() {
            return Ok(Vec::new());
        }
        let mut merges = Vec::new();
        let mut conflicts = Vec::new();
        let changes = compare(self, patterns)?;
        changes
            .over_hidden
            .iter()
            .for_each(|at| _ = edited.remove(at));
        for (change, ignored) in changes.list.iter().zip(changes.ignored_roots()) {
            // What git ignores is built anew on each side, and is in no commit.
            if !edited.remove(&change.path) || ignored.is_some() {
                continue;
            }
            let at = change.path.clone();
            let (merged, stamp) = match (&change.outcome, change.host) {
                (Outcome::Merged(merged), Some(stamp)) => (merged, stamp),
                (Outcome::Conflict(_), _) => {
                    conflicts.push(at);
                    continue;
                }
                _ => continue,
            };
            let hosts = read_bounded(&changes.hosts_content(change)?, MAX_TEXT)
                .ok()
                .flatten();
            let Some(hosts) = hosts
                .filter(|_| Stamp::is_unchanged(Some(stamp), self.host_stamp(&at).ok().flatten()))
            else {
                conflicts.push(at);
                continue;
            };
            let text = match &merged.content {
                MergedContent::Text(text) => text.clone(),
                MergedContent::Hosts => hosts.clone(),
                MergedContent::Workloads => continue,
            };
            let base = Record {
                stamp,
                identity: Vec::new(),
                content: Content::Copy(hosts),
            };
            let mode = merged.mode;
            merges.push(Merge {
                at,
                mode,
                text,
                base,
            });
        }
        drop(changes);

        // What is left is no change of the workload's, but a mere copy that would hide the host's file.
        for at in edited.iter().filter(|at| !self.unusable.contains_key(*at)) {
            self.drop_entry(at)?;
            self.nodes.remove(at);
        }
        for merge in merges {
            // If the new baseline is never stored, the file has the host's edit twice over, which merges cleanly.
            self.put_in_the_layer(&merge.at, merge.text, merge.mode)?;
            self.baseline.records.insert(merge.at, merge.base);
        }
        Ok(conflicts)
    }

    /// Gives the workload, as its own, the index at `at` that it was shown at the first start.
    pub(super) fn restore_index(&mut self, at: &[u8]) -> Result<()> {
        let Some(index) = self.baseline.copy_of(at) else {
            return Ok(());
        };
        self.put_in_the_layer(at, index.into(), 0o644)
    }

    /// Replaces or adds the file `at`, in one step.
    fn put_in_the_layer(&mut self, at: &[u8], content: Vec<u8>, mode: u32) -> Result<()> {
        let upper = self.upper()?;
        remove_tree(&self.store.on_the_host(NEW))?;
        let write = || {
            let (dir, name) = upper.entry(at)?;
            let model = fstat(&dir)?;
            let attributes = Attributes {
                owner: (model.st_uid, model.st_gid),
                mode,
                time: None,
                model: None,
            };
            entry::make(
                self.store.as_fd(),
                NEW,
                entry::Content::Bytes(content),
                &attributes,
            )?;
            self.store
                .flush([NEW].into_iter())
                .map_err(io::Error::other)?;
            renameat(&self.store, NEW, dir, name)?;
            io::Result::Ok(Stamp::from(&upper.stat(at)?))
        };
        let node = Node {
            stamp: write().map_err(upper.failed("store", at))?,
            place: Place::Upper,
            borrowed: None,
        };
        self.nodes.insert(at.into(), node);
        Ok(())
    }

    /// Whether the host's `index` is what the workload was shown, but for the files that are withheld from it.
    fn differs_only_in_secrets(&self, site: &Site, index: &Index) -> bool {
        let public = |index: &Index| {
            let entries = index.entries();
            let entries =
                entries.filter(|(at, _)| !self.baseline.hides(&path::join(&site.top, at)));
            Vec::from_iter(entries.map(|(at, entry)| (at.to_vec(), entry.id, entry.mode)))
        };
        let shown = self.baseline.shown_index(site);
        shown.is_some_and(|shown| public(&shown) == public(index))
    }

    /// The paths of the repository `site` at which the host has committed or staged something since the first
    /// start, and that the workload has left alone. `None` if the host has done neither.
    pub(super) fn before_the_hosts_commits(&self, site: &Site) -> Result<Option<Vec<Earlier>>> {
        let host = self.host()?;
        let index = Index::read(|name| host.file(&site.own(name)).ok());
        let base = self.baseline.records.get(&site.own(layout::INDEX));
        let Some(index) =
            index.filter(|index| base.is_some_and(|base| base.identity != index.digest()))
        else {
            return Ok(None);
        };
        if self.differs_only_in_secrets(site, &index) {
            return Ok(None);
        }
        let is_covered = |at: &[u8]| {
            let is_file = |at| self.nodes.get(at).is_some_and(|node| !node.stamp.is_dir());
            path::lineage(at).any(|at| {
                is_file(at)
                    || self.whiteouts.contains(at)
                    || self.detached.iter().any(|it| it == at)
            })
        };
        let is_anothers = |at: &[u8]| {
            let mut dirs =
                path::lineage(path::parent(at)).take_while(|dir| dir.len() > site.top.len());
            split_git_dir(at).is_some()
                || dirs.any(|dir| {
                    self.baseline
                        .records
                        .contains_key(&path::join(dir, b".git"))
                })
        };

        let mut earlier = Vec::new();
        let bases = Bases::default();
        let mut room = MOST_BYTES;
        for (at, record) in &self.baseline.records {
            let Some(name) = path::below(at, &site.top) else {
                continue;
            };
            let staged = index.entry(name).map(|entry| entry.id);
            let may_be_committed = match record.content {
                Content::Blob(id) => staged != Some(id),
                Content::Copy(_) => staged.is_some(),
                Content::Unknown => false,
            };
            if may_be_committed
                && !is_covered(at)
                && !is_anothers(at)
                && !self.is_untouched(Some(record.stamp), self.host_stamp(at)?)
                && record.stamp.size <= room
                && let Some(content) = bases.recover(self, at)
            {
                room -= record.stamp.size;
                let file = Some((record.stamp, content));
                earlier.push(Earlier {
                    at: at.clone(),
                    file,
                });
            }
        }
        for (name, _) in index.entries() {
            let at = path::join(&site.top, name);
            // Of a new directory, only the outermost needs covering. One that the workload has made too stays.
            let is_new = |at: &&[u8]| {
                !self.baseline.records.contains_key(*at) && !self.nodes.contains_key(*at)
            };
            let Some(at) = path::lineage(&at).take_while(is_new).last() else {
                continue;
            };
            let was_in_a_file = self
                .baseline
                .stamp(path::parent(at))
                .is_some_and(|it| it.kind != Kind::Directory);
            let is_known = earlier.last().is_some_and(|last| last.at == at);
            if !is_known
                && !was_in_a_file
                && !is_covered(at)
                && !self.baseline.hides(at)
                && self.host_stamp(at)?.is_some()
            {
                earlier.push(Earlier {
                    at: at.into(),
                    file: None,
                });
            }
        }
        Ok(Some(earlier))
    }
}
