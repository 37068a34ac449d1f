//! The layer, on a tmpfs, that lies directly on a source. It holds whiteouts for hidden files, redacted
//! copies, mount points that the source lacks, stand-ins for files of other owners, and git's index and HEAD.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags, chmodat, chownat, fsetxattr, linkat,
    mkdirat, mknodat, openat, symlinkat, unlinkat, utimensat,
};
use rustix::io::Errno;

use super::scan::{Entry, Scan, Withheld};
use crate::error::Result;
use crate::fs::{Kind, Stamp, Tree, content, list, path, remove_tree, timestamps};
use crate::layer::catch_up::Earlier;

pub struct Mask<'a> {
    layer: Tree,
    source: &'a Tree,
    /// `None` keeps the owner that each directory has in the source.
    owner: Option<(u32, u32)>,
    rootless: bool,
    /// The directories so far, each with what it must look like when the layer is finished.
    dirs: BTreeMap<Vec<u8>, (Stamp, (u32, u32))>,
    /// The first name of each stand-in that has several, by device and inode.
    linked: HashMap<(u64, u64), Vec<u8>>,
}

impl<'a> Mask<'a> {
    pub fn new(
        dir: &Path,
        source: &'a Tree,
        owner: Option<(u32, u32)>,
        rootless: bool,
    ) -> Result<Self> {
        let mut mask = Self {
            layer: Tree::open(dir)?,
            source,
            owner,
            rootless,
            dirs: BTreeMap::new(),
            linked: HashMap::new(),
        };
        mask.remember_dir(b"");
        Ok(mask)
    }

    pub fn layer(&self) -> &Tree {
        &self.layer
    }

    /// Covers `withheld`, and makes each of `points` unless the workload will find something there.
    pub fn cover(&mut self, withheld: &[Withheld], points: &[(Vec<u8>, bool)]) -> Result<()> {
        for Withheld {
            path: at, shown, ..
        } in withheld
        {
            match (shown, self.source.stamp(at).ok().flatten()) {
                (Some(bytes), Some(stamp)) => self.pin(at, bytes, &stamp)?,
                _ => self.hide(at, points)?,
            }
        }
        for (at, is_dir) in points {
            let is_hidden = withheld
                .iter()
                .any(|it| path::below(at, &it.path).is_some());
            // The caller resolves links, so a path that meets one is not ours to make.
            let nearest = path::lineage(at).find_map(|at| Some((at, self.source.stat(at).ok()?)));
            let lacking =
                nearest.is_none_or(|(found, stat)| found != at && Stamp::from(&stat).is_dir());
            match is_dir {
                _ if !is_hidden && !lacking || self.layer.stat(at).is_ok() => {}
                true => self.dir(at)?,
                false => self.node(at, FileType::RegularFile)?,
            }
        }
        Ok(())
    }

    /// Keeps the frozen and the absent files of `scan` as they are, whatever the host does.
    pub fn freeze(&mut self, scan: &Scan) -> Result<()> {
        for at in &scan.absent {
            self.white_out_if_free(at)?;
        }
        for (at, content) in &scan.frozen {
            if let Some(stamp) = self.source.stamp(at)?.filter(|it| it.kind == Kind::File) {
                self.pin(at, content, &stamp)?;
            }
        }
        Ok(())
    }

    /// Gives `entry` to the mask's owner. A file gets a "metacopy": an inode that has its own owner
    /// and leaves the data in the source. Without root there is no such thing, and it is copied.
    pub fn stand_in(&mut self, entry: &Entry) -> Result<()> {
        let at = entry.path.as_slice();
        let stamp = &entry.stamp;
        match stamp.kind {
            Kind::Directory => return self.dir(at),
            Kind::Fifo | Kind::Other => return Ok(()),
            Kind::File | Kind::Symlink => self.dir(path::parent(at))?,
        }
        let inode = (entry.device, stamp.inode);
        let make = || -> io::Result<()> {
            let (dir, name) = self.layer.entry(at)?;
            if let Some(first) = self.linked.get(&inode) {
                return Ok(linkat(
                    &self.layer,
                    &first[..],
                    dir,
                    name,
                    AtFlags::empty(),
                )?);
            }
            if stamp.kind == Kind::Symlink {
                let target = self.source.link_target(at).map_err(io::Error::other)?;
                symlinkat(target, &dir, name)?;
            } else {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(openat(&dir, name, flags, Mode::empty())?);
                if self.rootless {
                    content::copy(&self.source.file(at).map_err(io::Error::other)?, &file)?;
                } else {
                    file.set_len(stamp.size)?;
                    fsetxattr(file, c"trusted.overlay.metacopy", b"", XattrFlags::empty())?;
                }
            }
            self.set_attributes(at, stamp, self.owner.unwrap_or(entry.owner))
        };
        make().map_err(self.source.failed("take over", at))?;
        if stamp.linked {
            self.linked.entry(inode).or_insert_with(|| at.into());
        }
        Ok(())
    }

    /// Shows `bytes` at `at`, in a file that is otherwise like `stamp`, whatever the source has there.
    pub fn pin(&mut self, at: &[u8], bytes: &[u8], stamp: &Stamp) -> Result<()> {
        self.dir(path::parent(at))?;
        let make = || -> io::Result<()> {
            let (dir, name) = self.layer.entry(at)?;
            match unlinkat(&dir, name, AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(openat(&dir, name, flags, Mode::empty())?).write_all(bytes)?;
            let own = || self.source.stat(at).ok().map(|it| (it.st_uid, it.st_gid));
            self.set_attributes(at, stamp, self.owner.or_else(own).unwrap_or_default())
        };
        make().map_err(self.source.failed("mask", at))
    }

    /// Shows a file or a link as it once was, or nothing, whatever the source has there now.
    pub fn turn_back(&mut self, Earlier { at, file }: &Earlier) -> Result<()> {
        // A stand-in may be there, or a directory of them.
        if self.dirs.contains_key(at) {
            self.dirs.retain(|dir, _| path::below(dir, at).is_none());
        }
        // Or a file, where this one's directory was.
        for dir in path::lineage(path::parent(at)).filter(|dir| !self.dirs.contains_key(*dir)) {
            if self.layer.stamp(dir)?.is_some() {
                remove_tree(&self.layer.on_the_host(dir))?;
            }
        }
        self.dir(path::parent(at))?;
        remove_tree(&self.layer.on_the_host(at))?;
        match file {
            None => self.node(at, FileType::CharacterDevice),
            Some((stamp, content)) if stamp.kind == Kind::File => self.pin(at, content, stamp),
            Some((stamp, target)) => {
                let make = || {
                    let (dir, name) = self.layer.entry(at)?;
                    symlinkat(&target[..], dir, name)?;
                    self.set_attributes(at, stamp, self.owner.unwrap_or_default())
                };
                make().map_err(self.source.failed("mask", at))
            }
        }
    }

    /// Keeps whatever the source may come to have at `at` out of sight, unless the mask has plans there.
    pub fn white_out_if_free(&mut self, at: &[u8]) -> Result<()> {
        let is_free = |step| {
            let taken = self.layer.stamp(step).ok().flatten();
            taken.is_none_or(|stamp| stamp.is_dir() && step != at)
        };
        match path::lineage(at).all(is_free) {
            true => self.node(at, FileType::CharacterDevice),
            false => Ok(()),
        }
    }

    /// What the workload's `stat` will find at `at`, if the mask has a stand-in there.
    pub fn stand_in_stamp(&self, at: &[u8]) -> Option<Stamp> {
        self.layer.stamp(at).ok()?
    }

    pub fn finish(self) -> Result<Tree> {
        for (at, (stamp, owner)) in &self.dirs {
            self.set_attributes(at, stamp, *owner)
                .map_err(self.source.failed("mask", at))?;
        }
        Ok(self.layer)
    }

    /// Makes the directory `at`, and those above it.
    pub fn dir(&mut self, at: &[u8]) -> Result<()> {
        let missing: Vec<_> = path::lineage(at)
            .take_while(|dir| !self.dirs.contains_key(*dir))
            .collect();
        for at in missing.into_iter().rev() {
            (self.layer.entry(at))
                .and_then(|(dir, name)| mkdirat(dir, name, Mode::RWXU))
                .map_err(self.source.failed("mask", at))?;
            self.remember_dir(at);
        }
        Ok(())
    }

    /// A merged directory has the attributes of its topmost layer, so they are copied from below.
    fn remember_dir(&mut self, at: &[u8]) {
        let mut stamp = Stamp::bare(Kind::Directory);
        stamp.mode = 0o755;
        let mut owner = (0, 0);
        if let Ok(stat) = self.source.stat(at)
            && Stamp::from(&stat).is_dir()
        {
            (stamp, owner) = (Stamp::from(&stat), (stat.st_uid, stat.st_gid));
        }
        self.dirs
            .insert(at.into(), (stamp, self.owner.unwrap_or(owner)));
    }

    fn hide(&mut self, at: &[u8], points: &[(Vec<u8>, bool)]) -> Result<()> {
        // The way to a mount point cannot also be absent, so it is left there, and emptied.
        match points
            .iter()
            .find(|point| path::below(&point.0, at).is_some())
        {
            None => self.node(at, FileType::CharacterDevice),
            Some((point, false)) if point == at => self.node(at, FileType::RegularFile),
            Some(_) => {
                self.dir(at)?;
                let names = match self.source.dir(at).and_then(list) {
                    Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Vec::new(),
                    names => names.map_err(self.source.failed("list", at))?,
                };
                (names.iter())
                    .try_for_each(|(name, _)| self.hide(&path::join(at, name.as_bytes()), points))
            }
        }
    }

    /// An empty file, or a whiteout, which is the character device 0:0.
    fn node(&mut self, at: &[u8], kind: FileType) -> Result<()> {
        // No layer lies beneath a grafted directory, and overlayfs would list a whiteout there.
        if kind == FileType::CharacterDevice && self.source.is_grafted_at(at) {
            return Ok(());
        }
        self.dir(path::parent(at))?;
        (self.layer.entry(at))
            .and_then(|(dir, name)| mknodat(dir, name, kind, Mode::from_raw_mode(0o444), 0))
            .map_err(self.source.failed("mask", at))
    }

    fn set_attributes(&self, at: &[u8], stamp: &Stamp, (uid, gid): (u32, u32)) -> io::Result<()> {
        let at = if at.is_empty() { b"." } else { at };
        // Without root, all is the caller's, and no other owner has a mapping.
        if !self.rootless {
            let uid = Some(Uid::from_raw(uid));
            let gid = Some(Gid::from_raw(gid));
            chownat(&self.layer, at, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        if stamp.kind != Kind::Symlink {
            let mode = Mode::from_raw_mode(stamp.mode);
            chmodat(&self.layer, at, mode, AtFlags::empty())?;
        }
        let times = timestamps(stamp.modified);
        Ok(utimensat(
            &self.layer,
            at,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}
