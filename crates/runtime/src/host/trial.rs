//! Tries what a container will need, for `doctor`. Call these in a process that may be thrown away.

use std::fs;
use std::path::Path;

use agentrt_linux::{Context, cgroup};
use oci_spec::runtime::Spec;

use crate::cgroup::{NEEDED_CONTROLLERS, Placement};
use crate::error::Result;

/// Mounts an overlay with its layers in `directory`. Returns whether it could be idmapped too.
pub fn overlay(directory: &Path) -> Result<bool> {
    Ok(agentrt_stage::try_overlay(
        directory,
        super::rootless().is_some(),
    )?)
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
    match NEEDED_CONTROLLERS
        .into_iter()
        .find(|needed| !listed.split_whitespace().any(|it| it == *needed))
    {
        Some(missing) => Err(crate::Error::Reported(format!(
            "cgroup v2 lacks the {missing} controller"
        ))),
        None => Ok(placement.map(|_| 2)),
    }
}
