//! Reads `/proc/PID/mountinfo`. The procfs crate cannot: it fails on a path that is not UTF-8, and
//! any user can mount one.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// One line. Nothing is decoded until it is asked for.
pub struct Mount<'a>(Vec<&'a [u8]>);

pub fn parse(table: &[u8]) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    let fields = |line: &'_ [u8]| line.split(|byte| *byte == b' ').count() >= 10;
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(move |line| fields(line));
    lines.map(|line| Mount(line.split(|byte| *byte == b' ').collect()))
}

impl Mount<'_> {
    pub fn id(&self) -> Option<u64> {
        str::from_utf8(self.0[0]).ok()?.parse().ok()
    }

    /// `major:minor`, the same for every mount of one file system.
    pub fn device(&self) -> &[u8] {
        self.0[2]
    }

    /// The directory of the file system that the mount shows.
    pub fn root(&self) -> PathBuf {
        unescape(self.0[3])
    }

    pub fn point(&self) -> PathBuf {
        unescape(self.0[4])
    }

    /// Whether the mount has a flag such as `noexec`.
    pub fn has(&self, flag: &str) -> bool {
        self.0[5]
            .split(|byte| *byte == b',')
            .any(|it| it == flag.as_bytes())
    }

    /// The path in the file system's option that starts with `key`, such as `upperdir=`.
    pub fn path_option(&self, key: &str) -> Option<PathBuf> {
        let mut options = self.0.last()?.split(|byte| *byte == b',');
        options
            .find_map(|option| option.strip_prefix(key.as_bytes()))
            .map(unescape)
    }
}

/// The upper directory of the overlay that is mounted at `rootfs`.
pub fn upper_layer(rootfs: &Path) -> Option<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let mount = parse(&table).rfind(|mount| mount.point() == rootfs)?;
    mount
        .path_option("upperdir=")
        .filter(|upper| upper.is_absolute() && upper.is_dir())
}

/// The paths at which other mounts show the directory that is mounted at `point`.
pub fn other_paths_to(point: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let Some(bind) = parse(&table).rfind(|mount| mount.point() == point) else {
        return Vec::new();
    };
    let directory = bind.root();
    parse(&table)
        .filter(|mount| mount.device() == bind.device() && mount.point() != point)
        .filter_map(|mount| {
            let mut path = mount.point();
            path.extend(directory.strip_prefix(mount.root()).ok()?);
            Some(path)
        })
        .collect()
}

/// White space and backslashes are written as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        plain.push(
            digits
                .iter()
                .fold(0, |byte: u8, digit| byte << 3 | digit & 7),
        );
        plain.extend(rest);
    }
    OsString::from_vec(plain).into()
}
