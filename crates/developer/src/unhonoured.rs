//! The keys of a profile that are about images and engines, and that a sandbox must not pass over in silence.

use std::path::{Path, PathBuf};

use agentrt_harden::SYSTEM_DIRECTORIES;
use agentrt_policy::{Profile, Through};
use agentrt_runtime::sandbox::Layout;
use anyhow::{Result, bail};

pub(crate) fn refuse(layout: &Layout) -> Result<()> {
    let name = &layout.profile.name;
    match first(layout, &Profile::builtin("default")?) {
        Some((key, why)) => bail!(
            "a sandbox cannot honour {key} of the profile `{name}`: {why}; use a profile without it"
        ),
        None => Ok(()),
    }
}

/// A key with its value, and why. What `default` has is for places that may or may not be there.
fn first(layout: &Layout, default: &Profile) -> Option<(String, String)> {
    let filesystem = &layout.profile.filesystem;
    if filesystem.service_account_token {
        return Some((
            "filesystem.service_account_token".into(),
            "it is no pod".into(),
        ));
    }
    for entry in &filesystem.write_through {
        let why = match entry {
            Through::Volume(_) => "it has no engine, and so no volumes",
            Through::Path(path) if !path.exists() => "the host has nothing at that path",
            Through::Path(_) => continue,
        };
        return Some((
            format!("filesystem.write_through = \"{entry}\""),
            why.into(),
        ));
    }
    let destination = layout.workspace.as_ref().map(|it| &it.destination);
    for entry in filesystem
        .workspace
        .iter()
        .filter(|it| !default.filesystem.workspace.contains(it))
    {
        let place = expand(entry.trim_end_matches('*'), layout);
        let is_it = |it: &PathBuf| {
            Some(it) == place.as_ref()
                || entry.ends_with('*') && place.iter().any(|place| it.starts_with(place))
        };
        if !destination.is_some_and(is_it) {
            let why = "its one workspace is the project that it starts in";
            return Some((format!("filesystem.workspace = \"{entry}\""), why.into()));
        }
    }
    let system = SYSTEM_DIRECTORIES.iter().map(Path::new);
    let read_only = layout
        .toolchains
        .iter()
        .chain(&layout.read_only)
        .map(AsRef::as_ref);
    let read_only: Vec<&Path> = system.chain(read_only).collect();
    for entry in filesystem
        .writable
        .iter()
        .filter(|it| !default.filesystem.writable.contains(it))
    {
        let Some(place) = expand(entry.trim_end_matches('?'), layout) else {
            continue;
        };
        let mut writable = destination.into_iter().chain(&layout.written_through);
        let covering = read_only
            .iter()
            .find(|it| place.starts_with(it) || place == Path::new("/"));
        if let Some(covering) = covering.filter(|_| !writable.any(|it| place.starts_with(it))) {
            let why = format!(
                "{} is the host's own there, and read-only",
                covering.display()
            );
            return Some((format!("filesystem.writable = \"{entry}\""), why));
        }
    }
    None
}

/// `None` if it starts with a variable that is not set.
fn expand(entry: &str, layout: &Layout) -> Option<PathBuf> {
    let (base, rest) = entry.split_once('/').unwrap_or((entry, ""));
    Some(match base.strip_prefix('$') {
        Some("HOME") => layout.home.join(rest),
        Some("CWD") => layout.cwd.join(rest),
        Some(name) => Path::new(layout.variables.get(std::ffi::OsStr::new(name))?).join(rest),
        None => entry.into(),
    })
}
