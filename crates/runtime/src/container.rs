//! A container that exists.

use std::fmt;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use agentrt_protocol::Channel;
use agentrt_protocol::control::{Reply, Request};
use agentrt_protocol::warden::Cgroup;
use agentrt_warden::members::{Members, signal_listed};
use libcgroups::common::{AnyCgroupManager, CgroupManager, FreezerState};
use libcontainer::container::ContainerStatus;
use oci_spec::runtime::{LinuxResources, Process};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::{Value, json};

use crate::cgroup::Placement;
use crate::error::{Context, Error, Result};
use crate::state::{State, StateDir};
use crate::{cgroup, hooks};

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
        let pidfd = pidfd_open(Pid::from_raw(self.state.pid)?, PidfdFlags::empty()).ok()?;
        let is_init =
            agentrt_warden::proc::stat(self.state.pid).ok()?.start_time == self.state.start_time;
        (is_init && !agentrt_warden::readable(&pidfd, Some(Instant::now()))).then_some(pidfd)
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
        let is_frozen = || self.state.cgroup.as_ref().is_some_and(cgroup::is_frozen);
        is_frozen() && !self.dir.path.join(agentrt_warden::MEASURING).exists() && is_frozen()
    }

    /// As `state` prints it.
    pub fn describe(&self) -> Value {
        let (state, status) = (&self.state, self.status());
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
        ask(&self.dir.socket(), &Request::Start)?;
        fs::write(self.dir.started(), "").at("write", self.dir.started())?;
        let state = &self.state;
        let seen = hooks::state(
            &state.id,
            ContainerStatus::Running,
            Some(state.pid),
            &state.bundle,
            &state.annotations,
        );
        hooks::run("poststart", &state.poststart, &seen)
            .inspect_err(|_| _ = self.kill(libc::SIGKILL, true))
    }

    pub fn kill(&self, signal: i32, all: bool) -> Result<()> {
        let Some(members) = self.members() else {
            // The shim sends this after init's exit, for a container that shares a pid namespace.
            return if all { Ok(()) } else { Err(Error::NotRunning) };
        };
        if signal == libc::SIGKILL {
            members.kill();
        } else if all {
            signal_listed(|| members.list(), signal);
        } else {
            return match agentrt_sys::process::signal(members.init().as_fd(), signal) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(Error::NotRunning),
                sent => sent.or_cannot(format_args!("send signal {signal}")),
            };
        }
        Ok(())
    }

    pub(crate) fn members(&self) -> Option<Members> {
        Members::new(self.state.pid, self.init()?, self.state.cgroup.clone()).ok()
    }

    /// As the host numbers them.
    pub fn pids(&self) -> Vec<i32> {
        self.members()
            .map(|members| members.list())
            .unwrap_or_default()
    }

    pub fn pause(&self) -> Result<()> {
        let _lock = self.dir.lock().at("lock", &self.dir.path)?;
        self.require("pause", &[Status::Created, Status::Running])?;
        self.manager()?
            .freeze(FreezerState::Frozen)
            .or_cannot("pause the container")
    }

    pub fn resume(&self) -> Result<()> {
        self.require("resume", &[Status::Paused])?;
        self.manager()?
            .freeze(FreezerState::Thawed)
            .or_cannot("resume the container")
    }

    pub fn update(&self, mut resources: LinuxResources) -> Result<()> {
        self.require(
            "update",
            &[Status::Created, Status::Running, Status::Paused],
        )?;
        agentrt_harden::keep_limits(&mut resources, &self.state.limits, self.state.swap_is_ours);
        let (placement, cgroup) = self.placement()?;
        placement.change_limits(cgroup, &placement.manager()?, &resources)
    }

    pub fn stats(&self) -> Result<libcgroups::stats::Stats> {
        self.manager()?
            .stats()
            .or_cannot("read the container's figures")
    }

    pub fn oom_kills(&self) -> u64 {
        self.state
            .cgroup
            .as_ref()
            .map_or(0, agentrt_warden::oom_kills)
    }

    fn placement(&self) -> Result<(Placement, &Cgroup)> {
        let none = "this container has no cgroup, as none is delegated to its user; that takes cgroup v2 and systemd";
        let both = self.dir.claim()?.cgroup.zip(self.state.cgroup.as_ref());
        both.ok_or_else(|| Error::Usage(none.into()))
    }

    fn manager(&self) -> Result<AnyCgroupManager> {
        self.placement()?.0.manager()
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

/// Returns the connection and the descriptors of the answer.
pub(crate) fn ask(socket: &Path, request: &Request) -> Result<(Channel, Vec<OwnedFd>)> {
    ask_with(socket, request, &[])
}

pub(crate) fn ask_with(
    socket: &Path,
    request: &Request,
    fds: &[BorrowedFd<'_>],
) -> Result<(Channel, Vec<OwnedFd>)> {
    let warden = Channel::connect(socket).map_err(|_| warden_is_gone())?;
    let fds = answer(&warden, warden.send_with(request, fds))?;
    Ok((warden, fds))
}

/// The descriptors of the warden's answer to what was `sent`.
pub(crate) fn answer(warden: &Channel, sent: std::io::Result<()>) -> Result<Vec<OwnedFd>> {
    match sent.and_then(|()| warden.receive_with()) {
        Ok(Some((Reply::Refused(why), _))) => Err(Error::Reported(why)),
        Ok(Some((_, fds))) => Ok(fds),
        _ => Err(warden_is_gone()),
    }
}

fn warden_is_gone() -> Error {
    Error::Reported(format!(
        "the container's warden is gone: {}",
        Error::NotRunning
    ))
}
