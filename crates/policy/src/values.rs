//! Checks for the smaller values of a profile: paths, globs, names and ranges.

use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use crate::error::{Error, quoted};
use crate::units::parse_size;

fn refuse<T>(text: &str, what: &str, cure: &str) -> Result<T, Error> {
    Err(Error::new(format!(
        "{} is not {what}: {cure}",
        quoted(text)
    )))
}

/// `rest` with single slashes and none at the end, if it stays where it starts.
fn tidy(rest: &str) -> Option<String> {
    let parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
    parts
        .map(|part| (part != ".." && !part.contains(['\0', '$', '*'])).then(|| format!("/{part}")))
        .collect()
}

pub(crate) fn writable_path(text: &str) -> Result<String, Error> {
    let (base, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
    let is_a_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match (base.strip_prefix('$'), tidy(rest)) {
        (Some(name), Some(path)) if is_a_name(name) => Ok(format!("{base}{path}")),
        _ => container_path(text).or_else(|_| {
            let cure =
                "start it with `/`, `$CWD` or a variable such as `$HOME`, and use no `..` or `*`";
            refuse(text, "a path in the container", cure)
        }),
    }
}

pub(crate) fn workspace_path(text: &str) -> Result<String, Error> {
    match text.strip_suffix("/*") {
        Some(parent) if !parent.is_empty() => Ok(container_path(parent)? + "/*"),
        _ => container_path(text),
    }
}

pub(crate) fn volume_name(text: &str) -> Result<String, Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => refuse(
            text,
            "a volume's name",
            "write it as `docker volume ls` does",
        ),
    }
}

fn container_path(text: &str) -> Result<String, Error> {
    let (base, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
    match (base, tidy(rest)) {
        ("", Some(_)) if text == "/" => Ok(text.into()),
        ("", Some(path)) if !path.is_empty() => Ok(path),
        ("$HOME" | "$CWD", Some(path)) => Ok(format!("{base}{path}")),
        _ => refuse(
            text,
            "a path in the container",
            "start it with `/`, `$HOME` or `$CWD`, and use no `..`, `*` or other variable",
        ),
    }
}

pub(crate) fn host_path(text: &str) -> Result<PathBuf, Error> {
    match tidy(text) {
        Some(path) if text.starts_with('/') && !path.is_empty() => Ok(path.into()),
        _ => refuse(
            text,
            "a usable host path",
            "write it in full, below `/`, with no `~`, `..`, `*` or variable",
        ),
    }
}

/// A path beneath the user's home, with or without `~/`.
pub(crate) fn home_path(text: &str) -> Result<PathBuf, Error> {
    match tidy(text.strip_prefix("~/").unwrap_or(text)) {
        Some(path) if !text.starts_with('/') && text != "~" && !path.is_empty() => {
            Ok(path[1..].into())
        }
        _ => refuse(
            text,
            "a path in the home",
            "write it like \".config/tool/settings.json\", with no `..`, `*` or variable",
        ),
    }
}

pub(crate) fn hide_pattern(text: &str) -> Result<String, Error> {
    let (sign, pattern) = text.split_at(usize::from(text.starts_with('!')));
    let pattern = pattern
        .trim()
        .trim_start_matches("./")
        .trim_end_matches('/');
    let odd = |part| matches!(part, "" | "." | ".." | "~" | "$HOME" | "$CWD");
    if pattern.split('/').any(odd) || pattern.starts_with('!') {
        let cure = "write the last parts of a path, such as \".env.*\" or \".config/gh\"";
        return refuse(text, "a pattern to hide", cure);
    }
    match globset::Glob::new(pattern) {
        Ok(_) => Ok(format!("{sign}{pattern}")),
        Err(error) => refuse(text, "a pattern to hide", &error.kind().to_string()),
    }
}

pub(crate) fn variable(text: &str) -> Result<String, Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if text.is_empty() || !text.chars().all(plain) {
        // Not repeated: it may be NAME=VALUE.
        return Err(Error::new(
            "write only a variable's name, such as \"GITHUB_TOKEN\"",
        ));
    }
    Ok(text.into())
}

/// `None` for `Authorization`.
pub(crate) fn header(text: &str) -> Result<Option<String>, Error> {
    const FRAMING: [&str; 5] = [
        "host",
        "connection",
        "content-length",
        "transfer-encoding",
        "upgrade",
    ];
    let name = text.to_ascii_lowercase();
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if name.is_empty() || !name.chars().all(plain) || FRAMING.contains(&name.as_str()) {
        return Err(Error::new(
            "write only a credential header's name, such as \"x-api-key\"",
        ));
    }
    Ok((name != "authorization").then_some(name))
}

pub(crate) fn range(text: &str) -> Result<IpNet, Error> {
    let single = |address: IpAddr| address.to_canonical().into();
    match text.parse::<IpNet>().or_else(|_| text.parse().map(single)) {
        Ok(range) => Ok(range.trunc()),
        Err(_) => refuse(
            text,
            "an address range",
            "write it like \"10.0.0.0/8\" or \"fd00::/8\"",
        ),
    }
}

pub(crate) fn log_size(text: &str) -> Result<u64, Error> {
    match parse_size(text)? {
        bytes if bytes >= 64 << 10 => Ok(bytes),
        _ => refuse(text, "enough for a log", "give it at least \"64KiB\""),
    }
}
