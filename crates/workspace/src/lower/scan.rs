//! The one walk over a source, which is the only cost of a start that grows with it.

use std::collections::HashMap;
use std::ops::Range;

use rustix::fs::{AtFlags, statat};
use rustix::io::Errno;

use super::{Contents, Reason, Survey, kernel};
use crate::error::Result;
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::layout::is_lock;
use crate::git::worktree::{LEFT_EMPTY, LEFT_OUT};
use crate::hide::Verdict;

/// What distributions and toolchains fill, in the system's directories. Searching those would cost
/// each start a second, and find no file of the user's.
const INSTALLED: [&str; 16] = [
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "libx32",
    "libexec",
    "share",
    "include",
    "store",
    "pkgs",
    "certs",
    "alternatives",
    "test",
    "tests",
    "testdata",
];

/// The same for a toolchain, whose `bin` and `lib` can hold the user's own.
const SHIPPED: [&str; 19] = [
    "__pycache__",
    "certs",
    "conda-meta",
    "doc",
    "include",
    "locale",
    "man",
    "objects",
    "pkgs",
    "python-build",
    "ruby-build",
    "rustlib",
    "Cellar",
    "terminfo",
    "test",
    "testdata",
    "tests",
    "vendor",
    "zoneinfo",
];

/// In a `lib`, with or without a version, these are a language's own library.
const LANGUAGES: [&[u8]; 6] = [b"cmake", b"perl", b"python", b"ruby", b"tcl", b"tk"];

/// How much to learn of each entry.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// No `stat`: only the kind is known.
    Names,
    Inodes,
}

pub struct Entry {
    pub path: Vec<u8>,
    pub stamp: Stamp,
    pub owner: (u32, u32),
    pub device: u64,
    pub verdict: Verdict,
}

impl Entry {
    pub fn is_examined(&self) -> bool {
        self.stamp != Stamp::bare(self.stamp.kind)
    }
}

/// A directory of a scan, with the positions of what it holds besides directories.
pub struct Listing<'a> {
    pub dir: &'a [u8],
    pub files: Range<usize>,
}

/// The listings of [`Scan::entries`]. The first is of the top.
pub fn listings(entries: &[Entry]) -> impl Iterator<Item = Listing<'_>> {
    let from = move |dir, start: usize| {
        let count = entries[start..]
            .iter()
            .take_while(|it| !it.stamp.is_dir())
            .count();
        Listing {
            dir,
            files: start..start + count,
        }
    };
    std::iter::successors(Some(from(&b""[..], 0)), move |last| {
        Some(from(&entries.get(last.files.end)?.path, last.files.end + 1))
    })
}

/// An entry that the workload does not get as it is.
pub struct Withheld {
    pub path: Vec<u8>,
    pub reason: Reason,
    /// What it gets in its place, if anything.
    pub shown: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Scan {
    /// What stays visible. A directory is followed by its files, in the order of git's index, and then by the rest.
    pub(super) entries: Vec<Entry>,
    pub(super) withheld: Vec<Withheld>,
    /// Ordinary files that are shown with this content, whatever the host writes to them later.
    pub(super) frozen: Vec<(Vec<u8>, Vec<u8>)>,
    /// Paths at which nothing of the host's is shown, now or later. What the workload puts there is a new file.
    pub(super) absent: Vec<Vec<u8>>,
}

impl Scan {
    /// The uid and gid that own the most entries.
    pub fn commonest_owner(&self) -> Option<(u32, u32)> {
        let mut counts = HashMap::new();
        for run in self.entries.chunk_by(|one, next| one.owner == next.owner) {
            *counts.entry(run[0].owner).or_insert(0) += run.len();
        }
        let most = counts
            .into_iter()
            .max_by_key(|&(owner, count)| (count, owner));
        most.map(|(owner, _)| owner)
    }

    /// For a mount without a mask: what must be covered, each with the content to show. Sockets and
    /// FIFOs are among them, as a bind would let the workload reach whoever listens.
    pub fn to_cover(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let withheld = self
            .withheld
            .iter()
            .map(|it| (&it.path[..], it.shown.as_deref().unwrap_or_default()));
        let specials = self
            .entries
            .iter()
            .filter(|it| matches!(it.stamp.kind, Kind::Fifo | Kind::Other));
        withheld.chain(specials.map(|it| (&it.path[..], &[][..])))
    }

    pub(super) fn withhold(&mut self, path: Vec<u8>, reason: Reason, shown: Option<Vec<u8>>) {
        self.withheld.push(Withheld {
            path,
            reason,
            shown,
        });
    }
}

impl Survey<'_> {
    /// Walks `tree`, which is at `base` within the source. Results are relative to `tree`.
    pub fn scan(&mut self, tree: &Tree, base: &[u8], detail: Detail) -> Result<Scan> {
        kernel::refuse_its_own(tree)?;
        let mut scan = Scan::default();
        let top = self.patterns.judge_from_the_top(base, true);
        let mut pending = vec![(Vec::new(), top, None)];
        while let Some((dir_path, dir_verdict, dir_entry)) = pending.pop() {
            if self.is_installed(&path::join(base, &dir_path), dir_verdict) {
                continue;
            }
            let (dir, mut names) = match tree.listing(&dir_path) {
                Ok(listing) => listing,
                Err(errno) if dir_path.is_empty() => return Err(tree.failed("list", b"")(errno)),
                Err(Errno::NOENT) => continue,
                // What cannot be searched may hold anything, and may yet open to a guessed name.
                Err(Errno::ACCESS | Errno::PERM | Errno::NOTDIR | Errno::LOOP) => {
                    scan.withhold(dir_path, Reason::Unsearchable, None);
                    continue;
                }
                Err(errno) => return Err(tree.failed("list", &dir_path)(errno)),
            };
            scan.entries.extend(dir_entry);
            names.sort_unstable_by(|one, other| one.0.as_bytes().cmp(other.0.as_bytes()));
            if tree.is_grafted_at(&dir_path) && LEFT_EMPTY.contains(&dir_path.as_slice()) {
                continue;
            }
            for (name, kind) in names {
                let at = path::join(&dir_path, name.as_bytes());
                let is_grafted = tree.is_grafted_at(&at);
                if is_grafted && (LEFT_OUT.contains(&at.as_slice()) || is_lock(&at)) {
                    continue;
                }
                let is_dir = kind == Kind::Directory;
                let verdict = match base {
                    b"" => self.patterns.judge(&at, is_dir, dir_verdict),
                    _ => (self.patterns).judge(&path::join(base, &at), is_dir, dir_verdict),
                };
                if verdict == Verdict::Hide {
                    scan.withhold(at, Reason::Name, None);
                    continue;
                } else if is_dir && at.len() > path::DEEPEST {
                    scan.withhold(at, Reason::Unsearchable, None);
                    continue;
                }
                let mut entry = Entry {
                    path: at,
                    stamp: Stamp::bare(kind),
                    owner: (0, 0),
                    device: 0,
                    verdict,
                };
                if detail == Detail::Inodes {
                    let stat = match is_grafted {
                        true => tree.stat(&entry.path),
                        false => statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW),
                    };
                    let stat = match stat {
                        Ok(stat) => stat,
                        Err(Errno::NOENT) => continue,
                        Err(Errno::ACCESS) => {
                            scan.withhold(entry.path, Reason::Unsearchable, None);
                            continue;
                        }
                        Err(errno) => return Err(tree.failed("examine", &entry.path)(errno)),
                    };
                    entry.stamp = Stamp::from(&stat);
                    entry.owner = (stat.st_uid, stat.st_gid);
                    entry.device = stat.st_dev;
                }
                match is_dir {
                    true => pending.push((entry.path.clone(), verdict, Some(entry))),
                    false => scan.entries.push(entry),
                }
            }
        }
        self.screen(tree, base, &mut scan);
        let withheld = scan.withheld.iter();
        (self.withheld).extend(withheld.map(|it| (path::join(base, &it.path), it.reason)));
        Ok(scan)
    }

    /// Whether `dir` is one that an installer filled, and that is not searched.
    fn is_installed(&self, dir: &[u8], verdict: Verdict) -> bool {
        let names = match self.staging.contents {
            Contents::System => &INSTALLED[..],
            Contents::Toolchain => &SHIPPED[..],
            Contents::Objects => return true,
            _ => return false,
        };
        let whole = self.host_path(dir);
        let is_a_standard_library = || {
            let stem = whole.file_name().unwrap_or_default().as_encoded_bytes();
            let stem = stem.split(u8::is_ascii_digit).next().unwrap_or_default();
            whole.parent().is_some_and(|it| it.ends_with("lib")) && LANGUAGES.contains(&stem)
        };
        !self.patterns.leads_to_own(dir)
            && (verdict == Verdict::Dependency
                || names.iter().any(|name| whole.ends_with(name))
                || is_a_standard_library())
    }
}
