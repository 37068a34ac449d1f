//! The other files that containerd reads together with the one that is edited: the one that imports it, and those
//! that are imported too.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use globset::GlobBuilder;
use toml_edit::{DocumentMut, Item};

use super::tables::parse;
use super::{containerd, rancher};

/// containerd 2.2 and later import this, unless the file says otherwise.
const USUAL_DROP_INS: &str = "/etc/containerd/conf.d";

#[derive(Default)]
pub struct Neighbours {
    /// The main file, if the edited one is a drop-in.
    pub parent: Option<(PathBuf, DocumentMut)>,
    /// The main file's other imports. A later one overrides an earlier.
    pub imported: Vec<DocumentMut>,
    is_imported: bool,
}

impl Neighbours {
    /// Of the file at the absolute `path`, which holds `text`.
    pub fn of(path: &Path, text: &str) -> Result<Self> {
        let Some((parent, parents_text)) = find_parent(path) else {
            return Ok(Self {
                imported: read_imports(path, text, path),
                ..Self::default()
            });
        };
        let document =
            parse(&parents_text).with_context(|| format!("cannot read {}", parent.display()))?;
        Ok(Self {
            is_imported: is_imported(path, &parent, &parents_text),
            imported: read_imports(&parent, &parents_text, path),
            parent: Some((parent, document)),
        })
    }

    /// Refuses a drop-in that would do harm, and notes one that may do nothing.
    pub fn check(&self, notes: &mut Vec<String>) -> Result<()> {
        let Some((path, parent)) = &self.parent else {
            return Ok(());
        };
        let is_generated = rancher::author(path).is_some();
        let would_replace =
            containerd::has_settings_of_version_2(parent) && (is_generated || has_containerd_1());
        if is_generated && (would_replace || !self.is_imported) {
            bail!("{}", rancher::by_hand(path));
        }
        if would_replace {
            bail!(
                "containerd 1 would replace all CRI settings of {0} with those of a drop-in; pass --file {0}",
                path.display()
            );
        }
        if !self.is_imported {
            notes.push(format!(
                "`imports` in {} does not name this file; add it, unless containerd is 2.2 or later and this is in {USUAL_DROP_INS}",
                path.display()
            ));
        }
        Ok(())
    }
}

fn has_containerd_1() -> bool {
    let Ok(output) = Command::new("containerd").arg("--version").output() else {
        return false;
    };
    let text = String::from_utf8_lossy(&output.stdout);
    text.split_whitespace()
        .any(|word| word.trim_start_matches('v').starts_with("1."))
}

/// Whether containerd would read a file at `path` too, as it does under a pattern such as `conf.d/*`.
pub fn would_import(path: &Path) -> bool {
    find_parent(path).is_some_and(|(parent, text)| is_imported(path, &parent, &text))
}

/// The main file and its text. It imports `path`, or else lies above a directory of drop-ins that holds `path`.
fn find_parent(path: &Path) -> Option<(PathBuf, String)> {
    let directory = path.parent()?;
    let above = directory.with_file_name("config.toml");
    let is_for_drop_ins = directory.extension().is_some_and(|it| it == "d");
    let candidates = [
        above.clone(),
        directory.join("config.toml"),
        "/etc/containerd/config.toml".into(),
    ];
    candidates
        .into_iter()
        .filter(|it| it != path)
        .find_map(|parent| {
            let text = fs::read_to_string(&parent).ok()?;
            (is_imported(path, &parent, &text) || is_for_drop_ins && parent == above)
                .then_some((parent, text))
        })
}

/// The patterns in `imports` of the file `parent`, which holds `text`. A relative one starts from that file.
fn patterns(parent: &Path, text: &str) -> Vec<PathBuf> {
    let document = parse(text).unwrap_or_default();
    let listed = document
        .get("imports")
        .and_then(Item::as_array)
        .into_iter()
        .flatten();
    let absolute = |pattern| {
        parent
            .with_file_name("")
            .join(pattern)
            .components()
            .collect()
    };
    listed.filter_map(|it| it.as_str()).map(absolute).collect()
}

fn matches(pattern: &Path, path: &Path) -> bool {
    let glob = GlobBuilder::new(&pattern.to_string_lossy())
        .literal_separator(true)
        .build();
    glob.is_ok_and(|it| it.compile_matcher().is_match(path))
}

/// The files may be another root's, so the last two names of an absolute pattern are enough.
pub fn is_imported(path: &Path, parent: &Path, text: &str) -> bool {
    let relative = parent.parent().and_then(|it| path.strip_prefix(it).ok());
    patterns(parent, text).iter().any(|pattern| {
        let end = pattern
            .ancestors()
            .nth(2)
            .and_then(|it| pattern.strip_prefix(it).ok());
        matches(pattern, path)
            || end
                .zip(relative)
                .is_some_and(|(end, relative)| matches(end, relative))
    })
}

/// Those that cannot be read are containerd's to report.
fn read_imports(parent: &Path, text: &str, but: &Path) -> Vec<DocumentMut> {
    let mut documents = Vec::new();
    for pattern in patterns(parent, text) {
        let entries = pattern.parent().and_then(|it| fs::read_dir(it).ok());
        let mut paths = Vec::from_iter(entries.into_iter().flatten().flatten().map(|it| it.path()));
        paths.retain(|path| path != but && path != parent && matches(&pattern, path));
        paths.sort();
        documents.extend(
            paths
                .iter()
                .filter_map(|it| parse(&fs::read_to_string(it).ok()?).ok()),
        );
    }
    documents
}
