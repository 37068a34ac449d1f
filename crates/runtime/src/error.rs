//! Errors, by whose fault they are. Engines match some of these words: see each variant.

use std::fmt::Display;
use std::path::PathBuf;

use agentrt_protocol::control;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Policy(#[from] agentrt_policy::Error),
    #[error(transparent)]
    Harden(#[from] agentrt_harden::Error),
    #[error(transparent)]
    Stage(#[from] agentrt_stage::Error),
    #[error(transparent)]
    Session(#[from] agentrt_session::Error),
    #[error(transparent)]
    Backend(#[from] agentrt_backend::Error),
    #[error(transparent)]
    Warden(#[from] control::Error),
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
    #[error(transparent)]
    Host(#[from] agentrt_linux::Error),
    /// From the warden, in its own words.
    #[error("{0}")]
    Reported(String),
}

impl Error {
    /// Reads "cannot ACTION: CAUSE".
    pub(crate) fn cannot(action: impl Display, cause: impl Display) -> Self {
        agentrt_linux::Error::new(action, cause).into()
    }
}
