//! Which kernel a workload talks to.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, quoted};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// The host's.
    #[default]
    Native,
    /// gVisor's, which runs as an unprivileged process of the host.
    Gvisor,
}

/// A profile's `[gvisor]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gvisor {
    /// Without it, runsc is looked for in the system's directories of programs.
    pub runsc: Option<PathBuf>,
}

impl FromStr for Isolation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "native" => Ok(Self::Native),
            "gvisor" => Ok(Self::Gvisor),
            _ => Err(Error::new(format!(
                "{} is not an isolation that this agentrt has: write \"native\" or \"gvisor\"",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Gvisor => "gvisor",
        })
    }
}

serde_as_text!(Isolation);
