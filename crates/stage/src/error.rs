//! Why a container's root could not be built.

use std::path::{Path, PathBuf};

use agentrt_linux::mount::Refusal;
use agentrt_linux::neutral;
use agentrt_workspace::fs::path;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Host(#[from] agentrt_linux::Error),
    #[error(transparent)]
    Workspace(#[from] agentrt_workspace::Error),
    #[error("refused to mount at {}: a symlink leads from there to {}; make it a directory", destination.display(), target.display())]
    Diverted {
        destination: PathBuf,
        target: PathBuf,
    },
    #[error(
        "cannot put an overlay on {}: {}. It and the data directory (--data-dir) must be on \
         file systems that overlayfs can stack on, such as ext4, XFS, Btrfs or tmpfs",
        shown(path),
        explain(refusal)
    )]
    Overlay { path: PathBuf, refusal: Refusal },
    #[error(
        "cannot make {} writable without root, because {} is mounted beneath it: use a directory \
         with no mount inside",
        shown(path),
        shown(mount)
    )]
    LockedMount { path: PathBuf, mount: PathBuf },
}

fn shown(path: &Path) -> String {
    path::quoted(path::bytes(path))
}

fn explain(refusal: &Refusal) -> String {
    let cause = neutral(&refusal.errno.into());
    match refusal.detail.as_str() {
        "" => cause,
        detail => format!("{cause} ({detail})"),
    }
}
