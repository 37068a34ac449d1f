//! Tries what a container will need, for `doctor`. Call these in a process that may be thrown away.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;

use agentrt_sys::namespace::{UnshareFlags, unshare, user_namespace};
use oci_spec::runtime::Spec;
use rustix::mount::{MountPropagationFlags, mount_change};

use crate::cgroup::{self, Placement};
use crate::error::{Context, Result};
use crate::host::image::Root;
use crate::stage::rootfs;

/// Mounts an overlay with its layers in `directory`. Returns whether it could be idmapped too.
pub fn overlay(directory: &Path) -> Result<bool> {
    unshare(UnshareFlags::NEWNS).or_cannot("make a mount namespace")?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .or_cannot("make the mounts private")?;
    let lower = directory.join("lower");
    let lower = fs::create_dir(&lower)
        .and_then(|()| Root::open(&lower))
        .at("create", &lower)?;
    let mount = rootfs::overlay(&lower, directory, super::rootless().is_some())
        .or_cannot("mount an overlay")?;
    let mapping = user_namespace("0 1 1", "0 1 1");
    Ok(mapping
        .and_then(|mapping| agentrt_sys::mount::idmap(mount.as_fd(), mapping.as_fd()))
        .is_ok())
}

/// The version of the cgroups that a container would get, or `None` if it would get none.
pub fn cgroups() -> Result<Option<u8>> {
    let placement = Placement::choose(
        &Spec::default(),
        "doctor",
        false,
        super::rootless().is_some(),
    )?;
    if !cgroup::is_unified() {
        return Ok(placement.map(|_| 1));
    }
    let path = Path::new(cgroup::ROOT).join("cgroup.controllers");
    let listed = fs::read_to_string(&path).at("read", &path)?;
    match ["memory", "pids"]
        .into_iter()
        .find(|needed| !listed.split_whitespace().any(|it| it == *needed))
    {
        Some(missing) => Err(crate::Error::Reported(format!(
            "cgroup v2 lacks the {missing} controller"
        ))),
        None => Ok(placement.map(|_| 2)),
    }
}
