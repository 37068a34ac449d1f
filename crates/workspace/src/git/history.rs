//! Walking commits and comparing trees.

use std::cell::Cell;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};

use gix_hash::ObjectId;
use gix_object::tree::EntryMode;
use gix_object::{CommitRef, Kind, TreeRef};

use super::objects::Objects;
use crate::error::{Error, Result};
use crate::fs::path;

const MAX_NEW_COMMITS: usize = 100_000;
const MAX_CHANGED_PATHS: usize = 1_000_000;
const MAX_PATH: usize = 4095;

#[derive(Clone)]
pub struct Commit {
    pub id: ObjectId,
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
    pub seconds: i64,
    pub subject: Vec<u8>,
}

/// What a tree has at a path, other than a subtree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf {
    pub mode: EntryMode,
    pub id: ObjectId,
}

/// The paths at which two trees differ, each with what the later one has.
pub type Difference = BTreeMap<Vec<u8>, Option<Leaf>>;

pub struct History<'a> {
    pub objects: Objects<'a>,
    /// A few small trees can stand for billions of paths.
    paths_left: Cell<usize>,
}

impl<'a> History<'a> {
    pub fn new(objects: Objects<'a>) -> Self {
        let paths_left = Cell::new(MAX_CHANGED_PATHS);
        Self {
            objects,
            paths_left,
        }
    }

    /// `None` if `id` is missing, damaged or no commit.
    pub fn commit(&self, id: ObjectId) -> Result<Option<Commit>> {
        let Some(object) = self.objects.find(id)?.filter(|it| it.kind == Kind::Commit) else {
            return Ok(None);
        };
        let parsed = CommitRef::from_bytes(&object.data, self.objects.hash).ok();
        Ok(parsed.map(|commit| {
            let first_line = commit.message.split(|&byte| byte == b'\n').next();
            Commit {
                id,
                tree: commit.tree(),
                parents: commit.parents().collect(),
                seconds: commit.time().map_or(0, |time| time.seconds),
                subject: first_line
                    .into_iter()
                    .flatten()
                    .take(200)
                    .copied()
                    .collect(),
            }
        }))
    }

    /// The tree of `commit`, or the empty one on a branch that has no commit yet.
    pub fn tree(&self, commit: Option<ObjectId>) -> Result<ObjectId> {
        match commit {
            Some(id) => Ok(self.commit(id)?.ok_or(Error::MissingObject(id))?.tree),
            None => Ok(self.objects.hash.empty_tree()),
        }
    }

    /// Whether `later` is `earlier`, or descends from it. A wrong clock can only make this say no.
    pub fn includes(&self, later: ObjectId, earlier: ObjectId) -> Result<bool> {
        Ok(later == earlier
            || self.commit(earlier)?.is_some() && self.new_commits([earlier], [later])?.is_empty())
    }

    /// The commits that `tips` lead to and `known` do not, the latest first. The walk goes back in
    /// time from both, as `git log KNOWN..TIP` does, until only known ones are left.
    pub fn new_commits(
        &self,
        tips: impl IntoIterator<Item = ObjectId>,
        known: impl IntoIterator<Item = ObjectId>,
    ) -> Result<Vec<Commit>> {
        let mut walk = Walk::default();
        for id in known {
            walk.reach(self, id, true)?;
        }
        for id in tips {
            walk.reach(self, id, false)?;
        }
        let mut found = Vec::new();
        let mut earliest_found = i64::MAX;
        while let Some((seconds, id)) = walk.queue.pop() {
            if walk.unknown_in_queue.is_empty() && seconds < earliest_found {
                break;
            }
            let is_known = !walk.unknown_in_queue.remove(&id);
            for parent in walk.commits[&id].parents.clone() {
                walk.reach(self, parent, is_known)?;
            }
            if !is_known {
                earliest_found = earliest_found.min(seconds);
                found.push(id);
            }
            if found.len() > MAX_NEW_COMMITS {
                return Err(Error::Limit("more than 100,000 new commits"));
            }
        }
        found.retain(|id| !walk.known.contains(id));
        Ok(found
            .iter()
            .flat_map(|id| walk.commits.remove(id))
            .collect())
    }

    pub fn difference(&self, old: ObjectId, new: ObjectId) -> Result<Difference> {
        let mut difference = Difference::new();
        let mut pending = vec![(Vec::new(), [Some(old), Some(new)])];
        while let Some((dir, trees)) = pending.pop() {
            let mut names = BTreeMap::<_, [Option<Leaf>; 2]>::new();
            for (side, tree) in trees.into_iter().enumerate() {
                for (name, entry) in self.entries(tree)? {
                    names.entry(name).or_default()[side] = Some(entry);
                }
            }
            for (name, sides) in names.into_iter().filter(|(_, [old, new])| old != new) {
                let at = path::join(&dir, &name);
                self.count(&at)?;
                let subtrees = sides.map(|side| Some(side.filter(|it| it.mode.is_tree())?.id));
                if subtrees != [None, None] {
                    pending.push((at.clone(), subtrees));
                }
                let [old, new] = sides.map(|side| side.filter(|it| !it.mode.is_tree()));
                if old != new {
                    difference.insert(at, new);
                }
            }
        }
        Ok(difference)
    }

    /// Every path of `tree`.
    pub fn leaves(&self, tree: ObjectId) -> Result<BTreeMap<Vec<u8>, Leaf>> {
        let all = self.difference(self.objects.hash.empty_tree(), tree)?;
        Ok((all.into_iter())
            .filter_map(|(at, leaf)| Some((at, leaf?)))
            .collect())
    }

    /// What a tree has, subtrees among it.
    pub fn entries(&self, tree: Option<ObjectId>) -> Result<Vec<(Vec<u8>, Leaf)>> {
        let Some(id) = tree else {
            return Ok(Vec::new());
        };
        let data = self.objects.get(id, Kind::Tree)?;
        let tree = TreeRef::from_bytes(&data, self.objects.hash);
        let entries = tree.map_err(|_| Error::MissingObject(id))?.entries;
        let own = |entry: gix_object::tree::EntryRef| {
            let mode = entry.mode;
            let id = entry.oid.into();
            (entry.filename.to_vec(), Leaf { mode, id })
        };
        Ok(entries.into_iter().map(own).collect())
    }

    fn count(&self, at: &[u8]) -> Result<()> {
        if at.len() > MAX_PATH {
            return Err(Error::Limit("a path of more than 4,095 bytes"));
        }
        let left = self.paths_left.get().checked_sub(1);
        let past = Error::Limit("more than 1,000,000 changed paths in its commits");
        self.paths_left.set(left.ok_or(past)?);
        Ok(())
    }
}

#[derive(Default)]
struct Walk {
    commits: HashMap<ObjectId, Commit>,
    known: HashSet<ObjectId>,
    queue: BinaryHeap<(i64, ObjectId)>,
    unknown_in_queue: HashSet<ObjectId>,
}

impl Walk {
    /// A commit that turns out to be known is queued again, so that its ancestors learn that too.
    /// One that is missing ends the walk there, as in a shallow clone.
    fn reach(&mut self, history: &History, id: ObjectId, is_known: bool) -> Result<()> {
        let became_known = is_known && self.known.insert(id);
        if let Some(commit) = self.commits.get(&id) {
            if became_known && !self.unknown_in_queue.remove(&id) {
                self.queue.push((commit.seconds, id));
            }
        } else if let Some(commit) = history.commit(id)? {
            self.queue.push((commit.seconds, id));
            self.commits.insert(id, commit);
            if !is_known {
                self.unknown_in_queue.insert(id);
            }
        }
        Ok(())
    }
}
