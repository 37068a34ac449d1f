//! Why a process could not be put into a container, or reached there.

use agentrt_protocol::control;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Host(#[from] agentrt_linux::Error),
    #[error(transparent)]
    Seal(#[from] agentrt_seal::Error),
    #[error(transparent)]
    Warden(#[from] control::Error),
    #[error("{}", control::Refusal::NotRunning)]
    NotRunning,
    /// The call makes no sense as it stands. The text names the cure.
    #[error("{0}")]
    Usage(&'static str),
    /// A program that the isolation needs is nowhere. The text names the cure.
    #[error("{0}")]
    NotInstalled(String),
    /// From a process on its way into the container, in its own words.
    #[error("{0}")]
    Reported(String),
    #[error("the container's process died before its command ran; its memory limit may be too low")]
    Died,
}
