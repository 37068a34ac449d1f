//! Where the workload finds what agentrt puts inside the container.

use std::net::{Ipv4Addr, SocketAddrV4};

/// The explicit proxy, on the inner namespace's loopback.
pub const PROXY: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 53), 65_053);
/// The `nameserver` of the workload's `resolv.conf`.
pub const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

/// Read-only. It is under `/dev`, a tmpfs, so that no mount point is left in the image's layer.
pub const DIRECTORY: &str = "/dev/agentrt";
/// In [`DIRECTORY`]: the effective policy, in words.
pub const POLICY: &str = "policy";
/// In [`DIRECTORY`]: the session's authority alone, as PEM.
pub const AUTHORITY: &str = "ca.pem";
/// In [`DIRECTORY`]: the image's roots and the authority, as PEM.
pub const TRUST_BUNDLE: &str = "ca-bundle.pem";
/// In [`DIRECTORY`]: the same roots as a Java key store.
pub const TRUST_STORE: &str = "ca-bundle.jks";
/// In [`DIRECTORY`]: the authority and the roots that variables named, for clients that add a file
/// to roots of their own.
pub const TRUST_EXTRAS: &str = "ca-extra.pem";
