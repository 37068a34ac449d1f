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
    /// That of a virtual machine, whose monitor runs as an unprivileged process of the host.
    Vm,
}

/// A profile's `[gvisor]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gvisor {
    /// Without it, runsc is looked for in the system's directories of programs.
    pub runsc: Option<PathBuf>,
}

/// A profile's `[vm]`. Without a path, the distribution's own is taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    pub qemu: Option<PathBuf>,
    pub virtiofsd: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    /// Whether QEMU emulates the processor, and so needs no KVM.
    pub emulate: bool,
}

impl Vm {
    /// These settings, with those of `other` where they have none.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            qemu: self.qemu.or(other.qemu),
            virtiofsd: self.virtiofsd.or(other.virtiofsd),
            kernel: self.kernel.or(other.kernel),
            emulate: self.emulate || other.emulate,
        }
    }
}

impl FromStr for Isolation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "native" => Ok(Self::Native),
            "gvisor" => Ok(Self::Gvisor),
            "vm" => Ok(Self::Vm),
            _ => Err(Error::new(format!(
                "{} is not an isolation that this agentrt has: write \"native\", \"gvisor\" or \"vm\"",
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
            Self::Vm => "vm",
        })
    }
}

serde_as_text!(Isolation);
