//! Making one change on the host, in one step, beneath a directory handle.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use ring::digest::{SHA256, digest};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid, XattrFlags, chmod, chownat,
    fgetxattr, flistxattr, fsetxattr, fstat, linkat, mkdirat, mknodat, openat, renameat,
    renameat_with, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;

use crate::changes::compare::{CHANGED, CREATED, DELETED};
use crate::changes::{Change, Changes};
use crate::error::Result;
use crate::fs::{Kind, Stamp, Tree, content, path, proc_path};
use crate::layer::view::{Node, View};

const SETUID: u32 = 0o4000;
const SETGID: u32 = 0o2000;

pub enum Step {
    Done,
    /// The directory to be removed still holds something.
    NotEmpty,
    NoDirectory,
    Conflict(&'static str),
}

pub struct Host<'a> {
    view: &'a View,
    tree: &'a Tree,
    /// The workspace's owner.
    owner: (u32, u32),
    /// What an entry is called until it is whole. It is the same in every run, so that one clears
    /// up after another.
    unfinished: String,
    /// For each file with several names, one that the host should have by now.
    names: HashMap<(bool, u64), &'a [u8]>,
    pub notes: Vec<String>,
}

impl<'a> Host<'a> {
    pub fn new(changes: &'a Changes) -> Result<Self> {
        let (view, tree) = (&changes.view, changes.view.host()?);
        let top = tree.stat(b"").map_err(tree.failed("examine", b""))?;
        let tag = digest(&SHA256, path::bytes(view.store.root()));
        let settled = (view.nodes.iter())
            .filter(|(at, _)| changes.position(at).is_none() && !view.baseline.hides(at))
            .filter_map(|(at, node)| Some((node.link_group()?, at.as_slice())));
        Ok(Self {
            view,
            tree,
            owner: (top.st_uid, top.st_gid),
            unfinished: format!(".agentrt-{}", crate::hex(&tag.as_ref()[..8])),
            names: settled.collect(),
            notes: Vec::new(),
        })
    }

    pub fn make(&mut self, change: &'a Change) -> Result<Step> {
        let at = change.path.as_slice();
        let dir = match self.tree.entry(at) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => {
                return Ok(Step::NoDirectory);
            }
            entry => {
                entry
                    .map_err(self.tree.failed("open the directory of", at))?
                    .0
            }
        };
        let Some(new) = &change.new else {
            return self
                .swap(&dir, change)
                .map_err(self.tree.failed("remove", at));
        };
        if new.stamp.is_dir() && change.old.is_some_and(|old| old.is_dir()) {
            (self.tree.open_at(at, OFlags::PATH | OFlags::DIRECTORY))
                .and_then(|dir| chmod(proc_path(&dir), Mode::from_raw_mode(new.stamp.mode)))
                .map_err(self.tree.failed("set the mode of", at))?;
            return Ok(Step::Done);
        }
        self.clear(&dir);
        let step = (self.prepare(&dir, change, new)).and_then(|()| {
            self.swap(&dir, change)
                .map_err(self.tree.failed("write", at))
        });
        match (&step, new.link_group()) {
            (Ok(Step::Done), Some(group)) => drop(self.names.insert(group, at)),
            (Ok(Step::Done), None) => {}
            _ => self.clear(&dir),
        }
        step
    }

    fn clear(&self, dir: &OwnedFd) {
        if unlinkat(dir, &self.unfinished, AtFlags::empty()) == Err(Errno::ISDIR) {
            let _ = unlinkat(dir, &self.unfinished, AtFlags::REMOVEDIR);
        }
    }

    /// Makes `new`, whole, under the name `unfinished`.
    fn prepare(&mut self, dir: &OwnedFd, change: &Change, new: &Node) -> Result<()> {
        let (at, name, tree) = (change.path.as_slice(), self.unfinished.clone(), self.tree);
        match new.stamp.kind {
            Kind::File => {
                let data = self.view.file(at, new)?;
                let written = match self.link(dir, new, &data) {
                    Some(()) => Ok(()),
                    None => self.write(dir, change, new, &data),
                };
                return written.map_err(tree.failed("write", at));
            }
            Kind::Symlink => symlinkat(self.view.link_target(at, new)?, dir, &name),
            Kind::Directory => mkdirat(dir, &name, Mode::RWXU),
            Kind::Fifo | Kind::Other => mknodat(dir, &name, FileType::Fifo, Mode::empty(), 0),
        }
        .and_then(|()| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let entry = File::from(openat(dir, &name, flags, Mode::empty())?);
            self.dress(&entry, dir, change, new)
        })
        .map_err(tree.failed("write", at))
    }

    /// Links to another name of the same file, if the host has one that is still the same.
    fn link(&self, dir: &OwnedFd, new: &Node, data: &File) -> Option<()> {
        let other = self.tree.file(self.names.get(&new.link_group()?)?).ok()?;
        let is_same = Stamp::from(&fstat(&other).ok()?).mode == new.stamp.mode
            && content::equal(&other, data).ok()?;
        is_same.then(|| self.give_name(&other, dir).ok())?
    }

    fn give_name(&self, file: &File, dir: &OwnedFd) -> rustix::io::Result<()> {
        linkat(
            CWD,
            proc_path(file),
            dir,
            &self.unfinished,
            AtFlags::SYMLINK_FOLLOW,
        )
    }

    /// The file has no name while it is written, where the file system allows that.
    fn write(&mut self, dir: &OwnedFd, change: &Change, new: &Node, data: &File) -> io::Result<()> {
        let (flags, mode) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        let nameless = openat(dir, c".", flags | OFlags::TMPFILE, mode);
        let is_nameless = nameless.is_ok();
        let flags = flags | OFlags::CREATE | OFlags::EXCL;
        let file = File::from(nameless.or_else(|_| openat(dir, &self.unfinished, flags, mode))?);
        content::copy(data, &file)?;
        if change.old.is_some_and(|old| old.kind == Kind::File)
            && let Ok(old) = self.tree.file(&change.path)
        {
            carry_attributes(&old, &file);
        }
        self.dress(&file, dir, change, new)?;
        if is_nameless {
            self.give_name(&file, dir)?;
        }
        Ok(())
    }

    /// Sets the owner and then the mode. What replaces a file keeps that file's owner.
    fn dress(
        &mut self,
        entry: &File,
        dir: &OwnedFd,
        change: &Change,
        new: &Node,
    ) -> rustix::io::Result<()> {
        let name = path::name(&change.path);
        let (uid, gid) = match (statat(dir, name, AtFlags::SYMLINK_NOFOLLOW), fstat(dir)?) {
            (Ok(Stat { st_uid, st_gid, .. }), _) => (st_uid, st_gid),
            (_, parent) if parent.st_mode & SETGID != 0 => (self.owner.0, parent.st_gid),
            _ => self.owner,
        };
        let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        match chownat(entry, c"", uid, gid, AtFlags::EMPTY_PATH) {
            // An ordinary user cannot give files away, and some file systems have no owners.
            Ok(()) | Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP) => {}
            Err(errno) => return Err(errno),
        }
        let (made, mut mode) = (fstat(entry)?, new.stamp.mode);
        if Stamp::from(&made).kind == Kind::Symlink {
            return Ok(());
        }
        let roots = (u32::from(made.st_uid == 0) * SETUID) | (u32::from(made.st_gid == 0) * SETGID);
        if new.stamp.kind == Kind::File && mode & roots != 0 {
            mode &= !roots;
            let at = path::quoted(&change.path);
            self.notes.push(format!(
                "{at} belongs to root, so its setuid or setgid bit was dropped"
            ));
        }
        chmod(proc_path(entry), Mode::from_raw_mode(mode))
    }

    /// Puts `unfinished` in the place of the host's entry, or just removes that, if it is still
    /// what was compared.
    fn swap(&self, dir: &OwnedFd, change: &Change) -> rustix::io::Result<Step> {
        let name = path::name(&change.path);
        let now = match statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(Stamp::from(&stat?)),
        };
        let mut is_occupied = match (change.old, now) {
            (None, Some(_)) => return Ok(Step::Conflict(CREATED)),
            (Some(_), None) if change.new.is_some() => return Ok(Step::Conflict(DELETED)),
            (Some(old), Some(now)) if !old.still(&now) => return Ok(Step::Conflict(CHANGED)),
            _ => now.is_some(),
        };
        let was_dir = now.is_some_and(|now| now.is_dir());
        // `rename` replaces only like with like.
        if is_occupied
            && change
                .new
                .as_ref()
                .is_none_or(|new| new.stamp.is_dir() != was_dir)
        {
            let flags = if was_dir {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            };
            match unlinkat(dir, name, flags) {
                Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(Step::NotEmpty),
                removed => removed?,
            }
            is_occupied = false;
        }
        if change.new.is_none() {
            return Ok(Step::Done);
        }
        let flags = if is_occupied {
            RenameFlags::empty()
        } else {
            RenameFlags::NOREPLACE
        };
        match renameat_with(dir, &self.unfinished, dir, name, flags) {
            Err(Errno::EXIST) => return Ok(Step::Conflict(CREATED)),
            // NFS takes no flags.
            Err(Errno::INVAL) => renameat(dir, &self.unfinished, dir, name)?,
            renamed => renamed?,
        }
        Ok(Step::Done)
    }
}

/// Keeps the host's ACL and notes on a file that is replaced. File capabilities would give the new
/// content the old one's powers, and stay behind.
fn carry_attributes(from: &File, to: &File) {
    let mut names = [0; 4096];
    let length = flistxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if name.starts_with(b"user.") || name == b"system.posix_acl_access" {
            let mut value = vec![0; 64 * 1024];
            let _ = fgetxattr(from, name, &mut value[..])
                .and_then(|length| fsetxattr(to, name, &value[..length], XattrFlags::empty()));
        }
    }
}
