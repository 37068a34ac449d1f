//! Where the container's cgroup goes, and its limits. libcgroups writes those, reads the figures and
//! talks to systemd. Joining and removing are `agentrt_linux`'s, as libcgroups does them slowly, and
//! trips over a child cgroup.

mod beneath;
mod swap;
mod systemd;
mod v1_limits;

use std::cell::OnceCell;
use std::path::{Component, Path, PathBuf};

use agentrt_linux::cgroup::{Cgroup, ROOT, is_unified};
use agentrt_linux::{Context, Error as HostError, proc};
use libcgroups::common::{
    AnyCgroupManager, CgroupConfig, CgroupManager, ControllerOpt, create_cgroup_manager,
};
use oci_spec::runtime::{LinuxResources, Spec};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::error::Error;
pub(crate) use beneath::open_beneath;

/// Without these, a workload could take all of the host's memory or pids.
pub(crate) const NEEDED_CONTROLLERS: [&str; 2] = ["memory", "pids"];

type Result<T, E = HostError> = std::result::Result<T, E>;

/// Where a container's cgroup is, or will be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    id: String,
    /// From the root of the hierarchy, or as `slice:prefix:name` for systemd.
    pub path: PathBuf,
    /// `None` where systemd picks the directory.
    pub directories: Option<Cgroup>,
}

impl Placement {
    /// `None` for a rootless runtime that was delegated no cgroup.
    pub fn choose(
        spec: &Spec,
        id: &str,
        systemd: bool,
        rootless: bool,
    ) -> Result<Option<Self>, Error> {
        let asked = spec
            .linux()
            .as_ref()
            .and_then(|linux| linux.cgroups_path().clone());
        let asked = asked.filter(|path| !path.as_os_str().is_empty());
        let unified = is_unified();
        if unified && systemd && asked.as_ref().is_none_or(|path| path.is_relative()) {
            let path = asked.unwrap_or_else(|| format!(":agentrt:{id}").into());
            // `delete` would have to ask systemd too, so this comes before anything is made.
            if !libcgroups::systemd::booted() {
                return Err(Error::Usage(format!(
                    "refused the cgroup {}: no systemd runs here to manage cgroup v2; give the engine the cgroupfs driver",
                    path.display()
                )));
            }
            return Ok(Some(Self {
                id: id.into(),
                path,
                directories: None,
            }));
        }

        let asked = asked.unwrap_or_else(|| format!("agentrt-{id}").into());
        if systemd && asked.is_relative() && asked.to_string_lossy().matches(':').count() == 2 {
            return Err(Error::Usage(format!(
                "refused the cgroup {}: agentrt has systemd manage only cgroup v2, and anywhere else the container \
                 would escape its slice's limits; boot with cgroup v2, or give the engine the cgroupfs driver",
                asked.display()
            )));
        }
        let relative = asked.strip_prefix("/").unwrap_or(&asked);
        let refused = |why| {
            Error::Usage(format!(
                "refused the cgroup {}: {why}; give the container one of its own",
                asked.display()
            ))
        };
        if relative.as_os_str().is_empty()
            || relative
                .components()
                .any(|it| !matches!(it, Component::Normal(_)))
        {
            return Err(refused("it is not beneath the root"));
        }
        let directories = Cgroup::at(relative)?;
        if let Some(missing) = NEEDED_CONTROLLERS
            .into_iter()
            .find(|it| directories.directory(it).is_none())
        {
            let cause = format!(
                "the {missing} controller is not mounted under {ROOT}; mount it, or boot with cgroup v2"
            );
            return Err(Error::cannot("limit the container", cause));
        }
        if rootless
            && !directories
                .directories()
                .into_iter()
                .all(|directory| may_make(directory))
        {
            return Ok(None);
        }
        // `delete` kills whatever is in it.
        if !directories.pids().is_empty() {
            return Err(refused("other processes are in it"));
        }
        if directories.would_freeze() {
            return Err(refused("it is frozen, or one above it is"));
        }
        Ok(Some(Self {
            id: id.into(),
            path: Path::new("/").join(relative),
            directories: Some(directories),
        }))
    }

    /// Its directories, if it is of version 1.
    pub fn v1(&self) -> Option<&Cgroup> {
        self.directories
            .as_ref()
            .filter(|it| matches!(it, Cgroup::V1(_)))
    }

    /// Makes the cgroup of version 2, through systemd if it is in charge, and moves `pid` there.
    /// The manager is left in `kept`, as a second connection to systemd would slow the start.
    pub fn make_v2_around(&self, pid: i32, kept: &OnceCell<AnyCgroupManager>) -> Result<Cgroup> {
        let manager = self.manager()?;
        let manager = kept.get_or_init(|| manager);
        manager
            .add_task(nix::unistd::Pid::from_raw(pid))
            .at("set up the cgroup", &self.path)?;
        if let Some(known) = &self.directories {
            return Ok(known.clone());
        }
        let listed = proc::cgroups(pid).or_cannot("find the container's cgroup")?;
        let name = self.path.to_string_lossy();
        let unit = name.rsplit(':').next().unwrap_or(&name);
        match listed
            .iter()
            .find(|it| it.hierarchy == 0 && it.pathname.contains(unit))
        {
            Some(found) => Ok(Cgroup::V2(
                Path::new(ROOT).join(found.pathname.trim_start_matches('/')),
            )),
            None => Err(HostError::new(
                format_args!("set up the cgroup {name}"),
                "systemd did not move the process",
            )),
        }
    }

    /// Sets the first limits of `cgroup`, which is new.
    pub fn limit(
        &self,
        cgroup: &Cgroup,
        manager: Option<AnyCgroupManager>,
        resources: &LinuxResources,
    ) -> Result<()> {
        // After a failure of the quick way libcgroups tries too, as it knows what each one means.
        if v1_limits::plan(cgroup, resources).is_some_and(|writes| writes.perform().is_ok()) {
            return Ok(());
        }
        let manager = match manager {
            Some(manager) => manager,
            None => self.manager()?,
        };
        // Version 1 refuses a limit below the usage. Version 2 takes it, and kills the process.
        let kills = cgroup.oom_kills();
        self.change_limits(cgroup, &manager, resources)?;
        if cgroup.oom_kills() > kills {
            return Err(HostError::new(
                "set the container's limits",
                "the limit on memory is below the usage of its first process; allow more",
            ));
        }
        Ok(())
    }

    /// Sets the limits that `resources` name, and leaves the others.
    pub fn change_limits(
        &self,
        cgroup: &Cgroup,
        manager: &AnyCgroupManager,
        resources: &LinuxResources,
    ) -> Result<()> {
        let resources = as_the_kernel_takes(cgroup, resources.clone());
        match (cgroup, &self.directories) {
            (Cgroup::V2(directory), None) => systemd::limit(manager, directory, &resources),
            (Cgroup::V2(_), _) => apply(manager, &swap::spelled_out(resources)),
            (Cgroup::V1(_), _) => {
                v1_limits::make_way_for_period(cgroup, &resources);
                apply(manager, &resources)?;
                v1_limits::set_burst(cgroup, &resources)
            }
        }
    }

    pub fn manager(&self) -> Result<AnyCgroupManager> {
        let config = CgroupConfig {
            cgroup_path: self.path.clone(),
            systemd_cgroup: self.directories.is_none(),
            container_name: self.id.clone(),
        };
        create_cgroup_manager(config).at("manage the cgroup", &self.path)
    }

    /// Kills what is in the cgroup, and removes it. `known` are its directories, if systemd picked them.
    pub fn remove(&self, known: Option<&Cgroup>) -> Result<()> {
        match (&self.directories, known) {
            (Some(cgroup), _) => cgroup.remove(),
            (None, None) => self.manager()?.remove().at("remove the cgroup", &self.path),
            // systemd removes a scope once it is empty.
            (None, Some(cgroup)) if !cgroup.directories().iter().any(|it| it.exists()) => Ok(()),
            (None, Some(cgroup)) => {
                cgroup.kill();
                // Stopping the scope fails if systemd has just removed it, and the next step decides.
                let _ = self.manager()?.remove();
                cgroup.remove()
            }
        }
    }
}

fn as_the_kernel_takes(cgroup: &Cgroup, mut resources: LinuxResources) -> LinuxResources {
    if let Some(block_io) = resources.block_io_mut() {
        block_io.set_weight(block_io.weight().filter(|weight| *weight != 0));
    }
    swap::settle(cgroup, &mut resources);
    resources
}

fn apply(manager: &AnyCgroupManager, resources: &LinuxResources) -> Result<()> {
    let options = ControllerOpt {
        resources,
        disable_oom_killer: false,
        oom_score_adj: None,
        freezer_state: None,
    };
    manager
        .apply(&options)
        .or_cannot("set the container's limits")
}

/// Whether we may write to the nearest directory on the way that exists.
fn may_make(directory: &Path) -> bool {
    let mut verdicts = directory
        .ancestors()
        .map(|it| rustix::fs::access(it, rustix::fs::Access::WRITE_OK));
    verdicts.find(|verdict| *verdict != Err(Errno::NOENT)) == Some(Ok(()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn choose(path: &str) -> Result<Option<Placement>, Error> {
        let spec = json!({"ociVersion": "1.0.2", "linux": {"cgroupsPath": path}});
        Placement::choose(&serde_json::from_value(spec).unwrap(), "c", false, false)
    }

    #[test]
    fn a_cgroup_must_lie_beneath_the_root() {
        for path in ["/", "/a/../..", "../a"] {
            assert!(
                choose(path)
                    .unwrap_err()
                    .to_string()
                    .contains("not beneath the root"),
                "{path}"
            );
        }
        assert_eq!(
            choose("agentrt-unused/c").unwrap().unwrap().path,
            Path::new("/agentrt-unused/c")
        );
    }
}
