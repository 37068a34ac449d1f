//! Rewriting an upper layer so that it holds only whole files, plain directories and whiteouts.
//!
//! It then says the same whatever happens to the host's files, and each entry can be applied and
//! dropped alone. No step changes what the layer shows, so it may be cut short anywhere.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags, chmodat, chownat, fremovexattr,
    fsetxattr, futimens, linkat, mkdirat, mknodat, openat, renameat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use super::release::whiteout;
use super::view::{Node, Place, View};
use crate::error::Result;
use crate::fs::remove_tree;
use crate::fs::{Kind, Tree, content, path, timestamps};

/// The name, in the store, under which an entry is made before it is moved into the upper layer.
const UNFINISHED: &str = "unfinished";

impl View {
    /// The overlay must not be in use.
    pub fn flatten(&mut self) -> Result<()> {
        let is_loose = |node: &Node| node.place != Place::Upper || node.borrowed.is_some();
        let loose: Vec<_> = (self.nodes.iter())
            .filter(|(_, node)| is_loose(node))
            .map(|(at, node)| (at.clone(), node.clone()))
            .collect();
        for at in std::mem::take(&mut self.freshened) {
            // The host may repack the object, and reading this name would then fail.
            self.drop_entry(&at)?;
        }
        self.fill_metacopies(&loose)?;
        let mut first_names = HashMap::new();
        for (at, node) in &loose {
            let first = node.link_group().filter(|_| node.place == Place::Host);
            let first = first.map(|group| *first_names.entry(group).or_insert(at.as_slice()));
            let flat = self.store_node(at, node, first.filter(|first| first != at))?;
            self.nodes.insert(at.clone(), flat);
        }
        if !loose.is_empty() {
            // These may soon be the only copies.
            self.upper()?.flush(self.nodes.keys())?;
        }
        if self.unusable.is_empty() {
            self.attach_directories()?;
        }
        // Every name of an indexed file is in the upper layer now.
        remove_tree(&self.store.root().join(super::WORK))
    }

    fn store_node(&self, at: &[u8], node: &Node, same_as: Option<&[u8]>) -> Result<Node> {
        let upper = self.upper()?;
        let failed = |cause| upper.failed::<io::Error>("store", at)(cause);
        let (dir, name) = upper.entry(at).map_err(upper.failed("store", at))?;
        let link = |tree: &Tree, from| -> io::Result<()> {
            let (from_dir, from) = tree.entry(from)?;
            Ok(linkat(from_dir, from, &dir, name, AtFlags::empty())?)
        };
        match (&node.place, same_as) {
            (Place::Upper, _) => {}
            (Place::Index(entry), _) => link(&self.store, entry).map_err(failed)?,
            (Place::Host, Some(first)) => link(upper, first).map_err(failed)?,
            (Place::Host, None) => {
                let stored = self.copy_in(at, node).and_then(|()| {
                    renameat(&self.store, UNFINISHED, &dir, name).map_err(upper.failed("store", at))
                });
                // Half a copy would keep the disk full, and end other containers.
                stored.inspect_err(|_| self.clear_unfinished())?;
            }
        }
        let stat = upper.stat(at).map_err(upper.failed("examine", at))?;
        let mut stamp = crate::fs::Stamp::from(&stat);
        stamp.linked |= node.stamp.linked;
        Ok(Node {
            stamp,
            place: Place::Upper,
            borrowed: None,
        })
    }

    fn clear_unfinished(&self) {
        // It is a file, a directory or not there, so at least one of these fails.
        let _ = unlinkat(&self.store, UNFINISHED, AtFlags::empty());
        let _ = unlinkat(&self.store, UNFINISHED, AtFlags::REMOVEDIR);
    }

    /// Makes `UNFINISHED` a copy of what the host has for `node`.
    fn copy_in(&self, at: &[u8], node: &Node) -> Result<()> {
        let store = &self.store;
        let upper = self.upper()?;
        self.clear_unfinished();
        let mode = Mode::from_raw_mode(node.stamp.mode);
        match node.stamp.kind {
            Kind::File => {
                let data = self.file(at, node)?;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                (|| -> io::Result<()> {
                    let file = File::from(openat(store, UNFINISHED, flags, Mode::empty())?);
                    content::copy(&data, &file)?;
                    Ok(futimens(&file, &timestamps(node.stamp.modified))?)
                })()
            }
            Kind::Symlink => {
                symlinkat(self.link_target(at, node)?, store, UNFINISHED).map_err(Into::into)
            }
            Kind::Directory => mkdirat(store, UNFINISHED, mode).map_err(Into::into),
            Kind::Fifo | Kind::Other => {
                mknodat(store, UNFINISHED, FileType::Fifo, mode, 0).map_err(Into::into)
            }
        }
        .and_then(|()| {
            // Before the mode, or a setuid file would for a moment be root's.
            let top = upper.stat(b"")?;
            chown(store, UNFINISHED.as_bytes(), (top.st_uid, top.st_gid))?;
            if node.stamp.kind != Kind::Symlink {
                chmodat(store, UNFINISHED, mode, AtFlags::empty())?;
            }
            Ok(())
        })
        .map_err(upper.failed("store", at))
    }

    /// Gives each metacopy file its data, in place, since it may have other names. The marks go
    /// only once all of it is on the disk.
    fn fill_metacopies(&self, loose: &[(Vec<u8>, Node)]) -> Result<()> {
        let upper = self.upper()?;
        let is_metacopy = |it: &&(_, Node)| it.1.place != Place::Host && it.1.borrowed.is_some();
        let metacopies: Vec<_> = loose.iter().filter(is_metacopy).collect();
        let open = |at: &[u8], node: &Node| {
            let opened = match &node.place {
                Place::Index(entry) => self.store.open_at(entry, OFlags::WRONLY),
                _ => upper.open_at(at, OFlags::WRONLY),
            };
            opened.map(File::from).map_err(upper.failed("store", at))
        };
        let mut filled = Vec::new();
        let copied = metacopies.iter().try_for_each(|(at, node)| {
            let file = open(at, node)?;
            let data = self.file(at, node)?;
            filled.push(match &node.place {
                Place::Index(entry) => entry.clone(),
                _ => path::join(super::UPPER.as_bytes(), at),
            });
            keeping_time(&file, |_| content::copy(&data, &file)).map_err(upper.failed("store", at))
        });
        let stored = copied.and_then(|()| match filled.is_empty() {
            true => Ok(()),
            false => self.store.flush(filled.iter()),
        });
        if stored.is_err() {
            // The data of a file that is still marked is never read, so its room is given back.
            let files = metacopies[..filled.len()]
                .iter()
                .flat_map(|(at, node)| open(at, node));
            for file in files {
                // The error to report is the one that led here.
                let _ = keeping_time(&file, |size| {
                    file.set_len(0).and_then(|()| file.set_len(size))
                });
            }
            return stored;
        }
        for (at, node) in metacopies {
            let file = open(at, node)?;
            (self.unmark(&file, "metacopy"))
                .and_then(|()| self.unmark(&file, "redirect"))
                .map_err(upper.failed("store", at))?;
        }
        Ok(())
    }

    /// Turns renamed and opaque directories into plain ones, with whiteouts for what they lack.
    fn attach_directories(&mut self) -> Result<()> {
        let upper = self.upper()?;
        let each_dir = |step: &dyn Fn(&File) -> rustix::io::Result<()>| {
            self.detached.iter().try_for_each(|at| {
                (upper.dir(at).and_then(|dir| step(&dir.into()))).map_err(upper.failed("store", at))
            })
        };
        let opaque = self.attribute_name("opaque");
        each_dir(&|dir| fsetxattr(dir, &opaque, b"y", XattrFlags::empty()))?;
        each_dir(&|dir| self.unmark(dir, "redirect"))?;
        let is_dir = |at| self.nodes.get(at).is_some_and(|node| node.stamp.is_dir());
        let lacking: Vec<_> = (self.removed.iter())
            .filter(|at| !self.whiteouts.contains(*at) && is_dir(path::parent(at)))
            .cloned()
            .collect();
        for at in &lacking {
            upper
                .entry(at)
                .and_then(|(dir, name)| whiteout(dir, name))
                .map_err(upper.failed("store", at))?;
        }
        // A renamed directory brings whiteouts that mean nothing at its new path.
        let detached: std::collections::HashSet<_> =
            self.detached.iter().map(Vec::as_slice).collect();
        let stale: Vec<_> = (self.whiteouts.iter())
            .filter(|at| detached.contains(path::parent(at)) && !self.removed.contains(*at))
            .cloned()
            .collect();
        for at in &stale {
            (upper
                .entry(at)
                .and_then(|(dir, name)| unlinkat(dir, name, AtFlags::empty())))
            .map_err(upper.failed("store", at))?;
        }
        each_dir(&|dir| self.unmark(dir, "opaque"))?;
        self.whiteouts.extend(lacking);
        for at in &stale {
            self.whiteouts.remove(at);
        }
        self.detached.clear();
        Ok(())
    }

    /// Readies a flat layer for a new mount, as the files of `owner`.
    pub(super) fn hand_to(&self, owner: (u32, u32)) -> Result<()> {
        let upper = self.upper()?;
        // An origin names a lower inode. The root's is on a tmpfs that is gone, which stops the
        // mount, and the host may have moved a file's, which would make two files one.
        (upper.dir(b"").and_then(|root| self.unmark(root, "origin")))
            .map_err(upper.failed("reuse", b""))?;
        for (at, node) in &self.nodes {
            if node.stamp.kind == Kind::File {
                let file = upper.file(at)?;
                (self
                    .unmark(&file, "origin")
                    .and_then(|()| self.unmark(&file, "nlink")))
                .map_err(upper.failed("reuse", at))?;
            }
            (upper.stat(at))
                .and_then(|stat| match stat.st_uid == owner.0 {
                    true => Ok(()),
                    false => upper
                        .entry(at)
                        .and_then(|(dir, name)| chown(dir, name, owner)),
                })
                .map_err(upper.failed("reuse", at))?;
        }
        Ok(())
    }

    fn unmark(&self, file: impl AsFd, name: &str) -> rustix::io::Result<()> {
        match fremovexattr(file, self.attribute_name(name)) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
            result => result,
        }
    }
}

/// `write` is told the size of `file`.
fn keeping_time(file: &File, write: impl FnOnce(u64) -> io::Result<()>) -> io::Result<()> {
    let before = file.metadata()?;
    write(before.len()).and(file.set_modified(before.modified()?))
}

fn chown(dir: impl AsFd, name: &[u8], (uid, gid): (u32, u32)) -> rustix::io::Result<()> {
    let uid = Some(Uid::from_raw(uid));
    let gid = Some(Gid::from_raw(gid));
    chownat(dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
}
