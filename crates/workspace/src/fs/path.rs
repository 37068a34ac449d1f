//! Paths within a tree, as bytes: components joined by `/`, and empty for the root.
//!
//! In byte order a directory sorts before what it holds, and all that it holds is one range.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// The longest path of a directory that is entered. Any name in it then fits PATH_MAX.
pub const DEEPEST: usize = 4095 - 256;

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub fn native(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// `path` without `.` and doubled slashes, unless it is absolute or climbs with `..`.
pub fn normal(path: &Path) -> Option<Vec<u8>> {
    path.components()
        .try_fold(Vec::new(), |so_far, component| match component {
            Component::Normal(name) => Some(join(&so_far, name.as_bytes())),
            Component::CurDir => Some(so_far),
            _ => None,
        })
}

pub fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() || name.is_empty() {
        [dir, name].concat()
    } else {
        [dir, b"/", name].concat()
    }
}

/// The parent, and the last component.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

pub fn parent(path: &[u8]) -> &[u8] {
    split(path).0
}

pub fn name(path: &[u8]) -> &[u8] {
    split(path).1
}

pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|component| !component.is_empty())
}

/// `path` and each directory above it, innermost first, without the root.
pub fn lineage(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::successors(Some(path), |path| Some(parent(path))).take_while(|path| !path.is_empty())
}

/// What is left of `path` below `dir`, if it is `dir` or lies beneath it.
pub fn below<'a>(path: &'a [u8], dir: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(dir)? {
        rest if dir.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

/// The entries strictly beneath `dir`, which is not the root.
pub fn beneath<'a, T>(
    map: &'a BTreeMap<Vec<u8>, T>,
    dir: &[u8],
) -> impl Iterator<Item = (&'a Vec<u8>, &'a T)> + use<'a, T> {
    let [start, end] = bounds_beneath(dir);
    map.range(start..end)
}

/// The start and the end of the range that holds every path beneath `dir`.
pub fn bounds_beneath(dir: &[u8]) -> [Vec<u8>; 2] {
    // `0` is the byte after `/`.
    [[dir, b"/"].concat(), [dir, b"0"].concat()]
}

/// `path` as git writes it: in C's quotes if it holds anything but plain ASCII.
pub fn quoted(path: &[u8]) -> String {
    let mut text = String::with_capacity(path.len());
    for &byte in path {
        match byte {
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            b'\t' => text.push_str("\\t"),
            b'\n' => text.push_str("\\n"),
            b' '..=b'~' => text.push(byte.into()),
            _ => drop(write!(text, "\\{byte:03o}")),
        }
    }
    if text.len() == path.len() {
        text
    } else {
        format!("\"{text}\"")
    }
}

/// Where the link `target` leads from `dir`, unless that may be outside the tree. A `..` after a name
/// counts as outside, since that name may itself be a link.
pub fn resolve(dir: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    if target.starts_with(b"/") {
        return None;
    }
    let mut at = dir.to_vec();
    let mut has_descended = false;
    for name in components(target).filter(|name| *name != b".") {
        if name != b".." {
            (at, has_descended) = (join(&at, name), true);
        } else if has_descended || at.is_empty() {
            return None;
        } else {
            at.truncate(parent(&at).len());
        }
    }
    Some(at)
}

/// The absolute `file` as a path of the tree at `root`, if it lies there. Each `..` takes back the
/// name before it.
pub fn within(root: &Path, file: &Path) -> Option<Vec<u8>> {
    let mut plain = PathBuf::new();
    for component in file.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    normal(plain.strip_prefix(root).ok()?)
}
