//! Why a spec cannot be hardened.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The spec asks for a door on purpose.
    #[error("refused {what}: {why}; {cure}")]
    Refused {
        what: String,
        why: String,
        cure: &'static str,
    },
    /// The spec is malformed.
    #[error("the container's configuration is not valid: {0}")]
    Bundle(String),
}

pub(crate) fn refuse<T>(
    what: impl Into<String>,
    why: impl Into<String>,
    cure: &'static str,
) -> Result<T, Error> {
    Err(Error::Refused {
        what: what.into(),
        why: why.into(),
        cure,
    })
}
