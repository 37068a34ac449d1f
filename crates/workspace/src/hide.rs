//! Which paths a workload must not see.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use crate::error::{Error, Result};
use crate::fs::path;
use crate::git::{Repositories, split_git_dir};

/// A file named so shows the shape of a secret, and holds none.
const TEMPLATE_WORDS: [&[u8]; 6] = [
    b"example",
    b"sample",
    b"template",
    b"tmpl",
    b"dist",
    b"defaults",
];

#[must_use]
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Show,
    Hide,
    /// A directory that would be hidden, but holds tracked files: hide all else in it.
    ShowOnlyTracked,
}

pub struct Patterns {
    source: PathBuf,
    anchored: Vec<Vec<u8>>,
    globs: Vec<Glob>,
    /// Whether a name that starts with this byte can match any glob. Most names end here.
    first_bytes: [bool; 256],
    repositories: Repositories,
}

/// Compiling a glob costs more than a small search, so it waits for a name that fits its ends.
struct Glob {
    text: String,
    name_starts: Vec<u8>,
    name_ends: Vec<u8>,
    matcher: OnceCell<Result<GlobMatcher, globset::Error>>,
}

impl Patterns {
    pub fn new(source: &Path, patterns: &[String]) -> Self {
        let (anchored, globs): (Vec<_>, Vec<_>) =
            patterns.iter().partition(|text| text.starts_with('/'));
        let globs: Vec<_> = globs.into_iter().map(|text| Glob::new(text)).collect();
        let can_start = |byte: usize| {
            let mut starts = globs.iter().map(|glob| glob.name_starts.first());
            starts.any(|first| first.is_none_or(|&first| usize::from(first) == byte))
        };
        Self {
            source: source.into(),
            anchored: (anchored.iter())
                .map(|text| text.trim_matches('/').into())
                .collect(),
            first_bytes: std::array::from_fn(can_start),
            globs,
            repositories: Repositories::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.anchored.is_empty() && self.globs.is_empty()
    }

    /// Judges the entry at `at`, whose directory was judged `parent`.
    pub fn judge(&mut self, at: &[u8], is_dir: bool, parent: &Verdict) -> Result<Verdict> {
        if self.anchored.iter().any(|anchored| anchored == at) {
            return Ok(Verdict::Hide);
        }
        let matched = *parent == Verdict::Show && self.matches(at)?;
        if *parent == Verdict::Show && !matched {
            return Ok(Verdict::Show);
        }
        if matched && (names_a_git_ref(at) || !is_dir && is_template(path::name(at))) {
            return Ok(Verdict::Show);
        }
        let tracked = self.repositories.track(&self.source.join(path::native(at)));
        Ok(match (tracked, is_dir) {
            (false, _) => Verdict::Hide,
            (true, false) => Verdict::Show,
            (true, true) => Verdict::ShowOnlyTracked,
        })
    }

    /// Whether a search would hide the file at `at`, or a directory above it.
    pub fn would_hide(&mut self, at: &[u8]) -> Result<bool> {
        let mut verdict = Verdict::Show;
        for step in path::lineage(at).collect::<Vec<_>>().into_iter().rev() {
            verdict = self.judge(step, step != at, &verdict)?;
            if verdict == Verdict::Hide {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn matches(&self, at: &[u8]) -> Result<bool> {
        let name = path::name(at);
        if !name
            .first()
            .is_some_and(|&byte| self.first_bytes[usize::from(byte)])
        {
            return Ok(false);
        }
        for glob in &self.globs {
            // The source's own name counts: `.config/gh` is hidden in a mount of `.config`.
            if name.starts_with(&glob.name_starts)
                && name.ends_with(&glob.name_ends)
                && glob.matches(&self.source.join(path::native(at)))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Glob {
    const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];

    fn new(text: &str) -> Self {
        let text = text.trim_end_matches('/');
        // A slash within brackets or braces need not start the last component.
        let name = match text.rsplit_once('/') {
            Some(_) if text.contains(['[', '{']) => "*",
            Some((_, name)) => name,
            None => text,
        };
        Self {
            text: text.into(),
            name_starts: name.split(Self::SPECIAL).next().unwrap_or("").into(),
            name_ends: name.rsplit(Self::SPECIAL).next().unwrap_or("").into(),
            matcher: OnceCell::new(),
        }
    }

    fn matches(&self, full: &Path) -> Result<bool> {
        if !self.text.contains(Self::SPECIAL) {
            return Ok(full.ends_with(&self.text));
        }
        let compile = || {
            let anywhere = format!("**/{}", self.text);
            let glob = GlobBuilder::new(&anywhere).literal_separator(true).build();
            glob.map(|glob| glob.compile_matcher())
        };
        match self.matcher.get_or_init(compile) {
            Ok(matcher) => Ok(matcher.is_match(full)),
            Err(error) => Err(Error::Pattern {
                pattern: self.text.clone(),
                reason: error.kind().to_string(),
            }),
        }
    }
}

fn is_template(name: &[u8]) -> bool {
    let last_word = name.rsplit(|byte| b".-_".contains(byte)).next();
    last_word.is_some_and(|word| TEMPLATE_WORDS.contains(&word))
}

/// A branch may be called `id_rsa`.
fn names_a_git_ref(at: &[u8]) -> bool {
    split_git_dir(at).is_some_and(|(_, rest)| path::components(rest).any(|name| name == b"refs"))
}
