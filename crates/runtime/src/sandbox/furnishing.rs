//! Putting files into a sandbox's home.
//!
//! A kept home is the workload's, and may hold any link or any bytes. So init does this, behind the walls
//! and with no more rights than the workload has. Nothing outside ever reads or writes there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agentrt_linux::child::memory_file;
use agentrt_linux::{file, unless_gone};
use agentrt_session::text::{plain, shown};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// In the home: for agentrt's records, and for what is installed where the user's own tools are in the way.
pub const OWN_DIRECTORY: &str = ".sandbox";
/// There: a digest of each file that the last run was given, by its path.
const GIVEN: &str = "given.json";

type Given = BTreeMap<PathBuf, String>;

/// One file, by its path in the home.
#[derive(Serialize, Deserialize)]
pub struct Furnishing {
    path: PathBuf,
    how: How,
}

#[derive(Serialize, Deserialize)]
enum How {
    Copy { base64: String, mode: u32 },
    Link(PathBuf),
    Set(Value),
    Part { pointer: String, value: Value },
    Write(Value),
}

impl Furnishing {
    /// The workload's edits to such a file last until `content` changes.
    pub fn copy(path: impl Into<PathBuf>, content: &[u8], is_executable: bool) -> Self {
        let mode = if is_executable { 0o755 } else { 0o644 };
        let base64 = BASE64.encode(content);
        Self::new(path, How::Copy { base64, mode })
    }

    pub fn link(path: impl Into<PathBuf>, target: PathBuf) -> Self {
        Self::new(path, How::Link(target))
    }

    /// Lays `keys` over those that the file has. It is TOML if its name says so, and else JSON.
    pub fn set(path: impl Into<PathBuf>, keys: Value) -> Self {
        Self::new(path, How::Set(keys))
    }

    /// As [`Self::copy`], for the value at a JSON pointer. A null removes it.
    pub fn part(path: impl Into<PathBuf>, pointer: &str, value: Value) -> Self {
        let pointer = pointer.into();
        Self::new(path, How::Part { pointer, value })
    }

    /// As [`Self::set`], in a file that has nothing else.
    pub fn write(path: impl Into<PathBuf>, keys: Value) -> Self {
        Self::new(path, How::Write(keys))
    }

    fn new(path: impl Into<PathBuf>, how: How) -> Self {
        let path = path.into();
        Self { path, how }
    }

    /// What it is recorded by.
    fn name(&self) -> PathBuf {
        match &self.how {
            How::Part { pointer, .. } => format!("{}#{pointer}", self.path.display()).into(),
            _ => self.path.clone(),
        }
    }

    /// Returns what to record of it, if it is to go once a run no longer brings it.
    fn put(&self, home: &Path, earlier: &Given) -> io::Result<Option<String>> {
        let path = home.join(&self.path);
        fs::create_dir_all(path.parent().unwrap_or(home))?;
        match &self.how {
            How::Copy { base64, mode } => {
                let mark = hex::encode(digest(&SHA256, base64.as_bytes()));
                if earlier.get(&self.path) != Some(&mark) || !path.is_file() {
                    file::replace(
                        &path,
                        &BASE64.decode(base64).map_err(io::Error::other)?,
                        *mode,
                    )?;
                }
                Ok(Some(mark))
            }
            How::Link(target) => {
                // An earlier run may have left a mount point there. A directory with files in it is the workload's, and stays.
                match unless_gone(fs::remove_file(&path).or_else(|_| fs::remove_dir(&path))) {
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(None),
                    removed => removed
                        .and_then(|()| symlink(target, &path))
                        .map(|()| Some(String::new())),
                }
            }
            How::Set(keys) => {
                let mut all = load(&path)?;
                lay_over(&mut all, keys);
                store(&path, &all).map(|()| None)
            }
            How::Part { pointer, value } => {
                let mark = hex::encode(digest(&SHA256, value.to_string().as_bytes()));
                let last = earlier.get(&self.name());
                if last != Some(&mark) && (last.is_some() || !value.is_null()) {
                    let mut all = load(&path)?;
                    replace_at(&mut all, pointer, value);
                    store(&path, &all)?;
                }
                Ok(Some(mark))
            }
            How::Write(keys) => store(&path, keys).map(|()| Some(String::new())),
        }
    }
}

pub(super) fn pack(furnishings: &[Furnishing]) -> io::Result<File> {
    memory_file(&serde_json::to_vec(furnishings)?)
}

/// For init. A file that cannot be written is no reason to keep the command from running, so it is only named.
pub(super) fn put_in_place(mut list: File) -> io::Result<()> {
    let mut json = Vec::new();
    list.rewind()?;
    list.read_to_end(&mut json)?;
    let furnishings: Vec<Furnishing> = serde_json::from_slice(&json)?;
    let home = std::env::home_dir().ok_or(ErrorKind::NotFound)?;
    if let Some((path, error)) = furnish(&home, &furnishings) {
        let problem = format!("cannot write ~/{} in the sandbox: {error}", shown(&path));
        writeln!(io::stderr(), "agentrt: {}", plain(&problem))?;
    }
    Ok(())
}

/// Returns the first failure.
fn furnish(home: &Path, furnishings: &[Furnishing]) -> Option<(PathBuf, io::Error)> {
    let record = Path::new(OWN_DIRECTORY).join(GIVEN);
    let earlier = load(&home.join(&record)).ok();
    let earlier: Given = earlier
        .and_then(|it| serde_json::from_value(it).ok())
        .unwrap_or_default();
    let is_brought = |path: &PathBuf| furnishings.iter().any(|it| it.name() == *path);
    for path in earlier.keys().filter(|path| !is_brought(path)) {
        // The workload may have removed it, or put a directory there.
        let _ = fs::remove_file(home.join(path));
    }

    let mut given = Given::new();
    let mut failure = None;
    for furnishing in furnishings {
        let path = furnishing.path.clone();
        match furnishing.put(home, &earlier) {
            Ok(mark) => given.extend(mark.map(|mark| (furnishing.name(), mark))),
            // The user has asked for the host's own file there.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy
                ) => {}
            Err(error) => failure = failure.or(Some((path, error))),
        }
    }
    if given != earlier {
        let stored = Furnishing::write(&record, json!(given)).put(home, &earlier);
        failure = failure.or(stored.err().map(|error| (record, error)));
    }
    failure
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "toml")
}

fn load(path: &Path) -> io::Result<Value> {
    // A FIFO would block.
    if !path.is_file() {
        return Ok(Value::Null);
    }
    let text = agentrt_policy::decode(&fs::read(path)?);
    let parsed = match is_toml(path) {
        true => toml::from_str(&text).ok(),
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
    };
    parsed.ok_or_else(|| {
        io::Error::other(
            "it cannot be parsed; mend your own file of that name, or start with a new home",
        )
    })
}

fn store(path: &Path, keys: &Value) -> io::Result<()> {
    let text = match is_toml(path) {
        true => toml::to_string(keys).map_err(io::Error::other)?,
        false => serde_json::to_string_pretty(keys)?,
    };
    file::replace(path, text.as_bytes(), 0o600)
}

fn replace_at(all: &mut Value, pointer: &str, value: &Value) {
    let (parent, key) = pointer.rsplit_once('/').unwrap_or(("", pointer));
    let way = parent.rsplit('/').filter(|key| !key.is_empty());
    lay_over(all, &way.fold(json!({}), |inner, key| json!({key: inner})));
    if let Some(Value::Object(keys)) = all.pointer_mut(parent) {
        keys.remove(key);
        keys.extend((!value.is_null()).then(|| (key.to_owned(), value.clone())));
    }
}

fn lay_over(below: &mut Value, above: &Value) {
    match (below, above) {
        (Value::Object(below), Value::Object(above)) => {
            for (key, value) in above {
                lay_over(below.entry(key).or_insert(Value::Null), value);
            }
        }
        (below, above) => *below = above.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_inside_lasts_until_the_original_changes_or_goes() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("a/notes");
        let give = |content: &[u8]| {
            assert!(furnish(home.path(), &[Furnishing::copy("a/notes", content, false)]).is_none())
        };
        give(b"one");
        fs::write(&file, "edited").unwrap();
        give(b"one");
        assert_eq!(fs::read(&file).unwrap(), b"edited");
        give(b"two");
        assert_eq!(fs::read(&file).unwrap(), b"two");
        assert!(furnish(home.path(), &[]).is_none());
        assert!(!file.exists());
    }

    #[test]
    fn keys_are_laid_over_what_a_file_has() {
        let home = tempfile::tempdir().unwrap();
        let furnishings = [
            Furnishing::copy(
                "a.json",
                "\u{feff}{\"x\": {\"own\": 1,}, // mine\r\n}".as_bytes(),
                false,
            ),
            Furnishing::copy("a.toml", b"[x]\nown = 1\nours = false\n", false),
            Furnishing::set("a.json", json!({"x": {"ours": true}})),
            Furnishing::set("a.toml", json!({"x": {"ours": true}})),
        ];
        assert!(furnish(home.path(), &furnishings).is_none());
        for name in ["a.json", "a.toml"] {
            assert_eq!(
                load(&home.path().join(name)).unwrap(),
                json!({"x": {"own": 1, "ours": true}})
            );
        }
    }

    #[test]
    fn a_part_follows_its_original_and_leaves_the_rest() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("a.json");
        fs::write(&file, r#"{"own": 1}"#).unwrap();
        for (value, expected) in [
            (json!({"old": 1}), json!({"own": 1, "servers": {"old": 1}})),
            (json!({"new": 1}), json!({"own": 1, "servers": {"new": 1}})),
            (Value::Null, json!({"own": 1})),
        ] {
            assert!(
                furnish(
                    home.path(),
                    &[Furnishing::part("a.json", "/servers", value)]
                )
                .is_none()
            );
            assert_eq!(load(&file).unwrap(), expected);
        }
    }

    #[test]
    fn a_file_that_cannot_be_parsed_is_named_and_kept() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("a.json"), "{{").unwrap();
        let failure = furnish(home.path(), &[Furnishing::set("a.json", json!({"x": 1}))]);
        assert_eq!(failure.unwrap().0, Path::new("a.json"));
        assert_eq!(fs::read(home.path().join("a.json")).unwrap(), b"{{");
    }
}
