//! Which changes git would ignore, going by the workspace's `.gitignore` files.
//!
//! The workload can edit those, so this only shortens what is shown: an ignored path is still
//! named, and a tracked file is never ignored.

use std::collections::HashMap;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::changes::Change;
use crate::fs::content::read_bounded;
use crate::fs::path;
use crate::git::{Index, Repositories};
use crate::layer::view::View;

const MAX_RULES_BYTES: u64 = 128 * 1024;

pub struct Ignored<'a> {
    view: &'a View,
    /// By directory.
    rules: HashMap<&'a [u8], Option<Gitignore>>,
    /// For each directory seen, the outermost ignored one at or above it.
    roots: HashMap<&'a [u8], Option<&'a [u8]>>,
    on_host: Repositories,
    staged: Option<Index>,
}

impl<'a> Ignored<'a> {
    pub fn new(view: &'a View) -> Self {
        Self {
            view,
            rules: HashMap::new(),
            roots: HashMap::new(),
            on_host: Repositories::default(),
            staged: view
                .merged_file(b".git/index")
                .as_ref()
                .and_then(Index::read),
        }
    }

    /// The ignored file or directory that `change` is, or lies in.
    pub fn root(&mut self, change: &'a Change) -> Option<&'a [u8]> {
        let at = change.path.as_slice();
        let dirs = path::lineage(path::parent(at));
        let unseen: Vec<_> = dirs
            .take_while(|dir| !self.roots.contains_key(dir))
            .collect();
        for dir in unseen.into_iter().rev() {
            let root = self.judge(dir, true);
            self.roots.insert(dir, root);
        }
        let root = self.judge(at, !change.is_about_a_file())?;
        let is_tracked = self.staged.as_ref().is_some_and(|index| index.tracks(at))
            || change.old.is_some()
                && (self.view.host.as_ref())
                    .is_some_and(|host| self.on_host.track(&host.root().join(path::native(at))));
        (!is_tracked).then_some(root)
    }

    /// The directory above `at` has been judged.
    fn judge(&mut self, at: &'a [u8], is_dir: bool) -> Option<&'a [u8]> {
        if let Some(Some(root)) = self.roots.get(path::parent(at)) {
            return Some(root);
        }
        for dir in path::lineage(path::parent(at)).chain([&b""[..]]) {
            let rules = self.rules.entry(dir);
            let Some(rules) = rules.or_insert_with(|| read_rules(self.view, dir)) else {
                continue;
            };
            match rules.matched(path::native(path::below(at, dir)?), is_dir) {
                Match::None => {}
                Match::Whitelist(_) => return None,
                // A virtual environment or a cache ignores itself from within.
                Match::Ignore(rule) if rule.original() == "*" && !dir.is_empty() => {
                    return Some(dir);
                }
                Match::Ignore(_) => return Some(at),
            }
        }
        None
    }
}

fn read_rules(view: &View, dir: &[u8]) -> Option<Gitignore> {
    let mut builder = None;
    for name in [&b".git/info/exclude"[..], b".gitignore"] {
        let Some(file) = view.merged_file(&path::join(dir, name)) else {
            continue;
        };
        let text = read_bounded(&file, MAX_RULES_BYTES).ok()??;
        let builder = builder.get_or_insert_with(|| GitignoreBuilder::new("."));
        for line in String::from_utf8_lossy(&text).lines() {
            // git too passes over a line that it cannot use.
            let _ = builder.add_line(None, line);
        }
    }
    builder?.build().ok()
}
