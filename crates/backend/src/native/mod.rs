//! The workload as processes of the host's kernel.
//!
//! libcontainer makes the namespaces, mounts /proc and the devices, changes the root and takes the user.
//! Then the process waits for the warden, and [seals](agentrt_seal) itself. This is the only module
//! that names libcontainer.

mod create;
pub(crate) mod elsewhere;
mod exec;
mod executor;
mod launch;
mod messages;
mod monitor;
mod recorder;
mod translate;

use std::path::Path;

use agentrt_linux::Context;
use agentrt_linux::processes::{Processes, signal_listed};
use agentrt_policy::Profile;
use agentrt_seal::filter::ExecNotice;
use oci_spec::runtime::LinuxResources;
use serde::{Deserialize, Serialize};

pub use messages::Handover;
pub(crate) use messages::{Admission, Entered};
pub use monitor::NativeMonitor;
#[cfg(feature = "fuzz")]
pub use recorder::fuzz;

use crate::{Backend, Blueprint, Child, Created, Error, Exec, Instance, Result, Wall};

/// What is lost where no fanotify group can be had, as it cannot without root.
const WITHOUT_FANOTIFY: &str = match ExecNotice::WITHOUT_FANOTIFY {
    ExecNotice::OnStartup => {
        "without fanotify, a command is recorded as it starts up, and a script by its interpreter"
    }
    _ => {
        "without fanotify, commands are recorded through seccomp, where a signal can fail an execve with EINTR"
    }
};

pub struct Native;

impl Backend for Native {
    fn gives(&self, wall: Wall) -> bool {
        wall != Wall::OwnKernel
    }

    fn summary(&self) -> &'static str {
        "The kernel is the host's, behind seccomp and Landlock."
    }

    fn check_host(&self, _: &Profile) -> Result<()> {
        agentrt_seal::landlock::require()?;
        Ok(())
    }

    fn recording_shortfall(&self) -> Option<&'static str> {
        recorder::new_group().is_none().then_some(WITHOUT_FANOTIFY)
    }

    fn create(&self, blueprint: Blueprint<'_>) -> Result<Created> {
        create::create(blueprint)
    }
}

/// What each exec is sealed with, besides the descriptors that the warden keeps.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    /// The compiled seccomp filter.
    filter: Vec<(u16, u8, u8, u32)>,
    has_time_namespace: bool,
    /// The memory and pids limits, where no cgroup keeps them.
    rlimit_fallback: Option<(u64, u64)>,
}

impl Instance for State {
    fn exec(&self, exec: Exec<'_>) -> Result<Child> {
        exec::exec(self, exec)
    }

    fn signal(&self, _: &Path, processes: &Processes, signal: i32, to_all: bool) -> Result<()> {
        if to_all {
            signal_listed(|| processes.list(), signal);
            return Ok(());
        }
        match agentrt_sys::process::signal(processes.init(), signal) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Err(Error::NotRunning),
            sent => Ok(sent.or_cannot(format_args!("send signal {signal}"))?),
        }
    }

    fn pids(&self, processes: &Processes) -> Vec<i32> {
        processes.list()
    }

    fn adapt_update(&self, _: &mut LinuxResources) -> Result<()> {
        Ok(())
    }
}
