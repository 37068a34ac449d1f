//! What a repository has among its objects, and in none of its commits: staged files, and stashes.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use gix_hash::ObjectId;
use gix_index::entry::Mode;
use gix_index::extension::Tree as CachedTree;
use gix_object::{Kind as ObjectKind, TagRef};

use super::history::{History, Leaf};
use super::layout::{self, HEAD, PACKED_REFS, STASH, STASH_LOG};
use super::objects::{Objects, Store, loose_path};
use super::refs::{self, Refs, Stash, Value};
use super::repositories::read_short;
use super::{Index, Location};
use crate::error::Result;
use crate::fs::{Kind, Tree, path};

/// These name the commits that are being merged into a checkout.
const INCOMING: [&str; 4] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
];
/// These name the stash that `--autostash` has made, which is in no list.
const AUTOSTASHES: [&str; 3] = [
    "MERGE_AUTOSTASH",
    "rebase-merge/autostash",
    "rebase-apply/autostash",
];

/// A file's content as git has it outside its commits.
#[derive(Clone)]
pub struct Version {
    pub path: Vec<u8>,
    pub id: ObjectId,
    /// What the commit beneath it has at that path.
    pub committed: Option<Leaf>,
}

/// The objects and refs that the checkouts of one repository share.
pub struct Uncommitted {
    common: Tree,
    history: History<'static>,
}

impl Uncommitted {
    pub fn open(common_dir: &Path, hash: gix_hash::Kind) -> Result<Self> {
        let mut stores = Vec::new();
        Store::add_outside(hash, &common_dir.join("objects"), &mut stores)?;
        Ok(Self {
            common: Tree::open(common_dir)?,
            history: History::new(Objects::new(hash, stores, None)),
        })
    }

    pub fn objects(&self) -> &Objects<'static> {
        &self.history.objects
    }

    /// The commit that `checkout` is at, or `Some(None)` before the first. `None` if that is unknown, as in a reftable.
    fn head_of(&self, checkout: &Location) -> Option<Option<ObjectId>> {
        let head = Value::parse(&read_short(&checkout.git_dir.join(path::native(HEAD)))?);
        let Value::Symbolic(branch) = head else {
            return head.object().map(Some);
        };
        let tip = match self.common.read(&branch, refs::MAX_LOOSE_BYTES).ok()? {
            Some(loose) => Some(Value::parse(&loose)),
            None => self.packed_refs().ok()?.values.remove(&branch),
        };
        tip.map_or(Some(None), |tip| tip.object().map(Some))
    }

    fn packed_refs(&self) -> Result<Refs> {
        let text = self.common.read(PACKED_REFS, refs::MAX_BYTES)?;
        Refs::from_packed(&text.unwrap_or_default(), self.objects().hash)
    }

    /// The regular files that `index` has otherwise than HEAD. A half-done merge blends the files of two commits,
    /// so then only new ones count.
    pub fn staged(&self, checkout: &Location, index: &Index) -> Result<Vec<Version>> {
        let mut marks = layout::unfinished_merges().chain([&b"SQUASH_MSG"[..]]);
        let is_midway = marks.any(|name| checkout.git_dir.join(path::native(name)).exists());
        let Some(head) = self.head_of(checkout) else {
            return Ok(Vec::new());
        };
        let state = &index.state;
        let mut staged = Vec::new();
        let top = Some(self.history.tree(head)?);
        let mut pending = vec![(0, state.entries(), top, state.tree())];
        while let Some((dir_length, entries, tree, cached)) = pending.pop() {
            // The index remembers the tree of each directory in which nothing has been staged since.
            if cached.is_some_and(|it| it.num_entries.is_some() && Some(it.id) == tree) {
                continue;
            }
            let committed: HashMap<_, _> = self.history.entries(tree)?.into_iter().collect();
            let subtrees = cached.iter().flat_map(|it| &it.children);
            let subtrees: HashMap<&[u8], &CachedTree> =
                subtrees.map(|it| (&it.name[..], it)).collect();
            // A directory's name keeps its slash.
            let name_of = |entry: &gix_index::Entry| -> &[u8] {
                let rest: &[u8] = &entry.path(state)[dir_length..];
                memchr::memchr(b'/', rest).map_or(rest, |slash| &rest[..=slash])
            };
            for run in entries.chunk_by(|one, next| name_of(one) == name_of(next)) {
                let entry = &run[0];
                let name = name_of(entry);
                if let Some(dir) = name.strip_suffix(b"/") {
                    let tree = committed.get(dir).filter(|it| it.mode.is_tree());
                    let cached = subtrees.get(dir).copied();
                    pending.push((dir_length + name.len(), run, tree.map(|it| it.id), cached));
                    continue;
                }
                let committed = committed.get(name).copied().filter(|it| !it.mode.is_tree());
                if matches!(entry.mode, Mode::FILE | Mode::FILE_EXECUTABLE)
                    && entry.stage_raw() == 0
                    && committed.is_none_or(|it| it.id != entry.id && !is_midway)
                {
                    staged.push(Version {
                        path: entry.path(state).to_vec(),
                        id: entry.id,
                        committed,
                    });
                }
            }
        }
        Ok(staged)
    }

    /// The oldest first.
    pub fn stashes(&self) -> Result<Vec<Stash>> {
        let log = self.common.read(STASH_LOG, refs::MAX_BYTES)?;
        Ok(refs::stashes(&log.unwrap_or_default()))
    }

    /// The regular files that `stash` has otherwise than the commit that it was made on.
    pub fn stashed(&self, stash: ObjectId) -> Result<Vec<Version>> {
        let Some(commit) = self.history.commit(stash)? else {
            return Ok(Vec::new());
        };
        // Its parents are HEAD, the index, and perhaps the untracked files, which stand alone.
        let parent = |number: usize| self.history.tree(commit.parents.get(number).copied());
        let base = parent(0)?;
        let nothing = self.objects().hash.empty_tree();
        let mut stashed = Vec::new();
        for (old, new) in [
            (base, commit.tree),
            (base, parent(1)?),
            (nothing, parent(2)?),
        ] {
            let before = self.history.difference(new, old)?;
            for (path, leaf) in self.history.difference(old, new)? {
                if let Some(leaf) = leaf.filter(|it| it.mode.is_blob()) {
                    stashed.push(Version {
                        committed: before.get(&path).copied().flatten(),
                        id: leaf.id,
                        path,
                    });
                }
            }
        }
        Ok(stashed)
    }

    pub fn is_loose(&self, id: ObjectId) -> bool {
        let at = path::join(b"objects", &loose_path(id));
        self.common.stat(&at).is_ok()
    }

    /// Holds each loose blob that a ref or one of `checkouts` has in its history, but for the stashes' own. git
    /// packs a commit together with all that it leads to, so the walk ends at the first packed object.
    pub fn recent_history(&self, checkouts: &[Location]) -> Result<HashSet<ObjectId>> {
        let mut refs = self.packed_refs()?;
        let mut dirs = vec![b"refs".to_vec()];
        while let Some(dir) = dirs.pop() {
            for (name, kind) in self.common.names(&dir)? {
                let at = path::join(&dir, &name);
                if kind == Kind::Directory {
                    dirs.push(at);
                } else if let Some(text) = self.common.read(&at, refs::MAX_LOOSE_BYTES)? {
                    refs.values.insert(at, Value::parse(&text));
                }
            }
        }
        refs.values.remove(STASH);
        let heads = checkouts.iter().filter_map(|it| self.head_of(it)?);
        let mut pending: Vec<_> = refs.objects().chain(heads).collect();
        pending.extend(checkouts.iter().flat_map(|it| named_in(it, &INCOMING)));

        let mut reached = HashSet::new();
        while let Some(id) = pending.pop() {
            if !reached.insert(id) || !self.is_loose(id) {
                continue;
            }
            let Some(object) = self.objects().find(id)? else {
                continue;
            };
            match object.kind {
                ObjectKind::Blob => {}
                ObjectKind::Tag => {
                    let tag = TagRef::from_bytes(&object.data, id.kind());
                    pending.extend(tag.map(|tag| tag.target()));
                }
                ObjectKind::Commit => {
                    let commit = self.history.commit(id)?.into_iter();
                    pending.extend(commit.flat_map(|it| it.parents.into_iter().chain([it.tree])));
                }
                ObjectKind::Tree => {
                    for (_, leaf) in self.history.entries(Some(id))? {
                        match leaf.mode.is_tree() {
                            true => pending.push(leaf.id),
                            false => _ = reached.insert(leaf.id),
                        }
                    }
                }
            }
        }
        Ok(reached)
    }

    /// Whether its refs are in a reftable, where this cannot read them.
    pub fn has_reftable(&self) -> bool {
        self.common.stat(b"reftable").is_ok()
    }
}

pub fn autostashes(checkout: &Location) -> Vec<ObjectId> {
    named_in(checkout, &AUTOSTASHES)
}

/// The objects that these `files` of the git directory name, one on each line.
fn named_in(checkout: &Location, files: &[&str]) -> Vec<ObjectId> {
    let texts = files
        .iter()
        .filter_map(|name| read_short(&checkout.git_dir.join(name)));
    let ids = |text: Vec<u8>| {
        Vec::from_iter(
            text.split(|&byte| byte == b'\n')
                .flat_map(ObjectId::from_hex),
        )
    };
    texts.flat_map(ids).collect()
}
