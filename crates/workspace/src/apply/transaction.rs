//! Taking a plan's steps on the host, beneath a directory handle.
//!
//! All new content is first written beside its place and flushed, and all that it replaces is kept.
//! Only then does anything change, by `rename`. So no name ever leads to half a file, or to zeros.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, Stat, chmod, linkat, mkdirat, renameat, renameat_with,
    statat, unlinkat,
};
use rustix::io::Errno;

use super::entry::{self, Attributes, Content, SETGID, SETUID};
use super::journal::Journal;
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, path, proc_path};
use crate::git::layout;
use crate::layer::view::View;
use crate::parser::Spool;
use crate::plan::step::{Entry, Phase, Put, Source, Step};

/// How often, and how long apart, a lock of git's is tried. An editor's `git status` holds one briefly.
const LOCK_TRIES: (u32, Duration) = (20, Duration::from_millis(50));

pub struct Transaction<'a> {
    view: &'a View,
    host: &'a Tree,
    spool: &'a Spool,
    journal: &'a Journal,
    steps: &'a [Step],
    locks: BTreeSet<&'a [u8]>,
    /// What the names of staged files start with, and what our locks hold.
    tag: String,
    /// The workspace's.
    owner: (u32, u32),
    /// Where the new entry of each step waits, by the step's path.
    staged: HashMap<&'a [u8], Vec<u8>>,
    /// The entry that was used last, with its directory. Steps come sorted, so most need the same again.
    recent: Option<(Vec<u8>, Rc<OwnedFd>, Stat)>,
    pub notes: Vec<String>,
}

/// It is the same in every run for one layer, so that one run can clear up after another.
fn tag_of(view: &View) -> String {
    let digest = Source::digest(path::bytes(view.store.root()));
    format!(".agentrt-{}", hex::encode(&digest[..8]))
}

impl<'a> Transaction<'a> {
    pub fn new(
        view: &'a View,
        spool: &'a Spool,
        journal: &'a Journal,
        steps: &'a [Step],
        locks: &'a [Vec<u8>],
    ) -> Result<Self> {
        // The process that made the plan has read hostile bytes, so its word is not taken for this.
        for at in steps.iter().map(|step| &step.path).chain(locks) {
            let is_normal = path::normal(path::native(at)).as_ref() == Some(at) && !at.is_empty();
            // A reflog may have been shown redacted. What is written there comes from the host's own.
            let is_log = layout::split_git_dir(at)
                .is_some_and(|(_, inner)| path::components(inner).any(|name| name == b"logs"));
            if !is_normal || view.baseline.hides(at) && !is_log {
                return Err(view.host()?.failed("write", at)(Errno::ACCESS));
            }
        }
        Ok(Self {
            view,
            host: view.host()?,
            spool,
            journal,
            steps,
            locks: locks.iter().map(Vec::as_slice).collect(),
            tag: tag_of(view),
            owner: view.owner(),
            staged: HashMap::new(),
            recent: None,
            notes: Vec::new(),
        })
    }

    /// Writes each new entry under a name of ours. `progress` is called before each step.
    pub fn stage(&mut self, progress: &mut dyn FnMut()) -> Result<()> {
        for (number, step) in self.steps.iter().enumerate() {
            progress();
            if !matches!(step.put, Put::Entry(_) | Put::Kept(..)) {
                continue;
            }
            let is_gits = matches!(step.phase, Phase::Objects | Phase::Refs);
            let (dir, staged) = self.place_to_stage(&step.path, is_gits, number)?;
            let name = path::name(&staged);
            match &step.put {
                Put::Entry(entry) => self.stage_entry(step, entry, &dir, name)?,
                Put::Kept(number, _) => {
                    let store = &self.view.store;
                    let kept = self.journal.kept(*number);
                    let (kept_dir, _) = store.entry(&kept).map_err(store.failed("open", &kept))?;
                    entry::duplicate(store, (kept_dir.as_fd(), &kept), dir.as_fd(), name)
                        .map_err(self.host.failed("restore", &step.path))?;
                }
                _ => {}
            }
            self.staged.insert(&step.path, staged);
        }
        for (number, lock) in self.locks.clone().into_iter().enumerate() {
            let (dir, staged) = self.place_to_stage(lock, true, self.steps.len() + number)?;
            let content = Content::Bytes(self.tag.clone().into());
            let attributes = self.attributes(0o644, None);
            entry::make(dir.as_fd(), path::name(&staged), content, &attributes)
                .map_err(self.host.failed("write", lock))?;
            self.staged.insert(lock, staged);
        }
        Ok(())
    }

    /// The nearest directory above `at` that is there, and a free path in it. git's own directories
    /// are made as they are needed, as git makes them.
    fn place_to_stage(
        &mut self,
        at: &[u8],
        is_gits: bool,
        number: usize,
    ) -> Result<(Rc<OwnedFd>, Vec<u8>)> {
        if is_gits && self.open_above(at).is_err() {
            self.make_git_dirs_above(at)?;
        }
        let name = format!("{}-{number}", self.tag);
        for dir in path::lineage(path::parent(at)).chain([&b""[..]]) {
            let staged = path::join(dir, name.as_bytes());
            match self.open_above(&staged) {
                Ok(fd) => return Ok((fd, staged)),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                Err(errno) => return Err(self.host.failed("open the directory of", at)(errno)),
            }
        }
        Err(self.changed_meanwhile(at))
    }

    fn make_git_dirs_above(&mut self, at: &[u8]) -> Result<()> {
        let (tree, missing) = self.host.missing_above(at)?;
        for dir in missing {
            let (above, name) = tree.entry(dir).map_err(tree.failed("open", dir))?;
            let model = rustix::fs::fstat(&above).map_err(tree.failed("open", dir))?;
            let attributes = self.attributes_in(Some(&model), model.st_mode & 0o3777, None);
            match mkdirat(&above, name, Mode::RWXU) {
                Err(Errno::EXIST) => return Err(self.changed_meanwhile(at)),
                made => made.map_err(tree.failed("make", dir))?,
            }
            entry::set_attributes(above.as_fd(), name, &attributes)
                .map_err(tree.failed("make", dir))?;
        }
        Ok(())
    }

    fn stage_entry(
        &mut self,
        step: &Step,
        entry: &Entry,
        dir: &OwnedFd,
        name: &[u8],
    ) -> Result<()> {
        let view = self.view;
        let host = self.host;
        let at = step.path.as_slice();
        if let Some(other) = &entry.same_as
            && let Ok((from, other)) = host.entry(self.staged.get(&other[..]).unwrap_or(other))
            && linkat(from, other, dir, name, AtFlags::empty()).is_ok()
        {
            return Ok(());
        }
        let content = match (&entry.source, entry.kind) {
            (Source::Host, _) => Content::File(host.file(at)?),
            (Source::Made(spooled, _), _) => Content::Bytes(self.spool.read(*spooled)?),
            (Source::Workload(from), kind) => {
                let node = view.nodes.get(from);
                let node = node.ok_or_else(|| host.failed("write", at)(Errno::NOENT))?;
                match kind {
                    Kind::File => Content::File(view.file(from, node)?),
                    Kind::Symlink => Content::Link(view.link_target(from, node)?),
                    _ => Content::Fifo,
                }
            }
        };
        let mut attributes = self.attributes(entry.mode, entry.time);
        // What replaces a file keeps that file's owner.
        if step.old.is_some()
            && let Ok(old) = statat(dir, path::name(at), AtFlags::SYMLINK_NOFOLLOW)
        {
            attributes.owner = (old.st_uid, old.st_gid);
            attributes.model = host.file(at).ok().filter(|_| entry.kind == Kind::File);
        }
        let (uid, gid) = attributes.owner;
        let roots = (u32::from(uid == 0) * SETUID) | (u32::from(gid == 0) * SETGID);
        if attributes.mode & roots != 0 {
            attributes.mode &= !roots;
            let at = path::quoted(at);
            let note = format!("{at} belongs to root, so its setuid or setgid bit was dropped");
            self.notes.push(note);
        }
        entry::make(dir.as_fd(), name, content, &attributes).map_err(host.failed("write", at))
    }

    /// For a new entry of the directory that was opened last.
    fn attributes(&self, mode: u32, time: Option<i64>) -> Attributes {
        self.attributes_in(self.recent.as_ref().map(|(_, _, dir)| dir), mode, time)
    }

    fn attributes_in(&self, dir: Option<&Stat>, mode: u32, time: Option<i64>) -> Attributes {
        let mut owner = self.owner;
        if let Some(dir) = dir.filter(|it| it.st_mode & SETGID != 0) {
            owner.1 = dir.st_gid;
        }
        let model = None;
        Attributes {
            owner,
            mode,
            time,
            model,
        }
    }

    pub fn flush_staged(&self) -> Result<()> {
        self.host.flush(self.staged.values())
    }

    /// Adds the objects, takes git's locks, and checks that the host is as the plan found it.
    pub fn prepare(&mut self) -> Result<()> {
        self.write(Phase::Objects, &mut || {})?;
        for lock in self.locks.clone() {
            let mut tries = 0..LOCK_TRIES.0;
            while self.rename_staged(lock, false) == Err(Errno::EXIST) {
                if tries.next().is_none() {
                    return Err(Error::GitIsBusy(self.host.on_the_host(lock)));
                }
                std::thread::sleep(LOCK_TRIES.1);
            }
            if self.host.read(lock, 1 << 10)?.as_deref() != Some(self.tag.as_bytes()) {
                return Err(self.host.failed("take the lock", lock)(Errno::IO));
            }
        }
        let gits = self
            .steps
            .iter()
            .filter(|step| step.phase >= Phase::GitFiles);
        for step in gits.filter(|step| step.old.is_some() || step.phase == Phase::Refs) {
            if !Stamp::is_unchanged(step.old, self.host.stamp(&step.path)?) {
                return Err(self.changed_meanwhile(&step.path));
            }
        }
        Ok(())
    }

    /// Takes the steps of `phase`, and returns once they are on the disk.
    pub fn write(&mut self, phase: Phase, progress: &mut dyn FnMut()) -> Result<()> {
        let mut changed = BTreeSet::new();
        let steps = self.steps.iter().filter(|step| step.phase == phase);
        for step in steps.clone() {
            progress();
            self.take(step)?;
            changed.extend(path::lineage(path::parent(&step.path)).chain([&b""[..]]));
            if matches!(step.put, Put::Directory { .. } | Put::Mode(_)) {
                changed.insert(&step.path);
            }
        }
        // Times come last, as another step may be about another name of the same file.
        for step in steps {
            if let Put::Time(time) | Put::Kept(_, Some(time)) = step.put {
                let host = self.host;
                let at = step.path.as_slice();
                let (dir, name) = host.entry(at).map_err(host.failed("open", at))?;
                entry::set_time(dir.as_fd(), name, time).map_err(host.failed("write", at))?;
            }
        }
        match changed.is_empty() {
            true => Ok(()),
            false => self.host.flush(changed.into_iter()),
        }
    }

    fn take(&mut self, step: &Step) -> Result<()> {
        let host = self.host;
        let at = step.path.as_slice();
        let name = path::name(&step.path);
        if step.phase == Phase::Objects {
            // An object that has come by another way meanwhile is the same object.
            return self
                .rename_staged(at, true)
                .map_err(host.failed("write", at));
        } else if matches!(step.put, Put::AsItIs) {
            return Ok(());
        }
        let dir = self.verify(step)?;
        let was_dir = step.old.is_some_and(|old| old.is_dir());
        // `rename` replaces only like with like.
        let must_remove = match step.put {
            Put::Nothing | Put::Directory { .. } => step.old.is_some(),
            Put::Entry(_) | Put::Kept(..) => was_dir,
            _ => false,
        };
        let flags = if was_dir {
            AtFlags::REMOVEDIR
        } else {
            AtFlags::empty()
        };
        let mut done = if must_remove {
            unlinkat(&dir, name, flags)
        } else {
            Ok(())
        };
        match step.put {
            _ if done.is_err() => {}
            Put::Nothing | Put::AsItIs => {}
            Put::Directory { mode, owner } => self.make_dir(at, mode, owner)?,
            Put::Mode(mode) => {
                let dir = host.open_at(at, OFlags::PATH | OFlags::DIRECTORY);
                done = dir.and_then(|dir| chmod(proc_path(&dir), Mode::from_raw_mode(mode)));
            }
            Put::Entry(_) | Put::Kept(..) => {
                done = self.rename_staged(at, step.old.is_some() && !was_dir)
            }
            Put::Time(_) => {}
        }
        match done {
            Err(Errno::EXIST | Errno::NOTEMPTY) => Err(self.changed_meanwhile(at)),
            done => done.map_err(host.failed("write", at)),
        }
    }

    /// The directory of the step's path, if the host still has there what the plan found. Where it
    /// found nothing, the write itself refuses to replace anything.
    fn verify(&mut self, step: &Step) -> Result<Rc<OwnedFd>> {
        let at = step.path.as_slice();
        let found = self.open_above(at).and_then(|dir| match step.old {
            None => Ok(Some(dir)),
            Some(old) => {
                let now = statat(&dir, path::name(at), AtFlags::SYMLINK_NOFOLLOW)?;
                Ok(old.still(&Stamp::from(&now)).then_some(dir))
            }
        });
        match found {
            Ok(Some(dir)) => Ok(dir),
            Ok(None) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                Err(self.changed_meanwhile(at))
            }
            Err(errno) => Err(self.host.failed("examine", at)(errno)),
        }
    }

    fn make_dir(&mut self, at: &[u8], mode: u32, owner: Option<(u32, u32)>) -> Result<()> {
        let host = self.host;
        let name = path::name(at);
        let dir = self.open_above(at).map_err(host.failed("open", at))?;
        let mut attributes = self.attributes(mode, None);
        attributes.owner = owner.unwrap_or(attributes.owner);
        match mkdirat(&dir, name, Mode::RWXU) {
            Err(Errno::EXIST) => return Err(self.changed_meanwhile(at)),
            made => made.map_err(host.failed("make", at))?,
        }
        entry::set_attributes(dir.as_fd(), name, &attributes).map_err(host.failed("make", at))
    }

    fn rename_staged(&mut self, at: &[u8], may_replace: bool) -> rustix::io::Result<()> {
        let to = self.open_above(at)?;
        let staged = self.staged.get(at).ok_or(Errno::NOENT)?;
        let from = match self.host.are_siblings(staged, at) {
            true => Rc::clone(&to),
            false => Rc::new(self.host.entry(staged)?.0),
        };
        let staged = path::name(staged);
        let name = path::name(at);
        if may_replace {
            return renameat(&from, staged, &to, name);
        }
        match renameat_with(&from, staged, &to, name, RenameFlags::NOREPLACE) {
            // NFS takes no flags, but a link there is just as exclusive.
            Err(Errno::INVAL) => linkat(&from, staged, &to, name, AtFlags::empty())
                .and_then(|()| unlinkat(&from, staged, AtFlags::empty())),
            renamed => renamed,
        }
    }

    /// Replaces an index whose lock is held with `bytes`, which stage the same.
    pub fn refresh_index(&mut self, at: &[u8], bytes: Vec<u8>) -> Result<()> {
        let host = self.host;
        let (dir, staged) = self.place_to_stage(at, true, self.steps.len() + self.locks.len())?;
        let old = host.stat(at).map_err(host.failed("examine", at))?;
        let mut attributes = self.attributes(old.st_mode & 0o666, None);
        attributes.owner = (old.st_uid, old.st_gid);
        entry::make(
            dir.as_fd(),
            path::name(&staged),
            Content::Bytes(bytes),
            &attributes,
        )
        .map_err(host.failed("write", at))?;
        host.flush([&staged].into_iter())?;
        renameat(&dir, path::name(&staged), &dir, layout::INDEX).map_err(host.failed("write", at))
    }

    pub fn unlock(self) -> Result<Vec<String>> {
        for lock in &self.locks {
            remove(self.host, lock)?;
        }
        if !self.locks.is_empty() {
            self.host
                .flush(self.locks.iter().map(|lock| path::parent(lock)))?;
        }
        Ok(self.notes)
    }

    /// The directory that has, or will have, the entry `at`.
    fn open_above(&mut self, at: &[u8]) -> rustix::io::Result<Rc<OwnedFd>> {
        if let Some((last, fd, _)) = &self.recent
            && self.host.are_siblings(last, at)
        {
            return Ok(Rc::clone(fd));
        }
        let fd = Rc::new(self.host.entry(at)?.0);
        let stat = rustix::fs::fstat(&fd)?;
        self.recent = Some((at.into(), Rc::clone(&fd), stat));
        Ok(fd)
    }

    fn changed_meanwhile(&self, at: &[u8]) -> Error {
        Error::ChangedMeanwhile(self.host.on_the_host(at))
    }
}

/// Removes the staged files and the locks that a transaction over `steps` may have left.
pub fn clear_up(view: &View, steps: &[Step]) -> Result<()> {
    let host = view.host()?;
    let tag = tag_of(view);
    let dirs = steps
        .iter()
        .flat_map(|step| path::lineage(path::parent(&step.path)));
    for dir in dirs.chain([&b""[..]]).collect::<BTreeSet<_>>() {
        for (name, _) in host.names(dir)? {
            let at = path::join(dir, &name);
            let is_our_lock = layout::is_lock(&name)
                && host
                    .read(&at, 1 << 10)
                    .is_ok_and(|it| it.as_deref() == Some(tag.as_bytes()));
            if name.starts_with(tag.as_bytes()) || is_our_lock {
                remove(host, &at)?;
            }
        }
    }
    Ok(())
}

fn remove(host: &Tree, at: &[u8]) -> Result<()> {
    let removed = host
        .entry(at)
        .and_then(|(dir, name)| unlinkat(dir, name, AtFlags::empty()));
    removed.map_err(host.failed("remove", at))
}
