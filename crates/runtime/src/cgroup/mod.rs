//! The container's cgroup. libcgroups writes the limits, reads the figures and talks to systemd.
//! Joining and removing are ours: its versions are slow, and trip over a child cgroup.

mod systemd;
mod v1;
mod v1_limits;

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use agentrt_protocol::warden::Cgroup;
use agentrt_warden::members::{in_cgroup, kill_cgroup};
use libcgroups::common::{
    AnyCgroupManager, CgroupConfig, CgroupManager, ControllerOpt, create_cgroup_manager,
};
use oci_spec::runtime::{LinuxResources, Spec};
use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use v1::join as join_v1;

use crate::error::{Context, Error, Result, unless_gone};

pub(crate) const ROOT: &str = "/sys/fs/cgroup";

/// Where a container's cgroup is, or will be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    id: String,
    /// From the root of the hierarchy, or as `slice:prefix:name` for systemd.
    path: PathBuf,
    /// `None` where systemd picks the directory.
    pub directories: Option<Cgroup>,
}

impl Placement {
    /// `None` for a rootless runtime that was delegated no cgroup.
    pub fn choose(spec: &Spec, id: &str, systemd: bool, rootless: bool) -> Result<Option<Self>> {
        let asked = spec
            .linux()
            .as_ref()
            .and_then(|linux| linux.cgroups_path().clone());
        let asked = asked.filter(|path| !path.as_os_str().is_empty());
        let unified = is_unified();
        if unified && systemd && asked.as_ref().is_none_or(|path| path.is_relative()) {
            let path = asked.unwrap_or_else(|| format!(":agentrt:{id}").into());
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
        let directories = if unified {
            Cgroup::V2(Path::new(ROOT).join(relative))
        } else {
            v1::directories(relative)?
        };
        if rootless && !all(&directories).all(|directory| may_make(directory)) {
            return Ok(None);
        }
        // `delete` kills whatever is in it.
        if !in_cgroup(&directories).is_empty() {
            return Err(refused("other processes are in it"));
        }
        Ok(Some(Self {
            id: id.into(),
            path: Path::new("/").join(relative),
            directories: Some(directories),
        }))
    }

    /// Makes the directories of cgroup v1, which a process then joins by itself.
    pub fn make_v1(&self) -> Result<Option<&Cgroup>> {
        let cgroup = self
            .directories
            .as_ref()
            .filter(|it| matches!(it, Cgroup::V1(_)));
        cgroup.map(v1::make).transpose()?;
        Ok(cgroup)
    }

    /// Makes the cgroup of v2, through systemd if it is in charge, and moves `pid` there.
    pub fn admit_v2(&self, manager: &AnyCgroupManager, pid: Pid) -> Result<Cgroup> {
        let pid = nix::unistd::Pid::from_raw(pid.as_raw_nonzero().get());
        manager.add_task(pid).at("set up the cgroup", &self.path)?;
        if let Some(known) = &self.directories {
            return Ok(known.clone());
        }
        let listed = fs::read_to_string(format!("/proc/{pid}/cgroup"))
            .or_cannot("find the container's cgroup")?;
        let path = listed
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .unwrap_or("");
        let name = self.path.to_string_lossy();
        if !path.contains(name.rsplit(':').next().unwrap_or(&name)) {
            return Err(io::Error::other("systemd did not move the process"))
                .at("set up the cgroup", &self.path);
        }
        Ok(Cgroup::V2(Path::new(ROOT).join(path)))
    }

    /// Sets the first limits of `cgroup`, which is new.
    pub fn limit(
        &self,
        cgroup: &Cgroup,
        manager: Option<AnyCgroupManager>,
        resources: &LinuxResources,
    ) -> Result<()> {
        match v1_limits::plan(cgroup, resources).map(v1_limits::Writes::perform) {
            Some(Ok(())) => Ok(()),
            // After a failure too, as libcgroups knows what each one means.
            _ => self.change_limits(
                cgroup,
                &manager.map_or_else(|| self.manager(), Ok)?,
                resources,
            ),
        }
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
            _ => apply(manager, &resources),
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
            (Some(cgroup), _) => remove(cgroup),
            // systemd removes a scope once it is empty.
            (None, Some(cgroup)) if !all(cgroup).any(|directory| directory.exists()) => Ok(()),
            (None, _) => {
                known.map(kill_cgroup);
                let stopped = self.manager()?.remove().at("remove the cgroup", &self.path);
                known.map_or(stopped, remove)
            }
        }
    }
}

pub(crate) fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn as_the_kernel_takes(cgroup: &Cgroup, mut resources: LinuxResources) -> LinuxResources {
    if let Some(block_io) = resources.block_io_mut() {
        block_io.set_weight(block_io.weight().filter(|weight| *weight != 0));
    }
    let swap_file = match cgroup {
        Cgroup::V1(_) => "memory.memsw.limit_in_bytes",
        Cgroup::V2(_) => "memory.swap.max",
    };
    let counts_swap = cgroup
        .directory("memory")
        .is_some_and(|it| it.join(swap_file).exists());
    // A kernel that does not count swap can still be told to use none.
    if let Some(memory) = resources
        .memory_mut()
        .as_mut()
        .filter(|it| !counts_swap && it.swap() == it.limit())
    {
        memory.set_swap(None);
        if matches!(cgroup, Cgroup::V1(_)) && memory.limit().is_some() {
            memory.set_swappiness(Some(0));
        }
    }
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

/// For `clone3`, under cgroup v2.
pub(crate) fn open_v2(cgroup: Option<&Cgroup>) -> Result<Option<File>> {
    let Some(Cgroup::V2(directory)) = cgroup else {
        return Ok(None);
    };
    File::open(directory).map(Some).at("open", directory)
}

pub(crate) fn is_frozen(cgroup: &Cgroup) -> bool {
    let freezer = cgroup.freezer();
    freezer.is_some_and(|(file, _, thawed)| {
        fs::read_to_string(file).is_ok_and(|state| state.trim() != thawed)
    })
}

/// Kills what is in `cgroup`, and removes it with its children.
pub(crate) fn remove(cgroup: &Cgroup) -> Result<()> {
    let patience = Instant::now() + Duration::from_secs(10);
    for directory in all(cgroup) {
        loop {
            match remove_directory(directory) {
                Err(error)
                    if error.raw_os_error() == Some(libc::EBUSY) && Instant::now() < patience =>
                {
                    kill_cgroup(cgroup);
                    std::thread::sleep(Duration::from_micros(500));
                }
                removed => break removed.at("remove the cgroup", directory)?,
            }
        }
    }
    Ok(())
}

fn remove_directory(directory: &Path) -> io::Result<()> {
    unless_gone(fs::remove_dir(directory).or_else(|_| {
        for entry in fs::read_dir(directory)?
            .flatten()
            .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            remove_directory(&entry.path())?;
        }
        fs::remove_dir(directory)
    }))
}

/// Each directory once, though several controllers can share it.
pub(crate) fn all(cgroup: &Cgroup) -> impl Iterator<Item = &PathBuf> {
    let directories: std::collections::BTreeSet<_> = match cgroup {
        Cgroup::V1(directories) => directories.values().collect(),
        Cgroup::V2(directory) => [directory].into(),
    };
    directories.into_iter()
}

fn may_make(directory: &Path) -> bool {
    let mut verdicts = directory
        .ancestors()
        .map(|it| rustix::fs::access(it, rustix::fs::Access::WRITE_OK));
    verdicts.find(|verdict| *verdict != Err(Errno::NOENT)) == Some(Ok(()))
}
