//! A file of agentrt's own in Podman's `containers.conf.d`.

use anyhow::Result;
use toml_edit::{Array, Item};

use super::tables::{get, parse, set, table};
use super::{NAME, Registration};

pub fn install(text: &str, registration: &Registration) -> Result<String> {
    let mut config = parse(text)?;
    let engine = table(config.as_table_mut(), &["engine"])?;
    if registration.default {
        set(engine, "runtime", NAME);
    }
    set(
        table(engine, &["runtimes"])?,
        NAME,
        Array::from_iter([&registration.binary]),
    );
    Ok(config.to_string())
}

pub fn uninstall(text: &str) -> Result<String> {
    let mut config = parse(text)?;
    let is_default = get(&config, &["engine", "runtime"]).and_then(Item::as_str) == Some(NAME);
    let engine = table(config.as_table_mut(), &["engine"])?;
    if is_default {
        engine.remove("runtime");
    }
    let runtimes = table(engine, &["runtimes"])?;
    if runtimes.remove(NAME).is_none() && !is_default {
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
