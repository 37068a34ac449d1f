//! Which paths a workload must not see, going by their names.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use agentrt_policy::hide::{self, Hide, Ruling};

use crate::fs::path;
use crate::git::{Repositories, split_git_dir};

#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Unless its content says otherwise.
    Show,
    /// Other people's code, whose keys are those of its tests.
    Dependency,
    /// The profile takes it back.
    Spared,
    /// A file that would be hidden, but that git tracks: show what git has.
    Tracked,
    /// A directory that would be hidden, but holds tracked or spared files: hide all else in it.
    Partly,
    Hide,
}

pub struct Patterns {
    source: PathBuf,
    anchored: Vec<Vec<u8>>,
    pub hide: Hide,
    pub repositories: Repositories,
}

impl Patterns {
    pub fn new(source: &Path, patterns: &[String]) -> Self {
        let anchored = patterns.iter().filter(|text| text.starts_with('/'));
        Self {
            source: source.into(),
            anchored: anchored.map(|text| text.trim_matches('/').into()).collect(),
            hide: Hide::new(patterns),
            repositories: Repositories::default(),
        }
    }

    pub fn on_the_host(&self, at: &[u8]) -> PathBuf {
        self.source.join(path::native(at))
    }

    /// Whether one of agentrt's own paths lies beneath `dir`.
    pub fn leads_to_own(&self, dir: &[u8]) -> bool {
        self.anchored
            .iter()
            .any(|at| path::below(at, dir).is_some())
    }

    /// The verdict on the source itself. A project may well lie below a directory called `node_modules`,
    /// so only its own name can make it a dependency.
    pub fn top(&self) -> Verdict {
        match self.hide.rule_from_the_top(&self.source) {
            Ruling::Spared => Verdict::Spared,
            _ if holds_dependencies(&self.source) => Verdict::Dependency,
            _ => Verdict::Show,
        }
    }

    /// Judges the entry at `at`, whose directory was judged `parent`.
    pub fn judge(&mut self, at: &[u8], is_dir: bool, parent: Verdict) -> Verdict {
        if self.anchored.iter().any(|anchored| anchored == at) {
            return Verdict::Hide;
        }
        let name = path::name(at);
        // The source's own name counts: `.config/gh` is hidden in a mount of `.config`.
        let whole = || self.on_the_host(at);
        match (
            self.hide.rule(name, whole, parent == Verdict::Dependency),
            parent,
        ) {
            (Ruling::Spared, _) | (_, Verdict::Spared) => return Verdict::Spared,
            (Ruling::Unmatched, Verdict::Show) if is_dir && holds_dependencies(&whole()) => {
                return Verdict::Dependency;
            }
            (Ruling::Unmatched, Verdict::Show | Verdict::Dependency) => return parent,
            (Ruling::Hidden(_), Verdict::Show) if names_a_git_ref(at) => return Verdict::Show,
            _ => {}
        }
        let whole = whole();
        if is_dir && whole.join("pyvenv.cfg").is_file() {
            // `.env` is also a usual name for a virtualenv.
            return Verdict::Show;
        }
        match (self.repositories.track(&whole), is_dir) {
            (true, false) => Verdict::Tracked,
            (true, true) => Verdict::Partly,
            (false, true) if self.hide.spares_within(name) => Verdict::Partly,
            (false, _) => Verdict::Hide,
        }
    }

    /// Judges files by their paths in the host's directory `top`, as if they were there and untracked.
    pub fn judge_in<'a>(&'a self, top: &'a Path) -> impl FnMut(&[u8]) -> Verdict + 'a {
        let whole = |at: &[u8]| top.join(path::native(at));
        let mut dirs = HashMap::new();
        move |at| {
            let (dir, name) = path::split(at);
            let &mut (of_the_dir, in_dependency) = dirs.entry(dir.to_vec()).or_insert_with(|| {
                let in_dependency = path::lineage(dir).any(|dir| holds_dependencies(&whole(dir)));
                (self.hide.rule_from_the_top(&whole(dir)), in_dependency)
            });
            match (
                of_the_dir,
                self.hide.rule(name, || whole(at), in_dependency),
            ) {
                (Ruling::Spared, _) | (_, Ruling::Spared) => Verdict::Spared,
                (Ruling::Hidden(_), _) | (_, Ruling::Hidden(_)) => Verdict::Hide,
                _ if in_dependency => Verdict::Dependency,
                _ => Verdict::Show,
            }
        }
    }

    /// The verdict that a search would reach on `at`.
    pub fn judge_from_the_top(&mut self, at: &[u8], is_dir: bool) -> Verdict {
        let mut verdict = self.top();
        for step in path::lineage(at).collect::<Vec<_>>().into_iter().rev() {
            if verdict != Verdict::Hide {
                verdict = self.judge(step, is_dir || step != at, verdict);
            }
        }
        verdict
    }
}

fn holds_dependencies(dir: &Path) -> bool {
    hide::holds_dependencies(dir) || hide::manifests_of(dir).any(|manifest| manifest.is_file())
}

/// A branch may be called `id_rsa`.
fn names_a_git_ref(at: &[u8]) -> bool {
    split_git_dir(at).is_some_and(|(_, rest)| path::components(rest).any(|name| name == b"refs"))
}
