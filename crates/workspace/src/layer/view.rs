//! The tree as the workload left it, worked out from the upper layer without mounting it.
//!
//! Only what differs from the baseline, or may, is listed.

use agentrt_linux::child::memory_file;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;

use rustix::io::Errno;

use super::baseline::Baseline;
use super::{Description, UPPER};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, content, path};
use crate::git::Index;
use crate::git::layout::Site;

/// Why a renamed file, whose content stayed on the host, is unusable.
pub const LOST: &str = "the workload only moved it or set its mode, and the host has since \
    changed or removed the original";

/// Whose rights read a layer whose source is gone.
const NOBODY: (u32, u32) = (65534, 65534);

/// Where a node's inode is.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// In the upper layer, at the node's own path.
    Upper,
    /// At this path in the store: the file was edited through another of its names.
    Index(Vec<u8>),
    /// Only on the host: it came along with a renamed directory.
    Host,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub stamp: Stamp,
    pub place: Place,
    /// The host path that has the content, if the store does not.
    pub borrowed: Option<Vec<u8>>,
}

impl Node {
    /// What the names of one file have in common, if it has several.
    pub fn link_group(&self) -> Option<(bool, u64)> {
        (self.stamp.linked).then_some((self.place == Place::Host, self.stamp.inode))
    }
}

pub struct View {
    pub store: Tree,
    pub source: PathBuf,
    /// `None` if the source is gone.
    pub host: Option<Tree>,
    pub baseline: Baseline,
    pub nodes: BTreeMap<Vec<u8>, Node>,
    /// What is in the baseline, or under a whiteout, and not in the view.
    pub removed: BTreeSet<Vec<u8>>,
    /// What is in the upper layer but cannot be read from it, and why.
    pub unusable: BTreeMap<Vec<u8>, &'static str>,
    /// The upper layer's whiteouts, and its sockets, which leave as little behind.
    pub whiteouts: BTreeSet<Vec<u8>>,
    /// The changes to refs that an earlier `apply` held back, as they are stored.
    pub held_refs: Vec<u8>,
    /// What the host had at the start, at paths that a node borrows and the host has changed since.
    pub(super) recovered: HashMap<Vec<u8>, Vec<u8>>,
    /// The paths for which that is still to be looked for among git's objects.
    pub(super) wanted: Vec<Vec<u8>>,
    /// git's objects of which the upper layer has only a new time, and no content.
    pub(super) freshened: Vec<Vec<u8>>,
    /// The directories that do not simply merge with the host's of the same path.
    pub(super) detached: Vec<Vec<u8>>,
    pub(super) upper: Option<Tree>,
    pub(super) user_attributes: bool,
    has_moved: bool,
    /// Index entries, by the handle of the lower file.
    pub(super) index: HashMap<Vec<u8>, Vec<u8>>,
}

impl View {
    pub(super) fn empty(store: Tree, host: Option<Tree>, description: &Description) -> Self {
        Self {
            upper: Tree::open(&store.root().join(UPPER)).ok(),
            store,
            host,
            baseline: Baseline::default(),
            nodes: BTreeMap::new(),
            removed: BTreeSet::new(),
            unusable: BTreeMap::new(),
            whiteouts: BTreeSet::new(),
            source: description.source.clone(),
            held_refs: Vec::new(),
            recovered: HashMap::new(),
            wanted: Vec::new(),
            freshened: Vec::new(),
            detached: Vec::new(),
            user_attributes: description.user_attributes,
            has_moved: description.moved_from.is_some(),
            index: HashMap::new(),
        }
    }

    pub fn upper(&self) -> Result<&Tree> {
        (self.upper.as_ref())
            .ok_or_else(|| self.store.failed("open", UPPER.as_bytes())(Errno::NOENT))
    }

    pub fn host(&self) -> Result<&Tree> {
        (self.host.as_ref()).ok_or_else(|| Error::SourceGone(self.store.root().join(UPPER)))
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        [&self.store]
            .into_iter()
            .chain(&self.upper)
            .chain(&self.host)
    }

    /// The uid and gid of the host directory.
    pub fn owner(&self) -> (u32, u32) {
        let top = self.host.as_ref().and_then(|host| host.stat(b"").ok());
        top.map_or(NOBODY, |top| (top.st_uid, top.st_gid))
    }

    /// Whether `stat` shows that the host has left a path alone, from the baseline's stamp and its own.
    pub fn is_untouched(&self, base: Option<Stamp>, host: Option<Stamp>) -> bool {
        match (base, host) {
            // A move to another file system keeps only so much.
            (Some(base), Some(host)) if self.has_moved && base.inode != host.inode => {
                base.looks_like(&host) || base.is_dir() && host.is_dir()
            }
            _ => Stamp::is_unchanged(base, host),
        }
    }

    /// The paths beneath `dir`, which is not the root, that the workload wrote or removed.
    pub fn touched_beneath(&self, dir: &[u8]) -> impl Iterator<Item = &Vec<u8>> + use<'_> {
        let [start, end] = path::bounds_beneath(dir);
        let written = path::beneath(&self.nodes, dir).map(|(at, _)| at);
        written.chain(self.removed.range(start..end))
    }

    /// The repositories that the workspace had at the start.
    pub fn repositories(&self) -> Vec<Site> {
        let paths = self.baseline.records.keys().map(Vec::as_slice);
        let dot_gits = paths.filter(|at| path::name(at) == b".git");
        let is_dir = |at: &[u8]| self.baseline.stamp(at).is_some_and(|it| it.is_dir());
        Site::all(self.host.as_ref(), dot_gits, is_dir)
    }

    /// The index in `git_dir`, as the workload left it.
    pub fn index_in(&self, git_dir: &[u8]) -> Option<Index> {
        Index::read(|name| self.merged_file(&path::join(git_dir, name)))
    }

    /// Whether the workload's index at `at` stages what the baseline's did. `git status` rewrites the
    /// file, and that alone is no change.
    pub fn stages_the_same(&self, at: &[u8]) -> bool {
        match (
            self.baseline.records.get(at),
            self.index_in(path::parent(at)),
        ) {
            (Some(base), Some(index)) => index.digest() == base.identity,
            _ => false,
        }
    }

    /// What the host has at `at` now.
    pub fn host_stamp(&self, at: &[u8]) -> Result<Option<Stamp>> {
        self.host.as_ref().map_or(Ok(None), |host| host.stamp(at))
    }

    /// The tree and the path that have the content of `node`, which is at `at`.
    fn locate<'a>(&'a self, at: &'a [u8], node: &'a Node) -> Result<(&'a Tree, &'a [u8])> {
        Ok(match (&node.borrowed, &node.place) {
            (Some(lower), _) => (self.host()?, lower),
            (None, Place::Index(entry)) => (&self.store, entry),
            (None, _) => (self.upper()?, at),
        })
    }

    pub fn file(&self, at: &[u8], node: &Node) -> Result<File> {
        if let Some(bytes) = self.recovered_for(node) {
            return memory_file(bytes).map_err(self.store.failed("recover", at));
        }
        let (tree, at) = self.locate(at, node)?;
        tree.file(at)
    }

    pub fn link_target(&self, at: &[u8], node: &Node) -> Result<Vec<u8>> {
        if let Some(target) = self.recovered_for(node) {
            return Ok(target.clone());
        }
        let (tree, at) = self.locate(at, node)?;
        tree.link_target(at)
    }

    /// The file, or the target of the link as a file.
    pub fn content(&self, at: &[u8], node: &Node) -> Result<File> {
        match node.stamp.kind {
            Kind::Symlink => {
                memory_file(&self.link_target(at, node)?).map_err(self.store.failed("read", at))
            }
            _ => self.file(at, node),
        }
    }

    fn recovered_for(&self, node: &Node) -> Option<&Vec<u8>> {
        self.recovered.get(node.borrowed.as_ref()?)
    }

    /// The regular file that the workload would find at `at`, changed or not.
    pub fn merged_file(&self, at: &[u8]) -> Option<File> {
        match (self.nodes.get(at), self.baseline.records.get(at)) {
            (Some(node), _) if node.stamp.kind == Kind::File => self.file(at, node).ok(),
            (None, Some(record))
                if record.stamp.kind == Kind::File && !self.removed.contains(at) =>
            {
                self.host.as_ref()?.file(at).ok()
            }
            _ => None,
        }
    }

    /// The full name of one of overlayfs's attributes.
    pub(super) fn attribute_name(&self, name: &str) -> String {
        let namespace = if self.user_attributes {
            "user"
        } else {
            "trusted"
        };
        format!("{namespace}.overlay.{name}")
    }

    /// Whether the host, which has `host` at `at`, has just what `node` is.
    pub fn host_has(&self, at: &[u8], node: &Node, host: Option<Stamp>) -> Result<bool> {
        let new = &node.stamp;
        let is_alike = |host: Stamp| {
            (host.kind, host.mode) == (new.kind, new.mode)
                && (new.is_dir() || host.size == new.size)
        };
        if !host.is_some_and(is_alike) {
            return Ok(false);
        }
        let host = self.host()?;
        match new.kind {
            Kind::File => content::equal(&self.file(at, node)?, &host.file(at)?)
                .map_err(host.failed("compare", at)),
            Kind::Symlink => Ok(self.link_target(at, node)? == host.link_target(at)?),
            _ => Ok(true),
        }
    }
}
