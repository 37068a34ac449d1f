//! The lower layers of a mount: what a workload is shown of a host directory.
//!
//! A [`Survey`] searches the directory, and writes a *mask*: a layer that lies directly on it, and hides,
//! redacts or replaces some of its files. Mounting the two is the caller's job. The caller is root,
//! or uid 0 of a user namespace.

mod budget;
mod git_copies;
mod kernel;
mod late_files;
mod mask;
mod pin;
mod read_only;
mod repositories;
mod scan;
mod screen;
mod snapshot;
mod worktree;
mod writable;

use std::cell::Cell;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agentrt_policy::credential::Detector;

pub use scan::{Detail, Scan};
pub use writable::{HeldChanges, WritableMask};

use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::Worktree;
use crate::hide::Patterns;

/// What every kind of mount needs to know.
#[derive(Clone, Copy, Debug)]
pub struct Staging<'a> {
    /// An empty directory on a private tmpfs, for this call alone.
    pub scratch: &'a Path,
    /// Whether the caller is root only in a user namespace.
    pub rootless: bool,
    /// The uid and gid that must own what is writable, as the caller numbers them.
    pub owner: (u32, u32),
    /// The same user, as the workload numbers it.
    pub user: (u32, u32),
    /// Globs, matched against a path's last components. One that starts with `/` is a literal path
    /// from the source, and nothing spares it.
    pub hide: &'a [String],
    /// With none, no file is judged by its content, and nothing is readied for later ones.
    pub detector: Option<&'a Detector>,
    pub contents: Contents<'a>,
    /// Relative paths that must exist in the result, each with whether it is a directory. They are
    /// never made on the host.
    pub mount_points: &'a [(PathBuf, bool)],
    pub appearance: Appearance<'a>,
}

/// What the spec says of how a mount's files appear.
#[derive(Clone, Copy, Debug, Default)]
pub struct Appearance<'a> {
    /// SELinux's.
    pub label: Option<&'a str>,
    /// The user namespace whose ids the source is shown through, and whether the mounts beneath it are too.
    pub idmap: Option<(std::os::fd::BorrowedFd<'a>, bool)>,
}

/// What is known of a source beforehand.
#[derive(Clone, Copy, Debug)]
pub enum Contents<'a> {
    Anything,
    /// One of the host's system directories, where only the likeliest places are searched.
    System,
    /// Programs that the user has installed. What their makers ship by the thousand is not searched.
    Toolchain,
    /// A linked worktree, which is shown with this repository at its `.git`.
    Worktree(&'a Worktree),
    /// The objects that such a worktree borrows. They are not walked, but git is asked what is uncommitted.
    Objects,
}

impl<'a> Contents<'a> {
    fn is_installed(self) -> bool {
        matches!(self, Self::System | Self::Toolchain | Self::Objects)
    }

    pub(crate) fn worktree(self) -> Option<&'a Worktree> {
        match self {
            Self::Worktree(worktree) => Some(worktree),
            _ => None,
        }
    }
}

/// What a survey has found out.
#[derive(Debug)]
pub struct Findings {
    /// What is not shown as it is, relative to the source.
    pub withheld: Vec<(PathBuf, Reason)>,
    pub masked: Vec<MaskedDirectory>,
    /// What the operator should be told, a line each.
    pub notes: Vec<String>,
    /// How many files the search for credentials had no budget left for.
    pub unread: usize,
}

/// Why a file is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// It matches a pattern, or is agentrt's own.
    Name,
    Unsearchable,
    /// It is a credential.
    Credential,
    /// It is shown without the credentials that it holds.
    Redacted,
    /// It matches a pattern, and is shown as git has it.
    Uncommitted,
    /// It is an object of git's that holds a credential, and is in no commit.
    GitsCopy,
}

/// What it takes to hide a file that the host makes later: a whiteout in `mask`, at its path in `source`.
#[derive(Debug)]
pub struct MaskedDirectory {
    /// Where both are, relative to the mount.
    pub at: PathBuf,
    pub source: OwnedFd,
    pub mask: OwnedFd,
}

/// One mount's source, and what has been learnt about it. Paths are bytes, relative to the source.
pub struct Survey<'a> {
    pub staging: &'a Staging<'a>,
    /// Canonical.
    pub source: PathBuf,
    pub notes: Vec<String>,
    patterns: Patterns,
    withheld: Vec<(Vec<u8>, Reason)>,
    masked: Vec<MaskedDirectory>,
    unread: usize,
    scratch_used: Cell<u32>,
}

impl<'a> Survey<'a> {
    pub fn new(source: &Path, staging: &'a Staging<'a>) -> Result<Self> {
        let source = fs::canonicalize(source).map_err(Error::at("open", source))?;
        Ok(Self {
            patterns: Patterns::new(&source, staging.hide),
            staging,
            source,
            withheld: Vec::new(),
            masked: Vec::new(),
            notes: Vec::new(),
            unread: 0,
            scratch_used: Cell::new(0),
        })
    }

    pub fn host_path(&self, at: &[u8]) -> PathBuf {
        let mut full = self.source.clone();
        full.extend(path::native(at));
        full
    }

    pub fn is_withheld(&self, at: &[u8]) -> bool {
        let mut withheld = self.withheld.iter();
        withheld.any(|(outer, _)| path::below(at, outer).is_some())
    }

    /// A new empty directory.
    pub fn scratch(&self) -> Result<PathBuf> {
        let number = self.scratch_used.replace(self.scratch_used.get() + 1);
        let dir = self.staging.scratch.join(number.to_string());
        fs::create_dir(&dir).map_err(Error::at("create", &dir))?;
        Ok(dir)
    }

    /// The mount points asked for beneath `dir`, relative to it.
    pub fn mount_points(&self, dir: &[u8]) -> Vec<(Vec<u8>, bool)> {
        let relative = |(point, is_dir): &(PathBuf, bool)| {
            let rest = path::below(&path::normal(point)?, dir)?.to_vec();
            (!rest.is_empty()).then_some((rest, *is_dir))
        };
        let points = self.staging.mount_points.iter();
        points.filter_map(relative).collect()
    }

    /// A linked worktree keeps its history elsewhere, and git inside would only say that this is
    /// no repository.
    fn note_linked_worktree(&mut self) {
        let Some(git_dir) = crate::git::linked_git_dir(&self.source) else {
            return;
        };
        let git_dir = fs::canonicalize(&git_dir).unwrap_or(git_dir);
        if !git_dir.starts_with(&self.source) && self.staging.contents.worktree().is_none() {
            let [source, git_dir] =
                [&self.source, &git_dir].map(|at| path::quoted(path::bytes(at)));
            self.notes.push(format!(
                "{source} is a linked git worktree or submodule, and its repository, {git_dir}, is \
                 outside the mount: git inside needs that too, or a full clone as the workspace"
            ));
        }
    }

    pub fn finish(mut self) -> Findings {
        self.withheld.sort();
        let withheld = self.withheld.iter();
        Findings {
            withheld: withheld
                .map(|(at, why)| (path::native(at).into(), *why))
                .collect(),
            masked: self.masked,
            notes: self.notes,
            unread: self.unread,
        }
    }
}
