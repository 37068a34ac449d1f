//! Making one last commit of what the workload left uncommitted.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gix_hash::ObjectId;
use gix_object::tree::{Editor, EntryKind};
use gix_object::{Kind, TreeRef, WriteTo};

use super::Repository;
use super::host::IDENTITY;
use super::import::is_safe_name;
use crate::error::{Error, Result, if_present};
use crate::fs::{content, path};
use crate::git::attributes::{Attributes, Conversion, with_gits_line_ends};
use crate::git::history::Leaf;
use crate::git::objects::{MAX_BLOB, Object};
use crate::git::refs::Head;
use crate::git::{self, Index};
use crate::layer::view::Node;
use crate::plan::Planner;
use crate::plan::fate::{Fate, Wanted};

const FILTERED: &str = "only git can commit it, as it is too large or needs a filter such as LFS";

/// What the workload has at a path, as git would store it.
enum Found {
    Nothing,
    Blob(EntryKind, Vec<u8>),
    /// What git cannot hold, or what only git can work out.
    Unfit,
}

/// The working tree, against the workload's HEAD.
struct Comparison {
    leaves: BTreeMap<Vec<u8>, Leaf>,
    index: Option<Index>,
    attributes: HashMap<Vec<u8>, Attributes>,
    edits: BTreeMap<Vec<u8>, Option<(EntryKind, ObjectId)>>,
    /// When the latest edit was made. With this for its date, the same work gives the same commit.
    seconds: i64,
}

impl Planner<'_> {
    /// Marks the changes that arrive as commits, and returns the last of those commits.
    pub(super) fn commit_the_rest(
        &mut self,
        repository: &mut Repository,
        head: &Head,
    ) -> Result<Option<ObjectId>> {
        let changes = self.changes;
        let view = self.changes.view;
        let tree = repository.history.tree(head.commit)?;
        let mut comparison = Comparison {
            leaves: repository.history.leaves(tree)?,
            index: view.index_in(&repository.site.git_dir),
            attributes: HashMap::new(),
            edits: BTreeMap::new(),
            seconds: 0,
        };
        let is_all_there_is = self.request.branch.is_some();
        let mut unlisted: BTreeSet<_> = repository.committed.keys().cloned().collect();
        for (index, at) in self.working_tree(repository) {
            let change = &changes.list[index];
            let wanted = self.items[index].wanted;
            let is_tracked = unlisted.remove(at) || comparison.leaves.contains_key(at);
            // `git merge` would refuse to overwrite a file that the host has untracked. Such a file is
            // no part of the checkout, and nor is an ignored one, so those go as files.
            let goes_as_a_file = change.base_file().is_some() || self.ignored[index].is_some();
            if !is_tracked && (wanted != Wanted::Yes || goes_as_a_file && !is_all_there_is) {
                continue;
            }
            let may_differ = !matches!(self.items[index].fate, Fate::Held(_));
            if self.add_to_commit(
                repository,
                &mut comparison,
                at,
                change.new_file(),
                may_differ,
            )? {
                self.items[index].wanted = Wanted::Committed;
            } else if may_differ {
                self.items[index].fate = Fate::Waits(Some(FILTERED));
            }
        }
        // The workload may have committed a change and then put the file back, or removed a new one.
        for at in unlisted {
            let whole = repository.in_workspace(&at);
            let node = view.nodes.get(&whole).filter(|node| !node.stamp.is_dir());
            let is_unusable = path::lineage(&whole).any(|at| view.unusable.contains_key(at));
            let is_untouched = node.is_none()
                && !view.removed.contains(&whole)
                && (view.baseline.stamp(&whole).or(view.host_stamp(&whole)?)).is_some();
            if !is_untouched && !is_unusable && !view.baseline.hides(&whole) {
                self.add_to_commit(repository, &mut comparison, &at, node, true)?;
            }
        }
        match comparison.edits.is_empty() {
            true => Ok(head.commit),
            false => self
                .write_commit(repository, head, tree, &comparison)
                .map(Some),
        }
    }

    /// Returns whether the commit will have at `at` what the workload has.
    fn add_to_commit(
        &self,
        repository: &mut Repository,
        comparison: &mut Comparison,
        at: &[u8],
        node: Option<&Node>,
        may_differ: bool,
    ) -> Result<bool> {
        let old = comparison
            .leaves
            .get(at)
            .map(|leaf| (leaf.mode.kind(), leaf.id));
        let cached = comparison
            .index
            .as_ref()
            .and_then(|index| index.entry(at))
            .cloned();
        let is_skipped = cached
            .as_ref()
            .is_some_and(|it| it.flags.contains(gix_index::entry::Flags::SKIP_WORKTREE));
        let new = match self.find(repository, comparison, at, node)? {
            Found::Nothing if is_skipped || matches!(old, Some((EntryKind::Commit, _))) => old,
            Found::Nothing => None,
            Found::Blob(kind, data) => {
                let blob = Object {
                    kind: Kind::Blob,
                    data,
                };
                let spool = self.spool.filter(|_| may_differ);
                Some((kind, repository.store(&blob, spool)?))
            }
            // The workload's git has run the filter, if the file has not changed since it was committed.
            Found::Unfit => {
                let is_current = cached.zip(node).is_some_and(|(cached, node)| {
                    let seen = git::stat_of(&node.stamp, (0, 0));
                    (cached.stat.mtime, cached.stat.size) == (seen.mtime, seen.size)
                        && old.is_some_and(|(_, id)| id == cached.id)
                });
                return Ok(is_current);
            }
        };
        if new != old && may_differ {
            let modified = node.map_or(0, |node| node.stamp.modified / 1_000_000_000);
            comparison.seconds = comparison.seconds.max(modified);
            comparison.edits.insert(at.into(), new);
        }
        Ok(new == old || may_differ)
    }

    fn find(
        &self,
        repository: &Repository,
        comparison: &mut Comparison,
        at: &[u8],
        node: Option<&Node>,
    ) -> Result<Found> {
        let view = self.changes.view;
        let whole = repository.in_workspace(at);
        let Some(node) = node else {
            return Ok(Found::Nothing);
        };
        let old = comparison.leaves.get(at);
        let kind = match git::mode_of(&node.stamp) {
            Some(0o120000) => EntryKind::Link,
            Some(_) if !repository.config.trusts_file_modes() => old
                .filter(|it| it.mode.is_blob())
                .map_or(EntryKind::Blob, |it| it.mode.kind()),
            Some(0o100755) => EntryKind::BlobExecutable,
            Some(_) => EntryKind::Blob,
            None => return Ok(Found::Unfit),
        };
        // A running workload may have removed it since.
        let Some(file) = if_present(view.content(&whole, node))? else {
            return Ok(Found::Nothing);
        };
        let data = content::read_bounded(&file, MAX_BLOB);
        let data = data.map_err(Error::at("read", path::native(&whole)))?;
        let is_safe = path::components(at).all(|name| is_safe_name(name, kind == EntryKind::Link));
        let Some(data) = data.filter(|_| is_safe) else {
            return Ok(Found::Unfit);
        };
        if kind == EntryKind::Link {
            return Ok(Found::Blob(kind, data));
        }
        let dir = path::parent(at);
        let attributes = comparison.attributes.entry(dir.into()).or_insert_with(|| {
            let own = view
                .host
                .as_ref()
                .and_then(|host| host.file(&repository.site.own(b"info/attributes")).ok());
            Attributes::of(
                dir,
                |at| view.merged_file(&repository.in_workspace(at)),
                own,
            )
        });
        Ok(
            match attributes.conversion(at, repository.config.converts_line_ends()) {
                Conversion::Filtered => Found::Unfit,
                Conversion::LineEnds(digest) => {
                    let stored = || repository.history.objects.get(old?.id, Kind::Blob).ok();
                    // Once the workload has committed the file, those edits are in its history.
                    let committed = || stored().filter(|_| !repository.committed.contains_key(at));
                    let own = self.changes.without_earlier_edits(&whole, committed, &data);
                    Found::Blob(
                        kind,
                        with_gits_line_ends(own.unwrap_or(data), digest, stored),
                    )
                }
            },
        )
    }

    fn write_commit(
        &mut self,
        repository: &mut Repository,
        head: &Head,
        old_tree: ObjectId,
        comparison: &Comparison,
    ) -> Result<ObjectId> {
        let objects = &repository.history.objects;
        let hash = repository.host.hash;
        let broken = |_| Error::MissingObject(old_tree);
        let root = objects.get(old_tree, Kind::Tree)?;
        let root = TreeRef::from_bytes(&root, hash)
            .map_err(broken)?
            .into_owned();
        let mut editor = Editor::new(root, objects, hash);
        let names = |at| path::components(at).map(gix_object::bstr::BStr::new);
        // Removals first, so that a directory can take the place of a file.
        for (at, _) in comparison.edits.iter().filter(|(_, new)| new.is_none()) {
            editor.remove(names(at)).map_err(broken)?;
        }
        for (at, new) in &comparison.edits {
            if let Some((kind, id)) = new {
                editor.upsert(names(at), *kind, *id).map_err(broken)?;
            }
        }
        let mut made = Vec::new();
        let tree = editor.write(|tree| {
            made.push(encode(tree)?);
            let id = gix_object::compute_hash(hash, Kind::Tree, &made[made.len() - 1].data);
            id.map_err(broken)
        })?;

        let parent = head
            .commit
            .map(|id| repository.history.commit(id))
            .transpose()?
            .flatten();
        let seconds = comparison
            .seconds
            .max(parent.map_or(0, |parent| parent.seconds));
        let signature = gix_actor::Signature {
            name: IDENTITY.0.into(),
            email: IDENTITY.1.into(),
            time: gix_object::date::Time::new(seconds.clamp(0, u32::MAX.into()), 0),
        };
        let commit = gix_object::Commit {
            tree,
            parents: head.commit.into_iter().collect(),
            author: signature.clone(),
            committer: signature,
            encoding: None,
            message: format!("Uncommitted work of session {}\n", self.request.session).into(),
            extra_headers: Vec::new(),
        };
        for tree in &made {
            repository.store(tree, self.spool)?;
        }
        repository.store(&encode(&commit)?, self.spool)
    }
}

fn encode(object: &impl WriteTo) -> Result<Object> {
    let mut data = Vec::new();
    let written = object.write_to(&mut data);
    written.map_err(|_| Error::Limit("a name that git cannot store"))?;
    let kind = object.kind();
    Ok(Object { kind, data })
}
