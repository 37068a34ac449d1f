//! Errors, by whose fault they are. Engines match some of these words: see each variant.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] agentrt_policy::Error),
    #[error(transparent)]
    Harden(#[from] agentrt_harden::Error),
    #[error(transparent)]
    Seal(#[from] agentrt_seal::Error),
    #[error(transparent)]
    Session(#[from] agentrt_session::Error),
    #[error(transparent)]
    Workspace(#[from] agentrt_workspace::Error),
    #[error("{} is not valid: {problem}; compare it with what `agentrt spec` writes", path.display())]
    Bundle { path: PathBuf, problem: String },
    #[error("{} is damaged: {problem}; `agentrt delete --force` removes the container", path.display())]
    State { path: PathBuf, problem: String },
    /// To an engine, "does not exist" makes a failed `delete` harmless.
    #[error("container {0} does not exist")]
    Missing(String),
    /// To an engine, these words make a failed `kill` harmless.
    #[error("container not running")]
    NotRunning,
    /// The call makes no sense as it stands. The text names the cure.
    #[error("{0}")]
    Usage(String),
    /// The host did not do its part.
    #[error("cannot {action}: {cause}")]
    Host { action: String, cause: String },
    /// From the warden or a process on its way into the container, in its own words.
    #[error("{0}")]
    Reported(String),
}

pub(crate) trait Context<T>: Sized {
    fn or_cannot(self, action: impl Display) -> Result<T>;

    fn at(self, action: &str, path: impl AsRef<Path>) -> Result<T> {
        self.or_cannot(format_args!("{action} {}", path.as_ref().display()))
    }
}

impl<T, E: std::error::Error> Context<T> for std::result::Result<T, E> {
    fn or_cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| Error::Host {
            action: action.to_string(),
            cause: chain(&error),
        })
    }
}

/// libcontainer's errors keep the errno in their sources.
fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let source = source.to_string();
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}

/// For removing what may be gone already.
pub(crate) fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// The cause, in words that no engine takes for a command that is missing or may not be run.
pub(crate) fn neutral(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "nothing is there".into(),
        io::ErrorKind::PermissionDenied => "agentrt may not read it".into(),
        io::ErrorKind::IsADirectory => "it is not a file".into(),
        _ => error.to_string(),
    }
}
