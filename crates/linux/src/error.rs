//! A failure of the host, with the step that it interrupted.

use std::fmt::Display;
use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: String,
}

impl Error {
    /// `action` follows the word "cannot". `cause` should end with the cure, if one is known.
    pub fn new(action: impl Display, cause: impl Display) -> Self {
        Self {
            action: action.to_string(),
            cause: cause.to_string(),
        }
    }
}

/// Says what was being done when an error came.
pub trait Context<T>: Sized {
    fn or_cannot(self, action: impl Display) -> Result<T, Error>;

    /// For an action on a file, such as `"open"`.
    fn at(self, action: &str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.or_cannot(format_args!("{action} {}", path.as_ref().display()))
    }
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn or_cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::new(action, with_sources(&error)))
    }
}

/// Many libraries keep the errno in an error's sources alone.
fn with_sources(error: &dyn std::error::Error) -> String {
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
pub fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// The cause in words of our own. Engines take the system's words for a missing or forbidden file
/// to mean the workload's command, and give the exit status 127 or 126.
pub fn neutral(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "nothing is there".into(),
        io::ErrorKind::PermissionDenied => "agentrt may not read it".into(),
        io::ErrorKind::IsADirectory => "it is not a file".into(),
        _ => error.to_string(),
    }
}
