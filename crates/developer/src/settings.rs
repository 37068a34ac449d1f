//! Copies of the user's own files for a sandbox's home, without their credentials.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agentrt_policy::agent::Part;
use agentrt_policy::credential::{Detector, Screened};
use agentrt_policy::hide::{Hide, Ruling};
use agentrt_runtime::sandbox::Furnishing;
use agentrt_session::text::shown;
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
        }
    }

    /// What the user does not have is passed over.
    pub fn add(&mut self, part: &Part) {
        let original = self.user.file(&part.path);
        match &part.key {
            None => self.add_tree(&original, &part.path),
            Some(pointer) => {
                let keys = self.screened_value(&original, pointer);
                self.furnishings
                    .extend(keys.map(|keys| Furnishing::set(&part.path, keys)));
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

    fn screened(&self, path: &Path, content: Vec<u8>) -> Option<Vec<u8>> {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        match self.detector.screen(name, &content, b"") {
            Screened::Whole => Some(content),
            Screened::Redacted(shown) => Some(shown),
            Screened::Nothing => None,
        }
    }

    /// An object that has the value at `pointer` of the JSON file `original`, and nothing else.
    fn screened_value(&self, original: &Path, pointer: &str) -> Option<Value> {
        let value = read_json(original)?.pointer_mut(pointer)?.take();
        let keys = pointer.rsplit('/').filter(|key| !key.is_empty());
        let alone = keys.fold(value, |value, key| json!({key: value}));
        let text = serde_json::to_vec_pretty(&alone).ok()?;
        serde_json::from_slice(&self.screened(original, text)?).ok()
    }

    pub fn warning(&self) -> Option<String> {
        let limit = format!("{MOST_FILES} files or {} MiB", MOST_BYTES >> 20);
        let first = shown(self.left_out.as_ref()?);
        Some(format!(
            "your settings pass {limit}, so {first} is not copied; --ro shows a directory of any size"
        ))
    }
}

/// `None` if there is no such file, or if it is not JSON.
pub(crate) fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_str(&agentrt_policy::decode(&fs::read(path).ok()?)).ok()
}
