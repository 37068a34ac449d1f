//! The tree as the workload left it, worked out from the upper layer without mounting it.
//!
//! Only what differs from the baseline, or may, is listed. overlayfs's marks are described in the
//! kernel's `Documentation/filesystems/overlayfs.rst`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, fgetxattr, statat};
use rustix::io::Errno;

use super::UPPER;
use super::baseline::{Baseline, Kept};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, list, path};

const INDEX: &[u8] = b"work/index";
/// An index entry's name is a header of 21 bytes and then the lower file's handle, in hex.
const INDEX_HEADER: usize = 2 * 21;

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
    user_attributes: bool,
    /// Index entries, by the handle of the lower file.
    index: HashMap<Vec<u8>, Vec<u8>>,
}

/// An upper directory that is still to be read.
struct Pending {
    at: Vec<u8>,
    /// The host directory that shows through it.
    lower: Option<Vec<u8>>,
    detached: bool,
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

    fn attribute(&self, file: impl AsFd, name: &str) -> rustix::io::Result<Option<Vec<u8>>> {
        let mut value = [0; 4096];
        match fgetxattr(file, self.attribute_name(name), &mut value[..]) {
            Ok(length) => Ok(Some(value[..length].into())),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// The host path that the entry `name` of `parent` was renamed from, or else corresponds to.
    fn lower_of(
        &self,
        file: impl AsFd,
        name: &[u8],
        parent: Option<&[u8]>,
    ) -> rustix::io::Result<(Option<Vec<u8>>, bool)> {
        // Without root the kernel writes no redirect, and follows none.
        let redirect = match self.user_attributes {
            true => None,
            false => self.attribute(file, "redirect")?,
        };
        let lower = match redirect.as_deref() {
            Some([b'/', absolute @ ..]) => Some(absolute.into()),
            old_name => parent.map(|parent| path::join(parent, old_name.unwrap_or(name))),
        };
        Ok((lower, redirect.is_some()))
    }

    pub(super) fn read(&mut self, baseline: Baseline) -> Result<()> {
        self.baseline = baseline;
        if let Ok(entries) = self.store.dir(INDEX).and_then(list) {
            for (name, _) in entries.iter().filter(|(_, kind)| *kind == Kind::File) {
                let handle = name.as_bytes().get(INDEX_HEADER..).unwrap_or_default();
                self.index
                    .insert(handle.into(), path::join(INDEX, name.as_bytes()));
            }
        }
        let mut covers = Vec::new();
        let mut pending = vec![Pending {
            at: Vec::new(),
            lower: Some(Vec::new()),
            detached: false,
        }];
        while let Some(dir) = pending.pop() {
            self.read_dir(&dir, &mut pending, &mut covers)?;
        }
        for cover in covers {
            let beneath = path::beneath(&self.baseline.records, &cover).map(|(at, _)| at);
            let gone = (beneath.chain([&cover])).filter(|at| !self.nodes.contains_key(*at));
            self.removed.extend(gone.cloned());
        }
        let unusable = &self.unusable;
        self.removed.retain(|at| {
            unusable.is_empty() || !path::lineage(at).any(|at| unusable.contains_key(at))
        });
        self.add_other_names()
    }

    /// `covers` gets each path at and beneath which the host's files no longer show.
    fn read_dir(
        &mut self,
        dir: &Pending,
        pending: &mut Vec<Pending>,
        covers: &mut Vec<Vec<u8>>,
    ) -> Result<()> {
        let upper = self.upper()?;
        let (names, fd) = match upper.dir(&dir.at).and_then(|fd| Ok((list(&fd)?, fd))) {
            // A running workload may remove anything, here and below.
            Err(Errno::NOENT) => return Ok(()),
            listed => listed.map_err(upper.failed("list", &dir.at))?,
        };
        for (name, _) in &names {
            let at = path::join(&dir.at, name.as_bytes());
            let stamp = match statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                stat => Stamp::from(&stat.map_err(self.upper()?.failed("examine", &at))?),
            };
            let mut covering = true;
            if stamp.kind == Kind::Other {
                self.whiteouts.insert(at.clone());
            } else if stamp.is_dir() && at.len() > path::DEEPEST {
                self.unusable.insert(at.clone(), "its path is too long");
            } else if stamp.is_dir() {
                let Some(child) = self.enter(&at, dir)? else {
                    continue;
                };
                covering = child.detached;
                pending.push(child);
                self.add(&at, stamp, Place::Upper, None);
            } else {
                self.add_stored(&at, stamp, Place::Upper, dir.lower.as_deref())?;
            }
            if covering && !dir.detached {
                covers.push(at);
            }
        }
        if dir.detached {
            self.detached.push(dir.at.clone());
            if let Some(lower) = dir.lower.as_deref().filter(|lower| !lower.is_empty()) {
                let names = names.iter().map(|(name, _)| name.as_bytes()).collect();
                self.inherit(&dir.at, lower, &names)?;
            }
        }
        Ok(())
    }

    fn enter(&self, at: &[u8], parent: &Pending) -> Result<Option<Pending>> {
        let upper = self.upper()?;
        let marks = upper.dir(at).and_then(|fd| {
            if self.attribute(&fd, "opaque")?.as_deref() == Some(b"y") {
                return Ok((None, true));
            }
            self.lower_of(&fd, path::name(at), parent.lower.as_deref())
        });
        let (lower, marked) = match marks {
            Err(Errno::NOENT) => return Ok(None),
            marks => marks.map_err(upper.failed("examine", at))?,
        };
        Ok(Some(Pending {
            at: at.into(),
            lower,
            detached: marked || parent.detached,
        }))
    }

    fn add(&mut self, at: &[u8], stamp: Stamp, place: Place, borrowed: Option<Vec<u8>>) {
        let node = Node {
            stamp,
            place,
            borrowed,
        };
        self.nodes.insert(at.into(), node);
    }

    /// Adds what is not a directory. Of a "metacopy" file, only the attributes are in the store.
    fn add_stored(
        &mut self,
        at: &[u8],
        mut stamp: Stamp,
        place: Place,
        lower_dir: Option<&[u8]>,
    ) -> Result<()> {
        let mut borrowed = None;
        if stamp.kind == Kind::File && !self.user_attributes {
            let (tree, stored) = match &place {
                Place::Index(entry) => (&self.store, entry.as_slice()),
                _ => (self.upper()?, at),
            };
            let file = match tree.file(stored) {
                Err(_) if tree.stamp(stored)?.is_none() => return Ok(()),
                file => file?,
            };
            let metacopy = self.attribute(&file, "metacopy");
            if metacopy.map_err(tree.failed("examine", stored))?.is_some() {
                let lower = self.lower_of(&file, path::name(at), lower_dir);
                borrowed = lower.map_err(tree.failed("examine", stored))?.0;
                let lower = borrowed.as_deref().filter(|at| !self.baseline.hides(at));
                match lower.map(|lower| self.host_stamp(lower)).transpose()? {
                    Some(Some(data)) if data.kind == Kind::File => stamp.size = data.size,
                    _ => {
                        let reason = "the host removed the file that had its content";
                        self.unusable.insert(at.into(), reason);
                        return Ok(());
                    }
                }
            }
        }
        self.add(at, stamp, place, borrowed);
        Ok(())
    }

    /// Adds what the renamed directory `dir` still takes from `lower`, but for the names in `own`.
    fn inherit(&mut self, dir: &[u8], lower: &[u8], own: &HashSet<&[u8]>) -> Result<()> {
        let moved: Vec<_> = path::beneath(&self.baseline.records, lower)
            .map(|(from, _)| (from, &from[lower.len() + 1..]))
            .filter(|(_, rest)| {
                path::components(rest)
                    .next()
                    .is_some_and(|name| !own.contains(name))
            })
            .map(|(from, rest)| (from.clone(), path::join(dir, rest)))
            .collect();
        for (from, at) in moved {
            if !self.nodes.contains_key(path::parent(&at)) || self.add_from_index(&at, &from)? {
                continue;
            }
            match self.host_stamp(&from)? {
                Some(stamp) if stamp.is_dir() && at.len() > path::DEEPEST => {
                    // Both ends stay as they are, or what could not be moved would be lost.
                    self.unusable.insert(at, "its path is too long");
                    self.unusable
                        .insert(from, "it was moved to a path that is too long");
                }
                Some(stamp) if stamp.kind != Kind::Other => {
                    self.add(&at, stamp, Place::Host, Some(from));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds `at` if the host's file `lower` was edited through another of its names.
    fn add_from_index(&mut self, at: &[u8], lower: &[u8]) -> Result<bool> {
        let entry = (self.baseline.records.get(lower))
            .filter(|record| record.stamp.linked)
            .and_then(|record| self.index.get(crate::hex(&record.identity).as_bytes()));
        let Some(entry) = entry.cloned() else {
            return Ok(false);
        };
        if let Some(stamp) = self.store.stamp(&entry)? {
            let stamp = Stamp {
                linked: true,
                ..stamp
            };
            self.add_stored(at, stamp, Place::Index(entry), Some(path::parent(lower)))?;
        }
        Ok(true)
    }

    /// An edit through one name of a file puts only that name in the upper layer.
    fn add_other_names(&mut self) -> Result<()> {
        let untouched: Vec<_> = (self.baseline.records.iter())
            .filter(|(_, record)| record.stamp.linked && !self.index.is_empty())
            .map(|(at, _)| at)
            .filter(|at| !self.nodes.contains_key(*at) && !self.removed.contains(*at))
            .cloned()
            .collect();
        for at in untouched {
            if self.add_from_index(&at, &at)? {
                for dir in path::lineage(path::parent(&at)) {
                    if let Some(record) = self.baseline.records.get(dir)
                        && !self.nodes.contains_key(dir)
                    {
                        self.add(dir, record.stamp, Place::Host, None);
                    }
                }
            }
        }
        Ok(())
    }

    /// Call this on a flat view.
    pub(super) fn into_kept(self) -> Kept {
        let (dirs, files): (Vec<_>, Vec<_>) =
            (self.nodes.into_iter()).partition(|(_, node)| node.stamp.is_dir());
        let files = files.into_iter().map(|(at, _)| at);
        Kept {
            old: self.baseline,
            covered: files.chain(self.whiteouts).collect(),
            merged: dirs.into_iter().map(|(at, _)| at).collect(),
        }
    }
}
