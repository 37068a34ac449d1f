//! A container that exists.

use std::fmt;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::processes::{Processes, open_pidfd};
use agentrt_linux::{Context, fd, proc};
use agentrt_protocol::control::{self, Request};
use agentrt_protocol::warden::MEASURING;
use libcgroups::common::CgroupManager;
use oci_spec::runtime::{ContainerState, LinuxResources, Process};
use serde_json::{Value, json};
use tracing::debug;

use crate::cgroup::Placement;
use crate::error::{Error, Result};
use crate::hooks;
use crate::state::{State, StateDir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Created,
    Running,
    Paused,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub struct Container {
    pub(crate) dir: StateDir,
    pub(crate) state: State,
}

impl Container {
    pub(crate) fn new(dir: StateDir, state: State) -> Self {
        Self { dir, state }
    }

    pub fn open(root: &Path, id: &str) -> Result<Self> {
        let dir = StateDir::at(root, id)?;
        Ok(Self {
            state: dir.state()?,
            dir,
        })
    }

    /// By id. Those of other runtimes, and those that are damaged or unfinished, are left out.
    pub fn all(root: &Path) -> Vec<Self> {
        let names = fs::read_dir(root)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.file_name());
        let mut all: Vec<_> = names
            .filter_map(|name| Self::open(root, name.to_str()?).ok())
            .collect();
        all.sort_by(|one, other| one.dir.id.cmp(&other.dir.id));
        all
    }

    pub fn pid(&self) -> i32 {
        self.state.pid
    }

    /// The hardened first process.
    pub fn process(&self) -> &Process {
        &self.state.process
    }

    /// A pidfd of init, unless it has exited. Another process that has its pid now does not count.
    pub(crate) fn init(&self) -> Option<OwnedFd> {
        // The pidfd is opened first, so that the process which is then examined is the one that it names.
        let pidfd = open_pidfd(self.state.pid).ok()?;
        let is_init = proc::stat(self.state.pid).ok()?.starttime == self.state.start_time;
        (is_init && !fd::is_readable(&pidfd)).then_some(pidfd)
    }

    pub fn status(&self) -> Status {
        if self.init().is_none() {
            Status::Stopped
        } else if self.is_paused() {
            Status::Paused
        } else if self.dir.started().exists() {
            Status::Running
        } else {
            Status::Created
        }
    }

    /// The warden also freezes a container, to measure it. It may have finished between the first two looks.
    fn is_paused(&self) -> bool {
        let is_frozen = || self.state.cgroup.as_ref().is_some_and(Cgroup::is_frozen);
        is_frozen() && !self.dir.path.join(MEASURING).exists() && is_frozen()
    }

    /// As `state` prints it.
    pub fn describe(&self) -> Value {
        let state = &self.state;
        let status = self.status();
        json!({
            "ociVersion": oci_spec::runtime::VERSION,
            "id": state.id,
            "pid": if status == Status::Stopped { 0 } else { state.pid },
            "status": status.to_string(),
            "bundle": state.bundle.to_string_lossy(),
            "rootfs": state.rootfs.to_string_lossy(),
            "created": state.created,
            "annotations": state.annotations,
            "owner": "",
        })
    }

    /// Returns once the command runs, or with the reason why it does not.
    pub fn start(&self) -> Result<()> {
        self.require("start", &[Status::Created])?;
        control::tell(&self.dir.socket(), &Request::Start)?;
        fs::write(self.dir.started(), "").at("write", self.dir.started())?;
        debug!(pid = self.state.pid, "the command runs");
        let subject = self.hook_subject(ContainerState::Running);
        if let Err(error) = hooks::run("poststart", &self.state.poststart, &subject) {
            self.kill(libc::SIGKILL, true)?;
            return Err(error.into());
        }
        Ok(())
    }

    pub(crate) fn hook_subject(&self, status: ContainerState) -> hooks::Subject<'_> {
        hooks::Subject {
            id: &self.state.id,
            status,
            pid: (status != ContainerState::Stopped).then_some(self.state.pid),
            bundle: &self.state.bundle,
            annotations: &self.state.annotations,
        }
    }

    pub fn kill(&self, signal: i32, all: bool) -> Result<()> {
        debug!(signal, all, "signalling the container");
        match self.processes() {
            // No backend is asked, so that this works whatever state it is in.
            Some(processes) if signal == libc::SIGKILL => processes.kill(),
            Some(processes) => {
                self.dir
                    .backend()?
                    .instance()
                    .signal(&self.dir.path, &processes, signal, all)?
            }
            // The shim sends this after init's exit, for a container that shares a pid namespace.
            None if all => {}
            None => return Err(Error::NotRunning),
        }
        Ok(())
    }

    /// `None` once init has exited.
    pub(crate) fn processes(&self) -> Option<Processes> {
        Processes::new(self.state.pid, self.init()?, self.state.cgroup.clone()).ok()
    }

    /// As the host numbers them.
    pub fn pids(&self) -> Result<Vec<i32>> {
        Ok(match self.processes() {
            Some(processes) => self.dir.backend()?.instance().pids(&processes),
            None => Vec::new(),
        })
    }

    /// Returns the failure to restore the owners of its files, if any. That is no reason to let it run.
    pub fn pause(&self) -> Result<Option<agentrt_linux::Error>> {
        // The warden takes this lock to measure, and would otherwise thaw what we have just frozen.
        let _lock = self.dir.lock().at("lock", &self.dir.path)?;
        self.require("pause", &[Status::Created, Status::Running])?;
        let layer = self.dir.claim()?.layer;
        self.dir.backend()?.instance().pause(self.placement()?.1)?;
        Ok(layer.and_then(|it| agentrt_stage::restore_owners(&it).err()))
    }

    pub fn resume(&self) -> Result<()> {
        let _lock = self.dir.lock().at("lock", &self.dir.path)?;
        self.require("resume", &[Status::Paused])?;
        if let Some(layer) = self.dir.claim()?.layer {
            agentrt_stage::hand_over_again(&layer)?;
        }
        Ok(self.dir.backend()?.instance().resume(self.placement()?.1)?)
    }

    pub fn update(&self, mut resources: LinuxResources) -> Result<()> {
        self.require(
            "update",
            &[Status::Created, Status::Running, Status::Paused],
        )?;
        let (placement, cgroup) = self.placement()?;
        // An earlier update may have granted swap.
        let swap_is_ours = self.state.swap_is_ours && cgroup.lacks_swap();
        agentrt_harden::keep_limits(&mut resources, &self.state.limits, swap_is_ours);
        self.dir
            .backend()?
            .instance()
            .adapt_update(&mut resources)?;
        if matches!(cgroup, Cgroup::V1(_)) {
            agentrt_harden::refuse_unified(&resources)?;
        }
        if let Some(memory) = resources.memory()
            && memory
                .check_before_update()
                .unwrap_or(self.state.checks_before_update)
            && let Some((limit, used)) = memory.limit().zip(cgroup.memory_used())
            && limit.unsigned_abs() < used
        {
            return Err(Error::Usage(format!(
                "refused a limit on memory of {limit} bytes: the container uses {used}; give it more"
            )));
        }
        Ok(placement.change_limits(cgroup, &placement.manager()?, &resources)?)
    }

    pub fn stats(&self) -> Result<libcgroups::stats::Stats> {
        let manager = self.placement()?.0.manager()?;
        Ok(manager.stats().or_cannot("read the container's figures")?)
    }

    pub fn oom_kills(&self) -> u64 {
        self.state.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    fn placement(&self) -> Result<(Placement, &Cgroup)> {
        let none = "this container has no cgroup, as none is delegated to its user; that takes cgroup v2 and systemd";
        let both = self.dir.claim()?.cgroup.zip(self.state.cgroup.as_ref());
        both.ok_or_else(|| Error::Usage(none.into()))
    }

    pub(crate) fn require(&self, verb: &str, allowed: &[Status]) -> Result<()> {
        match self.status() {
            status if allowed.contains(&status) => Ok(()),
            Status::Stopped => Err(Error::Usage(format!(
                "cannot {verb} a stopped container: {}",
                Error::NotRunning
            ))),
            status => Err(Error::Usage(format!("cannot {verb} a {status} container"))),
        }
    }
}
