//! Finding the two halves of each move, so that a file never leaves its old place unless it arrives at
//! the new one.
//!
//! overlayfs does not record that a file was renamed. So halves are known by their content.

use std::collections::{HashMap, HashSet};
use std::fs::File;

use ring::digest::{SHA256, digest};

use super::Planner;
use super::fate::{Fate, Link, Tie, Wanted};
use crate::changes::merge::MAX_TEXT;
use crate::error::{Result, if_present};
use crate::fs::{Kind, content, path};
use crate::layer::baseline::Content;

const TOGETHER: &str = "it is one half of a move, and the other half waits";
/// How many files of each side are searched for a move that came with an edit.
const MAX_EDITED: usize = 300;
const MAX_EDITED_BYTES: u64 = 1 << 20;

/// A file that the workload wrote. It has no item if its path is hidden, and then it never arrives.
struct Target<'a> {
    path: &'a [u8],
    item: Option<usize>,
    size: u64,
}

impl<'a> Planner<'a> {
    pub(super) fn tie_moves(&mut self) -> Result<()> {
        let targets = self.targets();
        let is_source = |&index: &usize| {
            let change = &self.changes.list[index];
            let is_file = |it: &crate::fs::Stamp| it.kind == Kind::File && it.size > 0;
            // That a copy of an ignored file arrives while the file stays loses nothing.
            change.base_file().is_some_and(is_file)
                && !change.is_in_git_dir()
                && !matches!(
                    self.items[index].wanted,
                    Wanted::Ignored | Wanted::Committed
                )
        };
        let sources: Vec<_> = (0..self.changes.list.len()).filter(is_source).collect();
        let all_go = targets.iter().all(|it| self.goes(it.item))
            && sources.iter().all(|&source| self.goes(Some(source)));
        if all_go {
            return Ok(());
        }
        let sources = sources.into_iter().filter(|&source| {
            // A file that is replaced matters only if that takes its last copy.
            self.changes.list[source].new_file().is_none() || !self.is_in_git(source)
        });
        let unpaired = self.pair_equal(sources.collect(), &targets)?;
        self.pair_similar(&unpaired, &targets)
    }

    /// The first deleted file that git lacks, and that would have to wait if `paths` did.
    pub(super) fn source_of(mut self, paths: &[Vec<u8>]) -> Result<Option<&'a Vec<u8>>> {
        let list = &self.changes.list;
        let is_named = |index: usize| {
            let mut paths = paths.iter();
            paths.any(|at| path::below(&list[index].path, at).is_some())
        };
        for (index, item) in self.items.iter_mut().enumerate() {
            item.fate = match is_named(index) {
                true => Fate::Waits(None),
                false => Fate::Goes,
            };
        }
        self.tie_moves()?;
        let mut ties = self.ties.iter();
        let lost = ties.find(|&&(source, target, _)| {
            is_named(target)
                && !is_named(source)
                && list[source].new.is_none()
                && !self.is_in_git(source)
        });
        Ok(lost.map(|&(source, ..)| &list[source].path))
    }

    fn targets(&self) -> Vec<Target<'a>> {
        let changes = self.changes;
        let listed = changes.list.iter().enumerate();
        let listed = listed.filter(|(_, change)| !change.is_in_git_dir());
        let listed = listed.map(|(index, change)| (&change.path, Some(index)));
        let hidden = changes.over_hidden.iter().map(|at| (at, None));
        let target = |(at, item): (&'a Vec<u8>, _)| {
            let stamp = changes.view.nodes.get(at)?.stamp;
            (stamp.kind == Kind::File).then_some(Target {
                path: at,
                item,
                size: stamp.size,
            })
        };
        listed.chain(hidden).filter_map(target).collect()
    }

    fn goes(&self, item: Option<usize>) -> bool {
        item.is_some_and(|item| self.items[item].arrives())
    }

    fn is_in_git(&self, source: usize) -> bool {
        let record = self
            .changes
            .view
            .baseline
            .records
            .get(&self.changes.list[source].path);
        record.is_some_and(|record| matches!(record.content, Content::Blob(_)))
    }

    /// A build may well have left an ignored copy of a file that is deleted for good.
    fn may_pair(&self, source: usize, target: &Target) -> bool {
        let is_ignored = target.item.is_some_and(|it| self.ignored[it].is_some());
        let is_deleted = self.changes.list[source].new_file().is_none();
        target.item != Some(source) && (!is_ignored || is_deleted && !self.is_in_git(source))
    }

    /// Returns the sources that found no target.
    fn pair_equal(&mut self, sources: Vec<usize>, targets: &[Target]) -> Result<Vec<usize>> {
        let size_of = |&source: &usize| self.changes.list[source].base.map_or(0, |base| base.size);
        let sizes: HashSet<_> = sources.iter().map(size_of).collect();
        let mut by_content = HashMap::<_, Vec<_>>::new();
        for target in targets.iter().filter(|target| sizes.contains(&target.size)) {
            if let Some(file) = self.open_target(target)? {
                by_content
                    .entry(fingerprint(&file))
                    .or_default()
                    .push(target);
            }
        }
        let target_sizes: HashSet<_> = targets.iter().map(|target| target.size).collect();
        let mut unpaired = Vec::new();
        for source in sources {
            let change = &self.changes.list[source];
            let mut same = None;
            if change
                .base
                .is_some_and(|it| target_sizes.contains(&it.size))
            {
                let file = self.open_source(source)?;
                same = file.and_then(|file| by_content.get_mut(&fingerprint(&file)));
            }
            // Of several copies, the one with the same name is likeliest to be the move.
            let chosen = same.and_then(|same| {
                let candidates = same.iter().enumerate().rev().take(MAX_EDITED);
                let (position, _) = (candidates.filter(|(_, it)| self.may_pair(source, it)))
                    .max_by_key(|(_, it)| {
                        let has_name = path::name(it.path) == path::name(&change.path);
                        (has_name, self.goes(it.item))
                    })?;
                Some(same.remove(position))
            });
            match chosen {
                Some(target) => self.pair(source, target),
                None => unpaired.push(source),
            }
        }
        Ok(unpaired)
    }

    /// Pairs a deleted file with a waiting one that has most of its lines, as git finds renames.
    fn pair_similar(&mut self, sources: &[usize], targets: &[Target]) -> Result<()> {
        let deleted = sources.iter().copied();
        let deleted = deleted.filter(|&source| self.changes.list[source].new_file().is_none());
        let deleted: Vec<_> = deleted.take(MAX_EDITED).collect();
        let names: HashSet<_> = (deleted.iter())
            .map(|&source| path::name(&self.changes.list[source].path))
            .collect();
        let mut waiting: Vec<_> = targets.iter().filter(|it| !self.goes(it.item)).collect();
        waiting.sort_by_key(|target| {
            let is_ignored = target.item.is_some_and(|it| self.ignored[it].is_some());
            (is_ignored, !names.contains(path::name(target.path)))
        });
        let mut candidates = Vec::new();
        for target in waiting
            .into_iter()
            .take(MAX_EDITED.min(deleted.len() * MAX_EDITED))
        {
            candidates.push((target, lines(self.open_target(target)?)));
        }
        for source in deleted {
            let old = lines(self.open_source(source)?);
            let shared = (candidates
                .iter()
                .filter(|(it, _)| self.may_pair(source, it)))
            .map(|(target, new)| (old.intersection(new).count(), *target))
            .max_by_key(|(shared, _)| *shared);
            if let Some((_, target)) = shared.filter(|(shared, _)| 2 * shared > old.len()) {
                self.pair(source, target);
            }
        }
        Ok(())
    }

    fn pair(&mut self, source: usize, target: &Target) {
        let link = match self.changes.list[source].new_file() {
            None => Link::Mutual,
            Some(_) => Link::OneWay,
        };
        match target.item {
            Some(item) => self.tie(source, item, Tie::Move(TOGETHER), link),
            None if self.items[source].fate == Fate::Goes => {
                self.items[source].fate = Fate::Waits(Some(TOGETHER));
            }
            None => {}
        }
    }

    fn open_source(&self, source: usize) -> Result<Option<File>> {
        let opened = self.changes.bases_content(&self.changes.list[source]);
        Ok(if_present(opened)?.flatten())
    }

    fn open_target(&self, target: &Target) -> Result<Option<File>> {
        let view = self.changes.view;
        if_present(view.file(target.path, &view.nodes[target.path]))
    }
}

/// The size, and a hash of the start. Taking two files for one only makes a deletion wait.
fn fingerprint(file: &File) -> (u64, Vec<u8>) {
    use std::io::Read;
    let mut start = Vec::new();
    // What cannot be read is then known by its size alone.
    let _ = file.take(MAX_TEXT).read_to_end(&mut start);
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    (size, digest(&SHA256, &start).as_ref().into())
}

/// The lines that hold a letter or a digit.
fn lines(file: Option<File>) -> HashSet<Vec<u8>> {
    let text = file.and_then(|file| content::read_bounded(&file, MAX_EDITED_BYTES).ok()?);
    let text = text.unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let has_words = |line: &&[u8]| {
        line.iter()
            .any(|it| it.is_ascii_alphanumeric() || *it > 127)
    };
    lines.filter(has_words).map(Vec::from).collect()
}
