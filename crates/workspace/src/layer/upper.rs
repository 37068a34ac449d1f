//! Reading an upper layer into a [`View`]. overlayfs's marks are described in the kernel's
//! `Documentation/filesystems/overlayfs.rst`.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, fgetxattr, statat};
use rustix::io::Errno;

use super::baseline::{Baseline, Content};
use super::view::{LOST, Node, Place, View};
use crate::error::{Result, if_present};
use crate::fs::{Kind, Stamp, list, path};
use crate::git::layout;

const INDEX: &[u8] = b"work/index";
/// An index entry's name is a header of 21 bytes and then the lower file's handle, in hex.
const INDEX_HEADER: usize = 2 * 21;

/// An upper directory that is still to be read.
struct Pending {
    at: Vec<u8>,
    /// The host directory that shows through it.
    lower: Option<Vec<u8>>,
    detached: bool,
}

impl View {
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
        // Another spelling of a hidden path would not be known for one.
        let is_normal = |at: &Vec<u8>| path::normal(path::native(at)).as_ref() == Some(at);
        let lower = lower.filter(|at| redirect.is_none() || is_normal(at));
        Ok((lower, redirect.is_some()))
    }

    pub(super) fn read(
        &mut self,
        baseline: Baseline,
        recovered: HashMap<Vec<u8>, Vec<u8>>,
    ) -> Result<()> {
        self.baseline = baseline;
        self.recovered = recovered;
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
        for at in &self.freshened {
            self.removed.remove(at);
        }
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
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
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
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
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
            let Some(file) = if_present(tree.file(stored))? else {
                return Ok(());
            };
            let metacopy = self.attribute(&file, "metacopy");
            if metacopy.map_err(tree.failed("examine", stored))?.is_some() {
                let lower = self.lower_of(&file, path::name(at), lower_dir);
                borrowed = lower.map_err(tree.failed("examine", stored))?.0;
                if layout::is_object(at) && borrowed.as_deref() == Some(at) {
                    self.freshened.push(at.into());
                    return Ok(());
                }
                let original = match borrowed.as_deref() {
                    Some(lower) if !self.baseline.hides(lower) => self.original(lower)?,
                    _ => None,
                };
                match original {
                    Some(data) if data.kind == Kind::File => stamp.size = data.size,
                    _ => {
                        self.unusable.insert(at.into(), LOST);
                        return Ok(());
                    }
                }
            }
        }
        self.add(at, stamp, place, borrowed);
        Ok(())
    }

    /// The stamp of what the host had at `lower` at the start, if its content can still be had. The
    /// host's later content is not the workload's: after a switch of branches it is another file.
    fn original(&mut self, lower: &[u8]) -> Result<Option<Stamp>> {
        let host = self.host_stamp(lower)?;
        let Some(record) = self.baseline.records.get(lower) else {
            return Ok(host);
        };
        let was = record.stamp;
        if was.is_dir() || was.kind == Kind::Fifo || self.recovered.contains_key(lower) {
            return Ok(Some(was));
        } else if self.is_untouched(Some(was), host) {
            return Ok(host);
        }
        match &record.content {
            Content::Copy(copy) => {
                self.recovered.insert(lower.into(), copy.clone());
                return Ok(Some(was));
            }
            _ => self.wanted.push(lower.into()),
        }
        // Failing git's objects, a file that was moved away and back, or given another owner, will do.
        Ok(host.filter(|host| was.looks_like(host)))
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
            let was = self.baseline.records[&from].stamp.kind;
            match self.original(&from)? {
                _ if was == Kind::Other => {}
                Some(stamp) if stamp.is_dir() && at.len() > path::DEEPEST => {
                    // Both ends stay as they are, or what could not be moved would be lost.
                    self.unusable.insert(at, "its path is too long");
                    self.unusable
                        .insert(from, "it was moved to a path that is too long");
                }
                Some(stamp) if stamp.kind == was => self.add(&at, stamp, Place::Host, Some(from)),
                _ => drop(self.unusable.insert(at, LOST)),
            }
        }
        Ok(())
    }

    /// Adds `at` if the host's file `lower` was edited through another of its names.
    fn add_from_index(&mut self, at: &[u8], lower: &[u8]) -> Result<bool> {
        let entry = (self.baseline.records.get(lower))
            .filter(|record| record.stamp.linked)
            .and_then(|record| self.index.get(hex::encode(&record.identity).as_bytes()));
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

    /// Adds the untouched names of files that were edited through another name, or that have one in
    /// a renamed directory.
    fn add_other_names(&mut self) -> Result<()> {
        let moved: HashSet<_> = self.nodes.values().filter_map(Node::link_group).collect();
        let untouched: Vec<_> = (self.baseline.records.iter())
            .filter(|(_, record)| record.stamp.linked && !record.identity.is_empty())
            .filter(|(at, _)| !self.nodes.contains_key(*at) && !self.removed.contains(*at))
            .map(|(at, record)| (at.clone(), record.stamp))
            .collect();
        for (at, stamp) in untouched {
            if !self.add_from_index(&at, &at)?
                && moved.contains(&(true, stamp.inode))
                && self.host_stamp(&at)?.is_some_and(|now| stamp.still(&now))
            {
                self.add(&at, stamp, Place::Host, Some(at.clone()));
            }
            if self.nodes.contains_key(&at) {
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
}
