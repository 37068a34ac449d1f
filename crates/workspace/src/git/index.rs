//! git's index: what is staged, and a cache of what `stat` said of each file.

use std::collections::HashSet;
use std::fs::File;
use std::time::UNIX_EPOCH;

use gix_index::entry::{Flags, Stat, stat::Time};
use gix_index::write::Extensions;
use gix_index::{Entry, State};
use ring::digest::{Context, SHA256};

use super::index_bounds::{MAX_BYTES, bounded};
use super::uncommitted::Version;
use crate::fs::content::read_bounded;
use crate::fs::{Stamp, path};

/// An index, sorted, and whole even if it was split into two files.
#[derive(Clone)]
pub struct Index {
    pub(crate) state: State,
    /// When the file was written.
    written: Time,
    /// The file that it was read from, as that was then.
    pub(crate) origin: Option<Stamp>,
}

impl Index {
    pub(crate) fn empty(hash: gix_hash::Kind) -> Self {
        Self {
            state: State::new(hash),
            written: Time::default(),
            origin: None,
        }
    }

    /// `None` if there is no index that can be read. `open` finds a file of the git directory by name.
    pub(crate) fn read(open: impl Fn(&[u8]) -> Option<File>) -> Option<Self> {
        let load = |file: &File| Self::decode(&read_bounded(file, MAX_BYTES as u64).ok()??);
        let file = open(super::layout::INDEX)?;
        let origin = Stamp::from(&rustix::fs::fstat(&file).ok()?);
        let mut index = load(&file)?;
        index.origin = Some(origin);
        let shared = index.state.link().map(|link| link.shared_index_checksum);
        if let Some(id) = shared.filter(|id| !id.is_null()) {
            let shared = load(&open(format!("sharedindex.{id}").as_bytes())?)?;
            index.state = join(&index.state, shared.state)?;
        }
        index.state.sort_entries();
        let written = file.metadata().ok()?.modified().ok()?;
        index.written = written.try_into().unwrap_or_default();
        Some(index)
    }

    /// The index that one file holds.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut index = Self::decode(bytes)?;
        index.state.sort_entries();
        Some(index)
    }

    /// Keeps the file's order, by which the halves of a split index are matched. Only the layout tells
    /// a SHA-1 repository's file from a SHA-256 one's.
    fn decode(bytes: &[u8]) -> Option<Self> {
        gix_hash::Kind::all().iter().find_map(|&hash| {
            let options = gix_index::decode::Options {
                thread_limit: Some(1),
                alloc_limit_bytes: Some(4 * MAX_BYTES),
                ..Default::default()
            };
            let bytes = bounded(bytes, hash)?;
            let (state, _) = State::from_bytes(&bytes, UNIX_EPOCH.into(), hash, options).ok()?;
            Some(Self {
                state,
                ..Self::empty(hash)
            })
        })
    }

    /// The file's content. The cache of trees is kept only if the caller vouches for it.
    pub(crate) fn into_bytes(self, tree_cache: bool) -> Option<Vec<u8>> {
        let options = gix_index::write::Options {
            extensions: Extensions::Given {
                tree_cache,
                untracked_cache: false,
                end_of_index_entry: false,
            },
            skip_hash: false,
        };
        // Hashing it in one piece takes a fraction of the time that gitoxide's writer needs.
        let mut bytes = Vec::with_capacity(self.origin.map_or(0, |it| it.size as usize));
        self.state.write_to(&mut bytes, options).ok()?;
        let mut checksum = gix_hash::hasher(self.state.object_hash());
        checksum.update(&bytes);
        bytes.extend(checksum.try_finalize().ok()?.as_bytes());
        Some(bytes)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&[u8], &Entry)> {
        let entries = self.state.entries().iter();
        entries.map(|entry| (entry.path(&self.state).as_ref(), entry))
    }

    /// The entry of `path`, unless that is in conflict.
    pub(crate) fn entry(&self, path: &[u8]) -> Option<&Entry> {
        let stage = gix_index::entry::Stage::Unconflicted;
        self.state.entry_by_path_and_stage(path.into(), stage)
    }

    /// Finds the entries of `dir` by name, faster than [`Self::entry`] would. The names must be asked for in order.
    pub(crate) fn in_directory<'a>(
        &'a self,
        dir: &[u8],
    ) -> impl FnMut(&[u8]) -> Option<&'a Entry> + use<'a> {
        let path_of = |entry: &Entry| -> &'a [u8] { entry.path(&self.state) };
        let mut beneath = self.state.entries();
        let mut prefix = 0;
        if !dir.is_empty() {
            let [start, end] = path::bounds_beneath(dir)
                .map(|bound| beneath.partition_point(|entry| *path_of(entry) < *bound));
            (beneath, prefix) = (&beneath[start..end], dir.len() + 1);
        }
        move |name| {
            let name_of = |entry: &Entry| &path_of(entry)[prefix..];
            // It is nearly always the next one.
            if name_of(beneath.first()?) != name {
                beneath = &beneath[beneath.partition_point(|entry| name_of(entry) < name)..];
                beneath.first().filter(|entry| name_of(entry) == name)?;
            }
            beneath
                .split_off_first()
                .filter(|entry| entry.stage_raw() == 0)
        }
    }

    /// A hash of what is staged. It leaves out the `stat` cache, which `git status` rewrites.
    /// Baselines store this, so what goes into it is part of their format.
    pub(crate) fn digest(&self) -> Vec<u8> {
        let mut digest = Context::new(&SHA256);
        let mut batch = Vec::new();
        for (path, entry) in self.entries() {
            let flags = entry.flags.to_storage().bits() | path.len() as u16;
            batch.extend(entry.mode.bits().to_be_bytes());
            batch.extend(entry.id.as_bytes());
            batch.extend(flags.to_be_bytes());
            if entry.flags.contains(Flags::EXTENDED) {
                let extended = entry.flags & (Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE);
                batch.extend(&extended.bits().to_be_bytes()[..2]);
            }
            batch.extend(path);
            batch.push(0);
            if batch.len() > 32 << 10 {
                digest.update(&batch);
                batch.clear();
            }
        }
        digest.update(&batch);
        digest.finish().as_ref().into()
    }

    /// Whether `path`, or anything beneath it, is tracked.
    pub fn tracks(&self, path: &[u8]) -> bool {
        let entries = self.state.entries();
        let first_from = |from: &[u8]| {
            let position = entries.partition_point(|entry| **entry.path(&self.state) < *from);
            Some(entries.get(position)?.path(&self.state))
        };
        let dir = [path, b"/"].concat();
        first_from(path).is_some_and(|found| found == path)
            || first_from(&dir).is_some_and(|found| found.starts_with(&dir))
    }

    /// Whether the file with `stamp` surely has the content that `entry` names.
    pub(crate) fn vouches_for(&self, entry: &Entry, stamp: &Stamp) -> bool {
        Self::has_seen(entry, stamp) && !self.is_racy(entry)
    }

    /// Whether the cached `stat` is that of the file with `stamp`. The owner is left out: a change of
    /// it shows in the ctime, and a user namespace numbers it differently.
    pub(crate) fn has_seen(entry: &Entry, stamp: &Stamp) -> bool {
        let owner = (entry.stat.uid, entry.stat.gid);
        let found = Stat {
            dev: entry.stat.dev,
            ..stat_of(stamp, owner)
        };
        found == entry.stat
    }

    /// Gives the path of each of `staged` what its commit has there, as `git reset` does.
    pub(crate) fn unstage(&mut self, staged: &[Version]) {
        let paths: HashSet<&[u8]> = staged.iter().map(|it| it.path.as_slice()).collect();
        let state = &mut self.state;
        state.remove_entries(|_, at, _| paths.contains::<[u8]>(at));
        for Version {
            path, committed, ..
        } in staged
        {
            if let Some(leaf) = committed {
                let at = path.as_slice().into();
                state.dangerously_push_entry(
                    Stat::default(),
                    leaf.id,
                    Flags::empty(),
                    leaf.mode.into(),
                    at,
                );
            }
        }
        state.sort_entries();
        state.remove_tree();
    }

    /// Has git take the file at `path` for unchanged, as `git update-index --assume-unchanged` does. Returns
    /// whether it is tracked.
    pub(crate) fn assume_unchanged(&mut self, path: &[u8]) -> bool {
        let stage = gix_index::entry::Stage::Unconflicted;
        let entry = self.state.entry_mut_by_path_and_stage(path.into(), stage);
        entry
            .map(|entry| entry.flags |= Flags::ASSUME_VALID)
            .is_some()
    }

    /// Must come before the index is written again, which would make such entries look trustworthy.
    pub(crate) fn forget_racy_stats(&mut self) {
        let written = self.written;
        let entries = self.state.entries_mut().iter_mut();
        for entry in entries.filter(|entry| entry.stat.mtime >= written) {
            entry.stat = Stat::default();
        }
    }

    /// A file that is as new as the index may have changed again within the same tick of the clock.
    pub(crate) fn is_racy(&self, entry: &Entry) -> bool {
        entry.stat.mtime >= self.written
    }
}

/// What git would cache of a file. It keeps the low 32 bits of each number, and ignores the device.
pub fn stat_of(stamp: &Stamp, (uid, gid): (u32, u32)) -> Stat {
    let time = |nanoseconds: i64| Time {
        secs: nanoseconds.div_euclid(1_000_000_000) as u32,
        nsecs: nanoseconds.rem_euclid(1_000_000_000) as u32,
    };
    Stat {
        mtime: time(stamp.modified),
        ctime: time(stamp.changed),
        dev: 0,
        ino: stamp.inode as u32,
        uid,
        gid,
        size: stamp.size as u32,
    }
}

/// Lays a split index over its shared one. gitoxide does this only for files that it opens by path.
fn join(split: &State, mut shared: State) -> Option<State> {
    let mut own = split.entries().iter();
    if let Some(bitmaps) = &split.link()?.bitmaps {
        // The first of the split index's entries have no path, and replace those that are marked.
        bitmaps.replace.for_each_set_bit(|position| {
            let old = shared.entries_mut().get_mut(position)?;
            let new = own.next()?;
            old.stat = new.stat;
            old.id = new.id;
            old.flags = new.flags;
            old.mode = new.mode;
            Some(())
        })?;
        bitmaps.delete.for_each_set_bit(|position| {
            shared.entries_mut().get_mut(position)?.flags |= Flags::REMOVE;
            Some(())
        })?;
    }
    shared.remove_entries(|_, _, entry| entry.flags.contains(Flags::REMOVE));
    for entry in own {
        let path = entry.path(split);
        shared.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, path);
    }
    shared.remove_tree();
    Some(shared)
}
