//! Copies of the user's own files for a sandbox's home, without their credentials.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agentrt_policy::agent::Part;
use agentrt_policy::credential::{Detector, Screened};
use agentrt_policy::hide::{Hide, Ruling};
use agentrt_runtime::sandbox::Furnishing;
use agentrt_session::text::{shorten, shown};
use serde_json::{Value, json};

use crate::user::User;

const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 32 << 20;
/// A link can make a circle.
const DEEPEST: usize = 16;

pub(crate) struct Copier<'a> {
    user: &'a User,
    project: Option<&'a Path>,
    hide: &'a Hide,
    detector: Detector,
    pub furnishings: Vec<Furnishing>,
    bytes: u64,
    /// The first file that did not fit.
    left_out: Option<PathBuf>,
    redacted: BTreeSet<String>,
}

impl<'a> Copier<'a> {
    pub fn new(
        user: &'a User,
        project: Option<&'a Path>,
        hide: &'a Hide,
        detector: Detector,
    ) -> Self {
        Self {
            user,
            project,
            hide,
            detector,
            furnishings: Vec::new(),
            bytes: 0,
            left_out: None,
            redacted: BTreeSet::new(),
        }
    }

    /// What the user does not have is passed over.
    pub fn add(&mut self, part: &Part) {
        let original = self.user.file(&part.path);
        match &part.key {
            None => self.add_tree(&original, &part.path),
            Some(pointer) => {
                let value = self.screened_value(&original, pointer).unwrap_or_default();
                self.furnishings
                    .push(Furnishing::part(&part.path, pointer, value));
            }
        }
    }

    /// Links are followed, as people keep their settings in a repository and link to that.
    pub fn add_tree(&mut self, original: &Path, place: &Path) {
        let is_hidden =
            |path: &Path| matches!(self.hide.rule_from_the_top(path), Ruling::Hidden(_));
        let Some((real, status)) = original
            .canonicalize()
            .ok()
            .and_then(|it| Some((it.clone(), fs::metadata(it).ok()?)))
        else {
            return;
        };
        if is_hidden(original)
            || is_hidden(&real)
            || place.to_str().is_none()
            || self.is_aimed_by_the_project(original)
        {
            return;
        } else if self.furnishings.len() >= MOST_FILES || self.bytes + status.len() > MOST_BYTES {
            self.left_out.get_or_insert(original.into());
            return;
        }
        if status.is_dir() && place.iter().count() < DEEPEST {
            let names = fs::read_dir(&real).into_iter().flatten().flatten();
            for name in names.map(|it| it.file_name()).filter(|name| name != ".git") {
                self.add_tree(&real.join(&name), &place.join(&name));
            }
        } else if let Some(content) = status.is_file().then(|| fs::read(&real).ok()).flatten() {
            self.bytes += status.len();
            let is_executable = status.permissions().mode() & 0o100 != 0;
            let screened = self.screened(place, content);
            self.furnishings
                .extend(screened.map(|it| Furnishing::copy(place, &it, is_executable)));
        }
    }

    /// Whether a link in the project decides where `path` leads. It could lead to any of the user's files.
    fn is_aimed_by_the_project(&self, path: &Path) -> bool {
        let links = crate::user::links_on_the_way(path).unwrap_or_default();
        self.project
            .is_some_and(|project| links.iter().any(|(link, _)| link.starts_with(project)))
    }

    fn screened(&mut self, path: &Path, content: Vec<u8>) -> Option<Vec<u8>> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let screened = match self.detector.screen(name, &content, b"") {
            Screened::Whole => return Some(content),
            Screened::Redacted(shown) => Some(shown),
            Screened::Nothing => None,
        };
        // A placeholder works as the key did, so nothing is missed there.
        if screened.is_none() || screened != self.detector.with_placeholders(&content) {
            self.redacted.insert(format!(
                "~/{}",
                shown(path.strip_prefix(&self.user.home).unwrap_or(path))
            ));
        }
        screened
    }

    /// The value at `pointer` of the JSON file `original`. Its name counts in judging it.
    fn screened_value(&mut self, original: &Path, pointer: &str) -> Option<Value> {
        let value = read_json(original)?.pointer_mut(pointer)?.take();
        let name = pointer.rsplit('/').next()?;
        let text = serde_json::to_vec_pretty(&json!({name: value})).ok()?;
        let mut screened: Value = serde_json::from_slice(&self.screened(original, text)?).ok()?;
        Some(screened.get_mut(name)?.take())
    }

    pub fn warnings(&self) -> Vec<String> {
        let limit = format!("{MOST_FILES} files or {} MiB", MOST_BYTES >> 20);
        let too_much = |first: &PathBuf| {
            format!(
                "your settings pass {limit}, so {} is not copied; --ro shows a directory of any size",
                shown(first)
            )
        };
        let names = Vec::from_iter(self.redacted.iter().map(String::as_str)).join(", ");
        let redacted = format!(
            "copied without their credentials, which a profile can lend as secrets: {}",
            shorten(&names, 300)
        );
        let redacted = (!names.is_empty()).then_some(redacted);
        self.left_out.iter().map(too_much).chain(redacted).collect()
    }
}

/// `None` if there is no such file, or if it is not JSON.
pub(crate) fn read_json(path: &Path) -> Option<Value> {
    let text = agentrt_policy::decode(&fs::read(path).ok()?);
    let value: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok()?;
    Some(value).filter(|it| !it.is_null())
}
