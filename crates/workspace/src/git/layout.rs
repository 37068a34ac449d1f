//! What each path in a git directory is for (gitrepository-layout(5)).

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::fs::{Tree, path};

pub const HEAD: &[u8] = b"HEAD";
pub const INDEX: &[u8] = b"index";
pub const PACKED_REFS: &[u8] = b"packed-refs";
pub const STASH: &[u8] = b"refs/stash";
pub const STASH_LOG: &[u8] = b"logs/refs/stash";
pub const BRANCHES: &[u8] = b"refs/heads/";

/// What git leaves at the top of its directory, and needs no more once a command has ended.
const LEFTOVERS: [&[u8]; 8] = [
    b"ORIG_HEAD",
    b"FETCH_HEAD",
    b"AUTO_MERGE",
    b"COMMIT_EDITMSG",
    b"TAG_EDITMSG",
    b"NOTES_EDITMSG",
    b"gc.log",
    b"gc.pid",
];

/// What says that a merge, a rebase or their like is half done.
pub const UNFINISHED: [&[u8]; 6] = [
    b"MERGE_HEAD",
    b"CHERRY_PICK_HEAD",
    b"REVERT_HEAD",
    b"BISECT_START",
    b"rebase-merge",
    b"rebase-apply",
];

/// Those of [`UNFINISHED`] that can leave files half merged, which a bisection does not.
pub fn unfinished_merges() -> impl Iterator<Item = &'static [u8]> {
    UNFINISHED
        .into_iter()
        .filter(|name| !name.starts_with(b"BISECT"))
}

/// How `apply` treats a path in the git directory of a repository that the host has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// Objects, refs, reflogs, the index and leftovers. Their meaning is carried over, never the file.
    Data,
    /// A file that means something only beside HEAD and the index.
    OfTheCheckout,
    /// A file like any other, such as `config`.
    Plain,
}

/// `inner` is relative to the git directory.
pub fn part(inner: &[u8]) -> Part {
    let top = path::components(inner).next().unwrap_or_default();
    match top {
        _ if is_lock(inner) => Part::Data,
        b"objects" if inner.ends_with(b"alternates") => Part::Plain,
        b"objects" | b"refs" | b"logs" | HEAD | INDEX | PACKED_REFS => Part::Data,
        _ if top.starts_with(b"sharedindex.") || LEFTOVERS.contains(&top) => Part::Data,
        _ if inner == b"info/refs" => Part::Data,
        b"reftable" | b"sequencer" | b"REBASE_HEAD" | b"SQUASH_MSG" => Part::OfTheCheckout,
        _ if UNFINISHED.contains(&top) => Part::OfTheCheckout,
        _ if top.starts_with(b"MERGE_") || top.starts_with(b"BISECT_") => Part::OfTheCheckout,
        _ => Part::Plain,
    }
}

/// No ref may end so. A lock that a dead git left would stop every git on the host.
pub fn is_lock(inner: &[u8]) -> bool {
    inner.ends_with(b".lock")
}

/// Whether the file at `inner`, in a git directory, says where refs point.
pub fn holds_refs(inner: &[u8]) -> bool {
    matches!(inner, HEAD | PACKED_REFS | STASH_LOG)
        || inner.starts_with(b"refs/") && !is_lock(inner)
}

/// Whether `at` is a repository's index.
pub fn is_index(at: &[u8]) -> bool {
    let (dir, name) = path::split(at);
    name == INDEX
        && matches!(split_git_dir(dir), Some((_, inner))
            if inner.is_empty() || inner.starts_with(b"modules/") || inner.starts_with(b"worktrees/"))
}

/// Whether `at` lies among a repository's objects, whose content never changes.
pub fn is_object(at: &[u8]) -> bool {
    let Some((_, inner)) = split_git_dir(at) else {
        return false;
    };
    path::components(inner).rev().nth(2) == Some(b"objects") && !inner.starts_with(b"refs/")
}

/// For a path at or beneath a `.git`: that directory, and the rest.
pub fn split_git_dir(at: &[u8]) -> Option<(&[u8], &[u8])> {
    // Each file of a mount is asked about, and few have many dots.
    memchr::memchr_iter(b'.', at).find_map(|dot| {
        let starts_a_name = dot == 0 || at[dot - 1] == b'/';
        let dir = at
            .get(..dot + 4)
            .filter(|dir| starts_a_name && dir.ends_with(b".git"))?;
        Some((dir, path::below(at, dir)?))
    })
}

/// Where a `.git` *file*, as a linked worktree or a submodule has, says that its repository is.
pub fn pointer_target(content: &[u8]) -> Option<&[u8]> {
    Some(content.strip_prefix(b"gitdir:")?.trim_ascii())
}

/// A repository that lies wholly within a workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The top of its working tree.
    pub top: Vec<u8>,
    pub git_dir: Vec<u8>,
}

impl Site {
    /// The repositories that the entries `dot_gits` stand for, each before any that it holds. A linked
    /// worktree is none, as it has no objects of its own. `is_dir` speaks of the tree.
    pub fn all<'a>(
        tree: Option<&Tree>,
        dot_gits: impl Iterator<Item = &'a [u8]>,
        is_dir: impl Fn(&[u8]) -> bool,
    ) -> Vec<Self> {
        let git_dir_of = |dot_git: &[u8]| {
            if is_dir(dot_git) {
                return Some(dot_git.to_vec());
            }
            let pointer = tree?.read(dot_git, 4096).ok()??;
            let from = tree?.root().join(path::native(path::parent(dot_git)));
            let target = from.join(path::native(pointer_target(&pointer)?));
            let target = path::within(tree?.root(), &target)?;
            split_git_dir(&target)?
                .1
                .starts_with(b"modules/")
                .then_some(target)
        };
        let mut sites = Vec::new();
        let mut seen = HashSet::new();
        for dot_git in dot_gits {
            let top = path::parent(dot_git).to_vec();
            if let Some(git_dir) = git_dir_of(dot_git)
                && is_dir(&path::join(&git_dir, b"objects"))
                && seen.insert(git_dir.clone())
            {
                sites.push(Self { top, git_dir });
            }
        }
        sites.sort_by(|one, other| one.top.cmp(&other.top));
        sites
    }

    /// The path of a file of the git directory.
    pub fn own(&self, inner: &[u8]) -> Vec<u8> {
        path::join(&self.git_dir, inner)
    }
}
