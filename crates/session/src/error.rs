use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::FORMAT_VERSION;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {}", path.display(), explain(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "no session matches {query:?} in {}; `agentrt sessions` lists them, and those of a system \
         engine belong to root",
        store.display()
    )]
    Unknown { query: String, store: PathBuf },
    #[error("{query:?} could be {first} or {second}; give more of the id")]
    Ambiguous {
        query: String,
        first: String,
        second: String,
    },
    #[error("{0:?} cannot be a session's id; use letters, digits, `_`, `+`, `-` and `.`")]
    BadId(String),
    #[error(
        "{0:?} cannot be a home's name; use letters, digits, `_`, `+`, `-` and `.`, and no path"
    )]
    BadHome(String),
    #[error("there is no home {0:?}; `agentrt sessions` lists them")]
    NoHome(String),
    #[error(
        "the home {0} is in use by a sandbox; wait for that to end. A second one needs another --home, or an \
         agent --fresh"
    )]
    HomeInUse(String),
    #[error("session {0} is running, or another agentrt command is using it; stop that first")]
    Running(String),
    #[error("session {0} is being applied, discarded or pruned; try again when that is done")]
    Busy(String),
    #[error(
        "{} has format {version}, and this agentrt reads only {FORMAT_VERSION}; upgrade agentrt",
        path.display()
    )]
    Newer { path: PathBuf, version: u32 },
}

impl Error {
    pub(crate) fn is_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_full(cause))
    }
}

fn is_full(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// In words of our own where an engine would read the system's as "the command cannot be run".
pub(crate) fn explain(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "it is gone".into(),
        io::ErrorKind::PermissionDenied => {
            "it is another user's; run as its owner, or give --data-dir".into()
        }
        _ if is_full(cause) => {
            "the data directory is full; make room, as with `agentrt prune --all`, which spares \
             held changes"
                .into()
        }
        _ => cause.to_string(),
    }
}

pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.into(),
            cause,
        })
    }
}

/// `None` in place of the error that a file is not there.
pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Fails if `json` says that it has a later format than ours.
pub(crate) fn refuse_newer(json: &[u8], path: &Path) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    match serde_json::from_slice(json) {
        Ok(Versioned { v: version }) if version > FORMAT_VERSION => Err(Error::Newer {
            path: path.into(),
            version,
        }),
        _ => Ok(()),
    }
}
