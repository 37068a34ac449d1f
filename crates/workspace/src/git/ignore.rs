//! Which paths git's ignore rules match (gitignore(5)).

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

use super::config::Config;
use super::{Location, open_regular};
use crate::fs::content::read_bounded;
use crate::fs::path;

/// A longer file is passed over, so that what it would hide is shown.
const MAX_RULES_BYTES: u64 = 128 * 1024;

/// The rules that come from outside a tree, the strongest first.
#[derive(Default)]
pub struct OuterRules {
    /// Each with the way from the directory that it is about to the tree.
    lists: Vec<(Vec<u8>, Vec<Pattern>)>,
}

impl OuterRules {
    /// The rules of the repository that `source` lies in: its `.gitignore` files above `source`, its
    /// `info/exclude`, and its owner's own.
    pub fn of(source: &Path) -> Self {
        let Some(location) = Location::around(source) else {
            return Self::default();
        };
        let mut lists = Vec::new();
        let mut add = |dir: &Path, file: &Path| {
            let way = path::bytes(source.strip_prefix(dir).unwrap_or(source));
            lists.push((way.to_vec(), patterns(open_regular(file))));
        };
        let above = source.ancestors().skip(1);
        for dir in above.take_while(|dir| dir.starts_with(&location.top)) {
            add(dir, &dir.join(".gitignore"));
        }
        let common = location.common_dir();
        add(&location.top, &common.join("info/exclude"));
        let open = |name: &[u8]| open_regular(&common.join(path::native(name)));
        // `apply` refuses a configuration that cannot be read, and says why.
        if let Ok(config) = Config::load(&common, open) {
            add(&location.top, &config.excludes_file(&location.top));
        }
        Self { lists }
    }
}

/// The rules of one version of a tree.
pub struct Rules<'a> {
    open: super::Opener<'a>,
    outer: &'a OuterRules,
    by_dir: HashMap<Vec<u8>, DirectoryRules>,
    /// For each directory seen, the length of the outermost ignored one at or above it.
    roots: HashMap<Vec<u8>, Option<usize>>,
}

struct DirectoryRules {
    patterns: Vec<Pattern>,
    /// Whether a repository starts here, so that the rules above do not reach in.
    is_top: bool,
}

impl<'a> Rules<'a> {
    pub fn new(outer: &'a OuterRules, open: impl Fn(&[u8]) -> Option<File> + 'a) -> Self {
        Self {
            open: Box::new(open),
            outer,
            by_dir: HashMap::new(),
            roots: HashMap::new(),
        }
    }

    /// The outermost ignored path at or above `at`.
    pub fn root<'p>(&mut self, at: &'p [u8], is_dir: bool) -> Option<&'p [u8]> {
        let dirs = path::lineage(path::parent(at));
        let unseen: Vec<_> = dirs
            .take_while(|dir| !self.roots.contains_key(*dir))
            .collect();
        for dir in unseen.into_iter().rev() {
            let root = self.judge(dir, true);
            self.roots.insert(dir.into(), root);
        }
        Some(&at[..self.judge(at, is_dir)?])
    }

    /// The directory above `at` has been judged.
    fn judge(&mut self, at: &[u8], is_dir: bool) -> Option<usize> {
        if let Some(&Some(root)) = self.roots.get(path::parent(at)) {
            return Some(root);
        }
        for dir in path::lineage(path::parent(at)).chain([&b""[..]]) {
            let rules = self.rules_of(dir);
            match last_match(&rules.patterns, path::below(at, dir)?, is_dir) {
                Some(rule) if rule.is_negative() => return None,
                // A virtual environment or a cache ignores itself from within.
                Some(rule) if rule.text == "*" && !dir.is_empty() && rules.patterns.len() == 1 => {
                    return Some(dir.len());
                }
                Some(_) => return Some(at.len()),
                None if rules.is_top => return None,
                None => {}
            }
        }
        let mut lists = self.outer.lists.iter();
        let rule = lists.find_map(|(way, list)| last_match(list, &path::join(way, at), is_dir))?;
        (!rule.is_negative()).then_some(at.len())
    }

    fn rules_of(&mut self, dir: &[u8]) -> &DirectoryRules {
        if !self.by_dir.contains_key(dir) {
            let open = |name: &[u8]| (self.open)(&path::join(dir, name));
            let is_top =
                !dir.is_empty() && (open(b".git/HEAD").or_else(|| open(b".git"))).is_some();
            let mut all = Vec::new();
            if is_top {
                all = patterns(open(b".git/info/exclude"));
            }
            all.extend(patterns(open(b".gitignore")));
            let rules = DirectoryRules {
                patterns: all,
                is_top,
            };
            self.by_dir.insert(dir.into(), rules);
        }
        &self.by_dir[dir]
    }
}

fn patterns(file: Option<File>) -> Vec<Pattern> {
    let text = file.and_then(|file| read_bounded(&file, MAX_RULES_BYTES).ok()?);
    let text = text.unwrap_or_default();
    let lines = gix_ignore::parse(&text, false);
    lines.map(|(pattern, ..)| pattern).collect()
}

fn last_match<'a>(patterns: &'a [Pattern], at: &[u8], is_dir: bool) -> Option<&'a Pattern> {
    let name_start = at.iter().rposition(|&byte| byte == b'/').map(|it| it + 1);
    patterns.iter().rev().find(|pattern| {
        let case = Case::Sensitive;
        let mode = Mode::NO_MATCH_SLASH_LITERAL;
        pattern.matches_repo_relative_path(at.into(), name_start, Some(is_dir), case, mode)
    })
}
