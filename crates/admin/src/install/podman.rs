//! A file of agentrt's own in Podman's `containers.conf.d`.

use anyhow::Result;
use toml_edit::{Array, Item};

use super::tables::{get, parse, set, table};
use super::{NAMES, Registration};

pub fn install(text: &str, registration: &Registration) -> Result<String> {
    let mut config = parse(text)?;
    let engine = table(config.as_table_mut(), &["engine"])?;
    if let Some(name) = registration.default_name() {
        set(engine, "runtime", name);
    }
    let runtimes = table(engine, &["runtimes"])?;
    for (name, program) in registration.runtimes() {
        set(runtimes, name, Array::from_iter([program]));
    }
    Ok(config.to_string())
}

pub fn uninstall(text: &str) -> Result<String> {
    let mut config = parse(text)?;
    let default = get(&config, &["engine", "runtime"]).and_then(Item::as_str);
    let is_default = default.is_some_and(|name| NAMES.contains(&name));
    let engine = table(config.as_table_mut(), &["engine"])?;
    if is_default {
        engine.remove("runtime");
    }
    let runtimes = table(engine, &["runtimes"])?;
    let removed = NAMES.map(|name| runtimes.remove(name));
    if removed.iter().all(Option::is_none) && !is_default {
        return Ok(text.into());
    }
    if runtimes.is_empty() {
        engine.remove("runtimes");
    }
    if engine.is_empty() {
        config.remove("engine");
    }
    Ok(config.to_string())
}

/// The program that the configuration names for the runtime `name`, if it has that.
pub fn program_of(name: &str, text: &str) -> Option<String> {
    let config = parse(text).ok()?;
    let programs = get(&config, &["engine", "runtimes", name])?;
    programs.get(0)?.as_str().map(String::from)
}
