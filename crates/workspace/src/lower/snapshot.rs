//! Noting at the start how each file's content can be had later, when the host has changed it.
//!
//! For most files git has the content, and its index says so at no cost. Of the rest, those that
//! someone is likeliest to edit next are copied, within a budget.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;

use super::scan::{Entry, listings};
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::layout::{self, Site};
use crate::git::{self, Index, Location, Repositories};
use crate::layer::baseline::Content;

/// How much of one sort a start may read.
struct Budget {
    files: usize,
    bytes: u64,
    largest: u64,
}

/// Tracked files whose cached `stat` is out of date. Those that turn out unchanged are not copied.
const TRACKED: Budget = Budget {
    files: 2000,
    bytes: 8 << 20,
    largest: 1 << 20,
};
const UNTRACKED: Budget = Budget {
    files: 200,
    bytes: 1 << 20,
    largest: 128 << 10,
};
const REFS: Budget = Budget {
    files: 20_000,
    bytes: 64 << 20,
    largest: 64 << 20,
};
const INDEXES: Budget = Budget {
    files: 1000,
    bytes: 256 << 20,
    largest: 256 << 20,
};

impl Budget {
    fn spend(&mut self, size: u64) -> bool {
        let fits = self.files > 0 && size <= self.bytes.min(self.largest);
        if fits {
            self.files -= 1;
            self.bytes -= size;
        }
        fits
    }
}

#[derive(Default)]
pub struct Snapshot {
    /// One for each entry of the scan.
    pub contents: Vec<Content>,
    /// By the index's path.
    pub index_digests: HashMap<Vec<u8>, Vec<u8>>,
}

/// A repository within the source.
pub struct Repository {
    pub site: Site,
    pub index: Option<Index>,
    /// For each entry of the index, the position of its file in the scan.
    pub files: Vec<Option<usize>>,
    /// The positions of its own index, HEAD and refs, by their paths in the git directory.
    pub own: HashMap<Vec<u8>, usize>,
}

impl Snapshot {
    /// `known` may have read some of the indexes already.
    pub fn take(
        source: &Tree,
        entries: &[Entry],
        known: &mut Repositories,
    ) -> (Self, Vec<Repository>) {
        let mut taking = Taking {
            source,
            entries,
            listings: OnceCell::new(),
            contents: vec![Content::Unknown; entries.len()],
            doubtful: Vec::new(),
            tracked_dirs: HashSet::default(),
        };
        let mut repositories = taking.repositories(known);
        let mut index_digests = HashMap::default();
        if repositories
            .first()
            .is_none_or(|it| !it.site.top.is_empty())
        {
            taking.consult_outer_index();
        }
        for repository in &mut repositories {
            if let Some(index) = &repository.index {
                repository.files = taking.consult(index, b"", &repository.site.top);
                index_digests.insert(repository.site.own(layout::INDEX), index.digest());
            }
        }
        taking.copy_refs(&repositories);
        taking.check_doubtful();
        taking.copy_untracked();
        let snapshot = Self {
            contents: taking.contents,
            index_digests,
        };
        (snapshot, repositories)
    }

    /// The workload's refs will be compared with those that it was shown, and not with the host's.
    pub fn take_frozen(&mut self, repository: &Repository, frozen: &[(Vec<u8>, Vec<u8>)]) {
        for (at, content) in frozen {
            let inner = path::below(at, &repository.site.git_dir);
            if let Some(&position) = inner.and_then(|inner| repository.own.get(inner)) {
                self.contents[position] = Content::Copy(content.clone());
            }
        }
    }
}

struct Taking<'a> {
    source: &'a Tree,
    entries: &'a [Entry],
    /// The positions of each directory's files. Only a source with a repository needs these.
    listings: OnceCell<HashMap<&'a [u8], Range<usize>>>,
    contents: Vec<Content>,
    /// Tracked files that may differ from the blob that the index names.
    doubtful: Vec<(usize, ObjectId)>,
    tracked_dirs: HashSet<&'a [u8]>,
}

impl Taking<'_> {
    fn position(&self, at: &[u8]) -> Option<usize> {
        let all = || {
            listings(self.entries)
                .map(|it| (it.dir, it.files))
                .collect()
        };
        let listings = self.listings.get_or_init(all);
        if let Some(files) = listings.get(at) {
            // A directory stands right before its files.
            return files.start.checked_sub(1);
        }
        let files = listings.get(path::parent(at))?.clone();
        let found = self.entries[files.clone()].binary_search_by(|entry| entry.path[..].cmp(at));
        Some(files.start + found.ok()?)
    }

    fn repositories(&self, known: &mut Repositories) -> Vec<Repository> {
        let stamp = |at: &[u8]| Some(self.entries[self.position(at)?].stamp);
        let paths = self.entries.iter().map(|entry| entry.path.as_slice());
        let dot_gits = paths.filter(|at| at.ends_with(b".git") && path::name(at) == b".git");
        let is_dir = |at: &[u8]| stamp(at).is_some_and(|stamp| stamp.is_dir());
        let mut budget = INDEXES;
        let mut repositories = Vec::new();
        for site in Site::all(Some(self.source), dot_gits, is_dir) {
            let affordable = stamp(&site.own(layout::INDEX)).filter(|it| budget.spend(it.size));
            let top = self.source.root().join(path::native(&site.top));
            let open = |name: &[u8]| self.source.file(&site.own(name)).ok();
            let read = |stamp| known.take_index(&top, &stamp).or_else(|| Index::read(open));
            repositories.push(Repository {
                index: affordable.and_then(read),
                site,
                files: Vec::new(),
                own: HashMap::default(),
            });
        }
        self.find_own_files(&mut repositories);
        repositories
    }

    fn find_own_files(&self, repositories: &mut [Repository]) {
        let by_git_dir: HashMap<_, _> = (repositories.iter().enumerate())
            .map(|(number, repository)| (repository.site.git_dir.clone(), number))
            .collect();
        for (position, entry) in self.entries.iter().enumerate() {
            let at = entry.path.as_slice();
            if entry.stamp.kind == Kind::File
                && git::split_git_dir(at).is_some()
                && let Some((git_dir, &number)) =
                    path::lineage(at).find_map(|dir| by_git_dir.get_key_value(dir))
                && let Some(inner) = path::below(at, git_dir)
                && (inner == layout::INDEX || layout::holds_refs(inner))
            {
                repositories[number].own.insert(inner.into(), position);
            }
        }
    }

    /// The source may be a subdirectory of a repository, or a linked worktree.
    fn consult_outer_index(&mut self) {
        if let Some(location) = Location::around(self.source.root())
            && let Some(index) = location.index()
        {
            self.consult(&index, location.relative(self.source.root()), b"");
        }
    }

    /// Learns from the entries of `index` beneath its directory `from`, which is the source's `top`.
    /// Returns the position of each entry's file.
    fn consult(&mut self, index: &Index, from: &[u8], top: &[u8]) -> Vec<Option<usize>> {
        let mut files = Vec::with_capacity(index.state.entries().len());
        let mut next = 0;
        let mut last_dir = None;
        for (name, cached) in index.entries() {
            let position = path::below(name, from).and_then(|rest| {
                // Within a directory, the scan has the same order as the index.
                let is_next = (self.entries.get(next))
                    .is_some_and(|it| path::below(&it.path, top) == Some(rest));
                if is_next {
                    return Some(next);
                }
                self.position(&path::join(top, rest))
            });
            next = position.map_or(next, |it| it + 1);
            files.push(position);
            let Some(position) = position.filter(|_| cached.stage_raw() == 0) else {
                continue;
            };
            let entry = &self.entries[position];
            let dir = path::parent(&entry.path);
            if last_dir.replace(dir) != Some(dir) {
                self.tracked_dirs.insert(dir);
            }
            if index.vouches_for(cached, &entry.stamp) {
                self.contents[position] = Content::Blob(cached.id);
            } else {
                self.doubtful.push((position, cached.id));
            }
        }
        files
    }

    fn copy_refs(&mut self, repositories: &[Repository]) {
        let own = repositories.iter().flat_map(|repository| &repository.own);
        let mut refs: Vec<_> = own.filter(|(inner, _)| *inner != layout::INDEX).collect();
        // HEAD and the branches sort before the many refs of remotes and tags.
        refs.sort();
        let mut budget = REFS;
        for (_, &position) in refs {
            if let Some(copy) = self.read(position, &mut budget) {
                self.contents[position] = Content::Copy(copy);
            }
        }
    }

    fn check_doubtful(&mut self) {
        let mut doubtful = std::mem::take(&mut self.doubtful);
        doubtful.sort_by_key(|&(position, _)| Reverse(self.entries[position].stamp.modified));
        let mut budget = TRACKED;
        for (position, id) in doubtful {
            self.contents[position] = match self.read(position, &mut budget) {
                Some(copy) if git::blob_id(id.kind(), &copy) == Some(id) => Content::Blob(id),
                Some(copy) => Content::Copy(copy),
                None => Content::Unknown,
            };
        }
    }

    /// In a repository, only files beside tracked ones count, which leaves out dependencies and builds.
    fn copy_untracked(&mut self) {
        let is_candidate = |&position: &usize| {
            let Entry { path: at, .. } = &self.entries[position];
            matches!(self.contents[position], Content::Unknown)
                && (self.tracked_dirs.is_empty() || self.tracked_dirs.contains(path::parent(at)))
                && git::mode_of(&self.entries[position].stamp).is_some()
                && git::split_git_dir(at).is_none()
        };
        let mut candidates: Vec<_> = (0..self.entries.len()).filter(is_candidate).collect();
        candidates.sort_by_cached_key(|&position| Reverse(self.entries[position].stamp.modified));
        let mut budget = UNTRACKED;
        for position in candidates {
            if let Some(copy) = self.read(position, &mut budget) {
                self.contents[position] = Content::Copy(copy);
            }
        }
    }

    /// The content or the link's target, if it fits the budget and is still what the scan saw.
    fn read(&self, position: usize, budget: &mut Budget) -> Option<Vec<u8>> {
        let Entry {
            path: at, stamp, ..
        } = &self.entries[position];
        if git::mode_of(stamp).is_none() || !budget.spend(stamp.size) {
            return None;
        } else if stamp.kind == Kind::Symlink {
            return self.source.link_target(at).ok();
        }
        let file = self.source.file(at).ok()?;
        let copy = read_bounded(&file, stamp.size).ok()??;
        let now = Stamp::from(&rustix::fs::fstat(&file).ok()?);
        stamp.still(&now).then_some(copy)
    }
}
