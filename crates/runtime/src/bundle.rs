//! Reads the JSON that an engine writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use agentrt_linux::neutral;
use oci_spec::runtime::{Capability, LinuxResources, Process, Spec};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

pub struct Bundle {
    /// Canonical.
    pub dir: PathBuf,
    pub spec: Spec,
}

impl Bundle {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join("config.json");
        // Opening a FIFO would block.
        if fs::metadata(&path).is_ok_and(|it| !it.is_file()) {
            return Err(Error::Bundle {
                path,
                problem: "it is not a regular file".into(),
            });
        }
        let spec: Spec = parse(&path, &read(&path)?, "/process")?;
        if !spec.version().starts_with("1.") {
            let problem = format!("ociVersion is {:?}, and agentrt runs 1.x", spec.version());
            return Err(Error::Bundle { path, problem });
        }
        let dir = fs::canonicalize(dir).map_err(|error| unreadable(dir, &error))?;
        Ok(Self { dir, spec })
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        self.spec
            .annotations()
            .clone()
            .into_iter()
            .flatten()
            .collect()
    }
}

pub fn read_process(path: &Path) -> Result<Process> {
    parse(path, &read(path)?, "")
}

/// `-` is the standard input.
pub fn read_resources(path: &Path) -> Result<LinuxResources> {
    let text = match path.to_str() {
        Some("-") => std::io::read_to_string(std::io::stdin())
            .map_err(|error| unreadable(path, &error))?
            .into(),
        _ => read(path)?,
    };
    serde_json::from_slice(&text).map_err(|error| invalid(path, &error))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| unreadable(path, &error))
}

/// `process` points at the process in the text.
fn parse<T: DeserializeOwned>(path: &Path, text: &[u8], process: &str) -> Result<T> {
    serde_json::from_slice(text).or_else(|error| {
        let mut value: Value = serde_json::from_slice(text).map_err(|_| invalid(path, &error))?;
        let before = value.clone();
        if let Some(process) = value.pointer_mut(process).and_then(Value::as_object_mut) {
            take_as_runc_does(process);
        }
        // Only the first error knows its line.
        let is_changed = value != before;
        serde_json::from_value(value)
            .map_err(|later| invalid(path, if is_changed { &later } else { &error }))
    })
}

fn take_as_runc_does(process: &mut Map<String, Value>) {
    let user = process.entry("user").or_insert(Value::Null);
    if user.is_null() {
        *user = json!({"uid": 0, "gid": 0});
    }
    // An engine can name capabilities that are newer than we are. They all go anyway.
    if let Some(Value::Object(sets)) = process.get_mut("capabilities") {
        for set in sets.values_mut().filter_map(Value::as_array_mut) {
            set.retain(|name| serde_json::from_value::<Capability>(name.clone()).is_ok());
        }
    }
}

fn invalid(path: &Path, error: &serde_json::Error) -> Error {
    // serde quotes a string that it did not expect, and a variable's can be a secret.
    let problem = error.to_string();
    let problem = match (problem.find("string \""), problem.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => {
            format!("{}a string{}", &problem[..start], &problem[end + 1..])
        }
        _ => problem,
    };
    Error::Bundle {
        path: path.into(),
        problem,
    }
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::cannot(format_args!("read {}", path.display()), neutral(error))
}
