//! Facts about the host and the caller.

pub(crate) mod caller;
pub(crate) mod docker;
pub(crate) mod namespaces;
pub(crate) mod probe;
pub mod trial;

use std::fs;
use std::os::unix::fs::MetadataExt;

use agentrt_harden::{IdMap, Mapping};
use rustix::process::geteuid;

/// Whether the caller is the root of this machine, or of the system container that it runs in.
/// An ordinary user is not, even as uid 0 of a user namespace.
pub fn is_system_root() -> bool {
    geteuid().is_root() && fs::metadata("/").is_ok_and(|root| root.uid() == 0)
}

/// The caller's uid outside its user namespace.
pub fn outer_uid() -> u32 {
    let uid = geteuid().as_raw();
    own_mapping("uid_map").outside(uid).unwrap_or(uid)
}

/// Inside a user namespace: the ids that exist in it, each mapped to itself.
pub(crate) fn rootless() -> Option<IdMap> {
    let uids = own_mapping("uid_map");
    let identity = |mapping: Mapping| {
        Mapping(
            mapping
                .0
                .into_iter()
                .map(|(id, _, count)| (id, id, count))
                .collect(),
        )
    };
    (uids.0 != [(0, 0, u32::MAX)]).then(|| IdMap {
        uids: identity(uids),
        gids: identity(own_mapping("gid_map")),
    })
}

fn own_mapping(file: &str) -> Mapping {
    // A kernel without user namespaces has no such file.
    let text =
        fs::read_to_string(format!("/proc/self/{file}")).unwrap_or(format!("0 0 {}", u32::MAX));
    Mapping::parse(&text)
}
