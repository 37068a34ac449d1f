//! A linked worktree, taken for an ordinary repository.
//!
//! Its `.git` is a file, and its repository lies elsewhere, in two parts: a directory of its own, with
//! HEAD and the index, and the one that it shares with the other worktrees. Here `.git` is a directory that
//! has both. The workload gets a copy of that, and `apply` writes each path to the part where git keeps it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::repositories::read_short;
use super::{linked_git_dir, open_regular};
use crate::fs::path;

pub const DOT_GIT: &[u8] = b".git";

/// What all worktrees share (gitrepository-layout(5)), and what each has for itself within that.
const SHARED: [&str; 16] = [
    "branches",
    "common",
    "config",
    "gc.pid",
    "hooks",
    "info",
    "lfs",
    "logs",
    "lost-found",
    "objects",
    "packed-refs",
    "refs",
    "remotes",
    "rr-cache",
    "shallow",
    "worktrees",
];
const OWN_WITHIN_SHARED: [&str; 8] = [
    "info/sparse-checkout",
    "logs/HEAD",
    "logs/refs/bisect",
    "logs/refs/rewritten",
    "logs/refs/worktree",
    "refs/bisect",
    "refs/rewritten",
    "refs/worktree",
];
/// The workload's copy lacks these, and nothing is ever written to them.
pub const LEFT_OUT: [&[u8]; 5] = [
    b".git/commondir",
    b".git/gitdir",
    b".git/locked",
    b".git/modules",
    b".git/worktrees",
];
/// These are too large to copy, so the workload's start empty.
pub const LEFT_EMPTY: [&[u8]; 2] = [b".git/lfs", b".git/objects"];

/// Where a linked worktree's repository is. Both paths are canonical.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    pub own: PathBuf,
    pub shared: PathBuf,
}

impl Worktree {
    /// `None` unless the repository names the canonical `top` as its worktree. A `.git` file can point at any
    /// of the user's repositories, and whoever wrote the directory's content may have written that too.
    pub fn at(top: &Path) -> Option<Self> {
        let own = linked_git_dir(top)?.canonicalize().ok()?;
        let named_in = |file: &str| {
            let text = read_short(&own.join(file))?;
            own.join(path::native(text.trim_ascii()))
                .canonicalize()
                .ok()
        };
        let shared = named_in("commondir")?;
        let is_registered = named_in("gitdir")? == top.join(".git")
            && own.parent()? == shared.join("worktrees")
            && !shared.starts_with(top);
        // Each part has a reftable of its own, and one directory cannot stand for both.
        (is_registered && !shared.join("reftable").exists()).then_some(Self { own, shared })
    }

    pub fn objects(&self) -> PathBuf {
        self.shared.join("objects")
    }

    /// Where the repositories of its submodules are, if it has any.
    pub fn submodules(&self) -> PathBuf {
        self.own.join("modules")
    }

    /// Whether the shared configuration says that there is no working tree. git disregards that in a linked one.
    pub(crate) fn is_bare(&self) -> bool {
        let open = |name: &[u8]| open_regular(&self.shared.join(path::native(name)));
        Config::load(&self.shared, open).is_ok_and(|config| config.is_bare())
    }
}

/// Whether the shared part has `inner`, a path in `.git`. It also stands for `.git` itself.
pub fn is_shared(inner: &[u8]) -> bool {
    let inner = inner.strip_suffix(b".lock").unwrap_or(inner);
    let is_in = |names: &[&str]| {
        names
            .iter()
            .any(|it| path::below(inner, it.as_bytes()).is_some())
    };
    inner.is_empty() || is_in(&SHARED) && !is_in(&OWN_WITHIN_SHARED)
}

#[test]
fn each_path_goes_where_git_keeps_it() {
    for own in [
        "HEAD",
        "index.lock",
        "logs/HEAD",
        "refs/bisect/bad",
        "config.worktree",
        "MERGE_HEAD",
    ] {
        assert!(!is_shared(own.as_bytes()), "{own}");
    }
    for shared in [
        "",
        "config",
        "logs",
        "logs/refs/heads/HEAD",
        "packed-refs.lock",
        "refs/stash",
    ] {
        assert!(is_shared(shared.as_bytes()), "{shared}");
    }
}
