//! A file of agentrt's own in Podman's `containers.conf.d`.

use anyhow::Result;
use toml_edit::{Array, Item, Table, TableLike};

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

/// A default that was agentrt becomes what the latest of `backups` had instead.
pub fn uninstall(text: &str, backups: &[String]) -> Result<String> {
    let default_in = |text: &str| {
        let config = parse(text).ok()?;
        get(&config, &["engine", "runtime"])
            .and_then(Item::as_str)
            .map(String::from)
    };
    let is_ours = |name: &Option<String>| name.as_deref().is_some_and(|name| NAMES.contains(&name));
    let is_default = is_ours(&default_in(text));
    let mut config = parse(text)?;
    let engine = table(config.as_table_mut(), &["engine"])?;
    if is_default {
        let earlier = backups
            .iter()
            .map(|text| default_in(text))
            .find(|it| !is_ours(it));
        match earlier.flatten() {
            Some(name) => set(engine, "runtime", name),
            None => drop(engine.remove("runtime")),
        }
    }
    let runtimes = table(engine, &["runtimes"])?;
    let removed = NAMES.map(|name| runtimes.remove(name));
    if removed.iter().all(Option::is_none) && !is_default {
        return Ok(text.into());
    }
    remove_if_bare(engine, "runtimes");
    remove_if_bare(config.as_table_mut(), "engine");
    Ok(config.to_string())
}

/// The comments above a table would go with it, so one that has any stays.
fn remove_if_bare(parent: &mut dyn TableLike, key: &str) {
    let is_bare = |table: &Table| {
        let around = [table.decor().prefix(), table.decor().suffix()]
            .into_iter()
            .flatten();
        table.is_empty()
            && around
                .filter_map(|it| it.as_str())
                .all(|it| !it.contains('#'))
    };
    if parent
        .get(key)
        .and_then(Item::as_table)
        .is_some_and(is_bare)
    {
        parent.remove(key);
    }
}

/// The program that the configuration names for the runtime `name`, if it has that.
pub fn program_of(name: &str, text: &str) -> Option<String> {
    let config = parse(text).ok()?;
    let programs = get(&config, &["engine", "runtimes", name])?;
    programs.get(0)?.as_str().map(String::from)
}
