//! What `stat` says of a file: enough to tell later whether it has changed.

use rustix::fs::{FileType, Stat, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

/// The type of a directory entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    Fifo,
    /// A socket, a device or a mount point: nothing that can be copied.
    Other,
}

impl From<FileType> for Kind {
    fn from(kind: FileType) -> Self {
        match kind {
            FileType::RegularFile => Self::File,
            FileType::Directory => Self::Directory,
            FileType::Symlink => Self::Symlink,
            FileType::Fifo => Self::Fifo,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: Kind,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// Nanoseconds since 1970, as is `changed`.
    pub modified: i64,
    pub changed: i64,
    /// Whether the file has several names.
    pub linked: bool,
}

impl Stamp {
    /// The stamp of an entry of which only the kind is known.
    pub fn bare(kind: Kind) -> Self {
        Self {
            kind,
            mode: 0,
            size: 0,
            inode: 0,
            modified: 0,
            changed: 0,
            linked: false,
        }
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Whether `later` shows the same file, untouched. What a directory holds is judged apart.
    pub fn still(&self, later: &Self) -> bool {
        if self.is_dir() {
            return later.is_dir();
        }
        // Adding or removing another name of a file moves its ctime, and `apply` itself does that.
        self.looks_like(later)
            && self.inode == later.inode
            && (self.linked || later.linked || self.changed == later.changed)
    }

    /// Whether a path has what it had, where either may be nothing.
    pub fn is_unchanged(before: Option<Self>, now: Option<Self>) -> bool {
        match (before, now) {
            (Some(before), Some(now)) => before.still(&now),
            (before, now) => before.is_none() && now.is_none(),
        }
    }

    /// Whether `other` could be an untouched copy.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.kind, self.mode, self.size, self.modified)
            == (other.kind, other.mode, other.size, other.modified)
    }
}

impl From<&Stat> for Stamp {
    fn from(stat: &Stat) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let kind = Kind::from(FileType::from_raw_mode(stat.st_mode));
        Self {
            kind,
            mode: stat.st_mode & 0o7777,
            size: stat.st_size as u64,
            inode: stat.st_ino,
            modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec as i64),
            changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec as i64),
            linked: kind != Kind::Directory && stat.st_nlink > 1,
        }
    }
}

/// Both of a file's times, from nanoseconds since 1970.
pub fn timestamps(nanoseconds: i64) -> Timestamps {
    let time = Timespec {
        tv_sec: nanoseconds.div_euclid(1_000_000_000),
        tv_nsec: nanoseconds.rem_euclid(1_000_000_000),
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}
