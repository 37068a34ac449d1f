//! The kernel's own file systems, which a directory has beneath it if it holds a chroot.
//!
//! They show the host, as its `/proc` and `/sys` would. They are not even searched, because reading a file
//! there can act: `/proc/kmsg` gives each line only once, and some files talk to a device.

use std::io;

use nix::sys::statfs::{self, FsType, fstatfs};

use crate::error::Result;
use crate::fs::Tree;

const KERNELS_OWN: [FsType; 9] = [
    statfs::BPF_FS_MAGIC,
    statfs::CGROUP_SUPER_MAGIC,
    statfs::CGROUP2_SUPER_MAGIC,
    statfs::DEBUGFS_MAGIC,
    statfs::PROC_SUPER_MAGIC,
    statfs::SECURITYFS_MAGIC,
    statfs::SELINUX_MAGIC,
    statfs::SYSFS_MAGIC,
    statfs::TRACEFS_MAGIC,
];

pub(super) fn refuse_its_own(tree: &Tree) -> Result<()> {
    let kind = fstatfs(tree).map_err(tree.failed("examine", b""))?;
    if KERNELS_OWN.contains(&kind.filesystem_type()) {
        let cause =
            "it is one of the kernel's own file systems, which show the host; leave the mount out";
        return Err(tree.failed("show", b"")(io::Error::other(cause)));
    }
    Ok(())
}
