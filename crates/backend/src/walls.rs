//! The walls that a backend can give. `verify` has a probe for each.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wall {
    NonRoot,
    NoCapabilities,
    NoNewPrivileges,
    Seccomp,
    Landlock,
    /// The workload's system calls go to another kernel than the host's.
    OwnKernel,
    ReadOnlyImage,
    ReadOnlyMounts,
    HeldWorkspace,
    DeadSockets,
    NoDevices,
    OwnProcesses,
    NoTcpOut,
    NoUdpOut,
    NothingIn,
    NoCredentials,
    HiddenFiles,
    CleanCheckout,
    Deadline,
}

impl Wall {
    pub const ALL: [Self; 19] = [
        Self::NonRoot,
        Self::NoCapabilities,
        Self::NoNewPrivileges,
        Self::Seccomp,
        Self::Landlock,
        Self::OwnKernel,
        Self::ReadOnlyImage,
        Self::ReadOnlyMounts,
        Self::HeldWorkspace,
        Self::DeadSockets,
        Self::NoDevices,
        Self::OwnProcesses,
        Self::NoTcpOut,
        Self::NoUdpOut,
        Self::NothingIn,
        Self::NoCredentials,
        Self::HiddenFiles,
        Self::CleanCheckout,
        Self::Deadline,
    ];
}

impl fmt::Display for Wall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
