//! What can go wrong, in words that name the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a mount could not be staged, or changes could not be read or applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", shown(path), explain(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "cannot put an overlay on {}: {}{detail}. It and the data directory (--data-dir) must be on \
         file systems that overlayfs can stack on, such as ext4, XFS, Btrfs or tmpfs",
        shown(path),
        explain(cause)
    )]
    Overlay {
        path: PathBuf,
        cause: io::Error,
        detail: String,
    },
    #[error(
        "cannot make {} writable without root, because {} is mounted beneath it: use a directory \
         with no mount inside",
        shown(path),
        shown(mount)
    )]
    LockedMount { path: PathBuf, mount: PathBuf },
    #[error("the hide pattern {pattern:?} is not a valid glob: {reason}")]
    Pattern { pattern: String, reason: String },
    #[error(
        "{} has format version {version}, which this agentrt cannot read: upgrade agentrt",
        shown(path)
    )]
    Version { path: PathBuf, version: u32 },
    #[error(
        "{} is damaged; the workload's files are still in the directory `upper` beside it",
        shown(.0)
    )]
    Damaged(PathBuf),
    #[error(
        "the changes in {} were stored by root on the host, and only root there can read them",
        shown(.0)
    )]
    NeedsRoot(PathBuf),
    #[error(
        "the host directory is gone, or a symlink has taken its place: put it back, or take the \
         changes with `agentrt export`; they are kept in {}",
        shown(.0)
    )]
    SourceGone(PathBuf),
    #[error("nothing changed at {}", shown(.0))]
    Unchanged(PathBuf),
    #[error("{} is too large for a patch: export a tar archive instead", shown(.0))]
    TooLarge(PathBuf),
    #[error("cannot write the output: {}", explain(.0))]
    Output(io::Error),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn at<E: Into<io::Error>>(
        action: &'static str,
        path: &Path,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io {
            action,
            path: path.into(),
            cause: cause.into(),
        }
    }

    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether the reader of the output went away, which is no fault.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output(cause) if cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

fn shown(path: &Path) -> String {
    crate::fs::path::quoted(crate::fs::path::bytes(path))
}

/// Engines read the usual words for ENOENT and EACCES as the command's exit status 127 or 126.
fn explain(cause: &io::Error) -> String {
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT) => "it is missing (ENOENT)".into(),
        Some(Errno::ACCESS) => "access is refused (EACCES)".into(),
        Some(Errno::NOSPC | Errno::DQUOT) => {
            "the disk is full. Nothing is lost: free some space and try again".into()
        }
        _ => cause.to_string(),
    }
}
