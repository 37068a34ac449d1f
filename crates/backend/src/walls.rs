//! The walls that a backend can give. `verify` has a probe for each.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wall {
    NonRoot,
    NoCapabilities,
    NoNewPrivileges,
    Seccomp,
    Landlock,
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
    pub const ALL: [Self; 18] = [
        Self::NonRoot,
        Self::NoCapabilities,
        Self::NoNewPrivileges,
        Self::Seccomp,
        Self::Landlock,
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
