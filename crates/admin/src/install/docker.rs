//! Docker's `daemon.json`, edited in place so that its order and layout stay.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{NAME, Registration};

const DEFAULT: &str = "default-runtime";
const RELOAD_PATIENCE: Duration = Duration::from_secs(10);

/// The editor also takes comments and the like, which Docker does not, so the text is read twice.
fn parse(text: &str) -> Result<(Value, CstRootNode)> {
    let text = if text.trim().is_empty() { "{}\n" } else { text };
    let value: Value = serde_json::from_str(text).context("it is not JSON")?;
    ensure!(value.is_object(), "it is not a JSON object");
    Ok((value, CstRootNode::parse(text, &Default::default())?))
}

fn set(object: &CstObject, key: &str, value: impl Into<CstInputValue>) {
    match object.get(key) {
        Some(property) => property.set_value(value.into()),
        None => drop(object.append(key, value.into())),
    }
}

fn child(object: &CstObject, key: &str) -> Result<CstObject> {
    object
        .object_value_or_create(key)
        .with_context(|| format!("\"{key}\" is not an object"))
}

/// The runtimes that `install` makes.
fn ours(config: &Value) -> BTreeSet<&str> {
    let runtimes = config["runtimes"].as_object().into_iter().flatten();
    let is_ours = |(name, runtime): &(&String, &Value)| {
        let mut args = runtime["runtimeArgs"].as_array().into_iter().flatten();
        *name == NAME
            || name
                .strip_prefix("agentrt-")
                .is_some_and(|profile| args.any(|arg| arg == profile))
    };
    runtimes
        .filter(is_ours)
        .map(|(name, _)| name.as_str())
        .collect()
}

/// Docker pastes a runtime's arguments into a shell script, unquoted.
pub fn check_words(runtimes: &[(String, Vec<String>)]) -> Result<()> {
    let plain = |c: char| c.is_alphanumeric() || "-_.,:/@+=".contains(c);
    match runtimes
        .iter()
        .flat_map(|(_, flags)| flags)
        .find(|word| !word.chars().all(plain))
    {
        Some(word) => {
            bail!("Docker would let a shell split or expand {word:?}; put it in a profile")
        }
        None => Ok(()),
    }
}

/// A runtime that is given no flags keeps those that it has.
pub fn install(
    text: &str,
    registration: &Registration,
    runtimes: &[(String, Vec<String>)],
) -> Result<String> {
    let (before, root) = parse(text)?;
    let config = root.object_value_or_set();
    for (name, flags) in runtimes {
        let runtime = child(&child(&config, "runtimes")?, name)?;
        set(&runtime, "path", registration.binary.as_str());
        if !flags.is_empty() {
            set(&runtime, "runtimeArgs", flags.clone());
        }
    }
    if registration.default {
        set(&config, DEFAULT, NAME);
    }
    let edited = root.to_string();
    let after = parse(&edited)?.0;
    // Of two members with one name, the editor changes the first and Docker reads the last.
    ensure!(
        after["runtimes"][NAME]["path"] == *registration.binary,
        "it has a key twice"
    );
    Ok(if after == before { text.into() } else { edited })
}

/// A default that was agentrt becomes what the latest of `backups` had instead.
pub fn uninstall(text: &str, backups: &[String]) -> Result<String> {
    let (before, root) = parse(text)?;
    let config = root.object_value_or_set();
    let ours = ours(&before);
    // An empty `runtimes` stays, and a default is named: a reload ignores keys that are absent.
    for name in &ours {
        child(&config, "runtimes")?
            .get(name)
            .context("it has a key twice")?
            .remove();
    }
    let default = |config: &Value| config[DEFAULT].as_str().unwrap_or("runc").to_owned();
    if ours.contains(default(&before).as_str()) {
        let mut earlier = backups
            .iter()
            .filter_map(|text| Some(default(&parse(text).ok()?.0)));
        let earlier = earlier.find(|name| !ours.contains(name.as_str()));
        // A name with dots is a shim's, and needs no entry.
        let earlier =
            earlier.filter(|name| name.contains('.') || before["runtimes"].get(name).is_some());
        set(&config, DEFAULT, earlier.unwrap_or("runc".into()));
    }
    Ok(root.to_string())
}

/// Signals the daemon whose pid file and socket are in `directory`, and says whether it then has agentrt's runtimes
/// as in `text`.
pub fn reload(directory: &Path, text: &str) -> bool {
    let signal = || {
        let pid: i32 = fs::read_to_string(directory.join("docker.pid"))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        // The file outlives a crash, and the number may be another's by now.
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        kill_process(
            Pid::from_raw(pid).filter(|_| name == "dockerd\n")?,
            Signal::HUP,
        )
        .ok()
    };
    let (Ok((wanted, _)), Some(())) = (parse(text), signal()) else {
        return false;
    };
    let deadline = Instant::now() + RELOAD_PATIENCE;
    while let Some(loaded) = loaded_config(directory).filter(|_| Instant::now() < deadline) {
        let same = |name: &&str| {
            ["path", "runtimeArgs"]
                .iter()
                .all(|key| loaded["runtimes"][name][key] == wanted["runtimes"][name][key])
        };
        let same_default = wanted[DEFAULT].is_null() || wanted[DEFAULT] == loaded[DEFAULT];
        if same_default && ours(&loaded).union(&ours(&wanted)).all(same) {
            return true;
        }
        thread::sleep(Duration::from_millis(100));
    }
    false
}

fn loaded_config(directory: &Path) -> Option<Value> {
    const FORMAT: &str =
        r#"{"runtimes":{{json .Runtimes}},"default-runtime":{{json .DefaultRuntime}}}"#;
    let info = Command::new("docker")
        .args([
            "--host",
            &format!("unix://{}/docker.sock", directory.display()),
            "info",
            "--format",
            FORMAT,
        ])
        .output()
        .ok()?;
    serde_json::from_slice(&info.stdout)
        .ok()
        .filter(|_| info.status.success())
}
