//! The tree as the workload left it, worked out from the upper layer without mounting it.
//!
//! Only what differs from the baseline, or may, is listed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;

use rustix::io::Errno;

use super::UPPER;
use super::baseline::{Baseline, Kept};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, content};

/// Why a renamed file, whose content stayed on the host, is unusable.
pub const LOST: &str =
    "the workload only moved it or set its mode, and the host has since removed the original";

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
    /// The directories that do not simply merge with the host's of the same path.
    pub(super) detached: Vec<Vec<u8>>,
    pub(super) upper: Option<Tree>,
    pub(super) user_attributes: bool,
    /// Index entries, by the handle of the lower file.
    pub(super) index: HashMap<Vec<u8>, Vec<u8>>,
}

impl View {
    pub(super) fn empty(store: Tree, host: Option<Tree>, user_attributes: bool) -> Self {
        Self {
            upper: Tree::open(&store.root().join(UPPER)).ok(),
            store,
            host,
            baseline: Baseline::default(),
            nodes: BTreeMap::new(),
            removed: BTreeSet::new(),
            unusable: BTreeMap::new(),
            whiteouts: BTreeSet::new(),
            detached: Vec::new(),
            user_attributes,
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
        let (tree, at) = self.locate(at, node)?;
        tree.file(at)
    }

    pub fn link_target(&self, at: &[u8], node: &Node) -> Result<Vec<u8>> {
        let (tree, at) = self.locate(at, node)?;
        tree.link_target(at)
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

    /// What a restart must keep of the baseline, once this is flattened.
    pub(super) fn into_kept(self) -> Result<Kept> {
        let mut agreed = HashSet::new();
        for at in &self.removed {
            if self.host_stamp(at)?.is_none() {
                agreed.insert(at.clone());
            }
        }
        for (at, node) in &self.nodes {
            if self.host_has(at, node, self.host_stamp(at)?)? {
                agreed.insert(at.clone());
            }
        }
        let (dirs, files): (Vec<_>, Vec<_>) =
            (self.nodes.into_iter()).partition(|(_, node)| node.stamp.is_dir());
        let files = files.into_iter().map(|(at, _)| at);
        Ok(Kept {
            old: self.baseline,
            covered: files.chain(self.whiteouts).chain(self.detached).collect(),
            merged: dirs.into_iter().map(|(at, _)| at).collect(),
            agreed,
        })
    }
}
