//! The runtime handler in containerd's `config.toml`, which Kubernetes reaches by a RuntimeClass.

use anyhow::{Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Item};

use super::imports::Neighbours;
use super::tables::{get, parse, set, set_default, table};
use super::{NAMES, Registration};

const CRI: &str = "io.containerd.grpc.v1.cri";
const SHIM: &str = "io.containerd.runc.v2";
const DEFAULT: &str = "default_runtime_name";

/// The table that holds the runtimes, which each version of the format names differently.
fn section(config: &DocumentMut) -> Result<[&'static str; 3]> {
    let plugin = match version(config) {
        Some(2) => CRI,
        Some(3 | 4) => "io.containerd.cri.v1.runtime",
        _ => bail!("its `version` is none of 1 to 4, which this agentrt knows"),
    };
    Ok(["plugins", plugin, "containerd"])
}

fn version(config: &DocumentMut) -> Option<i64> {
    config.get("version").map_or(Some(1), Item::as_integer)
}

/// containerd 2 ignores the runtimes of a version 1 file. Version 2 differs only in how it names
/// plugins, so a file that names none but `cri`, like that of Docker's package, is simple to raise.
fn raise_to_version_2(config: &mut DocumentMut) -> Result<()> {
    const CURE: &str = "it is a version 1 file with plugins' settings; convert it to version 2";
    let plugins = config.get("plugins").and_then(Item::as_table_like);
    ensure!(plugins.is_none_or(|plugins| plugins.is_empty()), CURE);
    for key in ["disabled_plugins", "required_plugins"] {
        let names = config
            .as_table_mut()
            .get_mut(key)
            .and_then(Item::as_array_mut);
        for name in names.into_iter().flat_map(Array::iter_mut) {
            ensure!(matches!(name.as_str(), Some("cri" | CRI)), CURE);
            *name = CRI.into();
        }
    }
    set(config.as_table_mut(), "version", 2);
    Ok(())
}

fn runtimes(config: &DocumentMut) -> Option<&Item> {
    get(config, &section(config).ok()?)?.get("runtimes")
}

fn default_name(config: &DocumentMut) -> &str {
    named_default(config).unwrap_or("runc")
}

fn named_default(config: &DocumentMut) -> Option<&str> {
    get(config, &section(config).ok()?)?.get(DEFAULT)?.as_str()
}

/// Whether `config` sets CRI up in a format that containerd 1 reads.
pub fn has_settings_of_version_2(config: &DocumentMut) -> bool {
    version(config) < Some(3)
        && [CRI, "cri"]
            .iter()
            .any(|it| get(config, &["plugins", it]).is_some())
}

/// The kubelet's cgroup driver is the one that the default runtime has. Of `files`, a later overrides an earlier.
fn uses_systemd(files: &[&DocumentMut]) -> bool {
    let latest = || files.iter().rev();
    let default = latest().find_map(|it| named_default(it).filter(|name| !NAMES.contains(name)));
    let setting = |config: &&DocumentMut| {
        let runtime = runtimes(config)?.get(default.unwrap_or("runc"))?;
        runtime.get("options")?.get("SystemdCgroup")?.as_bool()
    };
    latest().find_map(setting).unwrap_or(false)
}

pub fn install(
    text: &str,
    registration: &Registration,
    neighbours: &Neighbours,
    notes: &mut Vec<String>,
) -> Result<String> {
    let mut config = parse(text)?;
    let parent = neighbours.parent.as_ref().map(|(_, document)| document);
    if let Some(parents) = parent.and_then(version).filter(|it| *it > 1) {
        let own = config.get("version").and_then(Item::as_integer);
        ensure!(
            own.is_none_or(|own| own == parents),
            "its `version` is not {parents}, as that of the file which imports it; remove it"
        );
        set(config.as_table_mut(), "version", parents);
    } else if version(&config) == Some(1) {
        raise_to_version_2(&mut config)?;
    }
    let section = section(&config)?;
    let mut files = vec![parent.unwrap_or(&config)];
    files.extend(&neighbours.imported);
    files.extend(parent.map(|_| &config));
    let systemd = uses_systemd(&files);
    let lacks_runc = runtimes(&config).or_else(|| runtimes(parent?)).is_none();

    let list = |key| {
        files[0]
            .get(key)
            .and_then(Item::as_array)
            .into_iter()
            .flatten()
    };
    if list("disabled_plugins").any(|name| name.as_str().is_some_and(|name| name.ends_with("cri")))
    {
        notes.push(
            "`disabled_plugins` turns off CRI, which Kubernetes needs, though `ctr` does not"
                .into(),
        );
    }
    if parent.is_none() && !neighbours.imported.is_empty() {
        notes.push(
            "an imported file can replace this section; check with `containerd config dump`".into(),
        );
    }

    let containerd = table(config.as_table_mut(), &section)?;
    if let Some(name) = registration.default_name() {
        set(containerd, DEFAULT, name);
    }
    // In containerd 1.x, a table of runtimes replaces the built-in one.
    if lacks_runc {
        set(
            table(containerd, &["runtimes", "runc"])?,
            "runtime_type",
            SHIM,
        );
    }
    for (name, program) in registration.runtimes() {
        let runtime = table(containerd, &["runtimes", name])?;
        set(runtime, "runtime_type", SHIM);
        set_default(runtime, "pod_annotations", Array::from_iter(["agentrt/*"]));
        set_default(runtime, "privileged_without_host_devices", true);
        let options = table(runtime, &["options"])?;
        set(options, "BinaryName", program);
        set_default(options, "SystemdCgroup", systemd);
    }
    Ok(config.to_string())
}

/// A default that was agentrt becomes what the latest of `backups` had instead.
pub fn uninstall(text: &str, backups: &[String]) -> Result<String> {
    let mut config = parse(text)?;
    let has = |name: &str| runtimes(&config).is_some_and(|runtimes| runtimes.get(name).is_some());
    if !NAMES.into_iter().any(has) {
        return Ok(text.into());
    }
    let section = section(&config)?;
    let was_default = NAMES.contains(&default_name(&config));
    let mut earlier = backups
        .iter()
        .filter_map(|text| Some(default_name(&parse(text).ok()?).to_owned()));
    let earlier = earlier
        .find(|name| !NAMES.contains(&name.as_str()))
        .filter(|name| has(name));

    let containerd = table(config.as_table_mut(), &section)?;
    for name in NAMES {
        table(containerd, &["runtimes"])?.remove(name);
    }
    if was_default {
        set(containerd, DEFAULT, earlier.unwrap_or("runc".into()));
    }
    Ok(config.to_string())
}

/// The program that the configuration names for the handler `name`, if it has that.
pub fn program_of(name: &str, text: &str) -> Option<String> {
    let config = parse(text).ok()?;
    let options = runtimes(&config)?.get(name)?.get("options")?;
    options.get("BinaryName")?.as_str().map(String::from)
}
