//! Starts a process in a container's cgroup and pid namespace.
//!
//! ```text
//! launcher ─fork─▶ intermediate: cgroup, namespaces ─fork─▶ the process
//! ```
//!
//! The intermediate process is there because a process enters a pid namespace only by being born in it.
//! Its child becomes the launcher's, and so the engine's when the launcher exits.

use std::fs::{self, File};
use std::os::fd::AsFd;

use agentrt_linux::Context;
use agentrt_linux::cgroup::Cgroup;
use agentrt_protocol::Channel;
use agentrt_protocol::launch::Go;
use agentrt_sys::process::{fork, fork_into, fork_sibling, new_session_keyring};
use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior, waitpid};
use rustix::thread::{CpuSet, sched_setaffinity};
use tracing::debug;

use crate::{CgroupEntry, Child, Error, ProcessOptions, Result};

/// What the intermediate process reports: its child's pid, or why there is none.
type Forked = std::result::Result<i32, String>;

pub(crate) struct Spawn<'a> {
    cgroup: CgroupEntry<'a>,
    oom_score_adj: Option<i32>,
    new_keyring: bool,
    cpus: Option<CpuSet>,
}

impl<'a> Spawn<'a> {
    pub fn new(cgroup: CgroupEntry<'a>, options: &ProcessOptions) -> Self {
        Self {
            cgroup,
            oom_score_adj: options.oom_score_adj,
            new_keyring: options.new_keyring,
            cpus: options.cpus,
        }
    }

    /// `prepare` runs in the intermediate process, once that is in the cgroup. `work` runs in the new process,
    /// and gives its exit status. The second value is the cgroup that it is in.
    pub fn start(
        self,
        prepare: impl FnOnce() -> Result<()>,
        work: impl FnOnce() -> i32,
    ) -> Result<(Child, Option<Cgroup>)> {
        let (ours, theirs) = Channel::pair().or_cannot("make a channel")?;
        let mut ours = Some(ours);
        let intermediate = || {
            // It must notice our death, so it may not hold our end.
            drop(ours.take());
            let outcome = self.be_intermediate(&theirs, prepare, work);
            let forked: Forked = outcome.map_err(|error| error.to_string());
            i32::from(theirs.send(&forked).is_err())
        };
        let unified = match self.cgroup {
            CgroupEntry::Existing(cgroup) => cgroup.unified(),
            _ => None,
        };
        let intermediate = match unified {
            Some(directory) => fork_into(
                File::open(directory).at("open", directory)?.as_fd(),
                intermediate,
            ),
            None => fork(intermediate),
        };
        let intermediate = intermediate.or_cannot("start a process in the container")?;
        drop(theirs);

        let outcome = self.follow(intermediate, ours.ok_or(Error::Died)?);
        // It has reported, or exits as its channel has closed. Its status says nothing more.
        let _ = waitpid(Some(intermediate), WaitOptions::empty());
        let (pid, cgroup) = outcome?;
        debug!(pid, "started a process in the container");
        let child = Child::new(pid).or_cannot("open the container's process")?;
        Ok((child, cgroup))
    }

    /// Returns the pid of its child.
    fn be_intermediate(
        &self,
        launcher: &Channel,
        prepare: impl FnOnce() -> Result<()>,
        work: impl FnOnce() -> i32,
    ) -> Result<i32> {
        match self.cgroup {
            CgroupEntry::Existing(cgroup @ Cgroup::V1(_)) => cgroup.join_v1()?,
            CgroupEntry::Around(_) => {
                let Some(Go) = launcher.receive().or_cannot("hear the launcher")? else {
                    return Err(Error::NotRunning);
                };
            }
            CgroupEntry::Existing(Cgroup::V2(_)) | CgroupEntry::NoCgroup => {}
        }
        // This comes before the namespaces, as the container's /proc does not show this process.
        if let Some(score) = self.oom_score_adj {
            fs::write("/proc/self/oom_score_adj", score.to_string())
                .or_cannot("set the OOM score")?;
        }
        if self.new_keyring {
            new_session_keyring().or_cannot("make a session keyring")?;
        }
        prepare()?;
        if let Some(cpus) = &self.cpus {
            sched_setaffinity(None, cpus).or_cannot("set the CPU affinity")?;
        }
        // The workload can see the child, and must not reach its descriptors or memory.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("hide the process")?;
        let child = fork_sibling(work).or_cannot("start a process in the container")?;
        Ok(child.as_raw_nonzero().get())
    }

    /// Returns the pid of the intermediate process's child, and the cgroup that it is in.
    fn follow(&self, intermediate: Pid, channel: Channel) -> Result<(i32, Option<Cgroup>)> {
        let cgroup = match self.cgroup {
            CgroupEntry::NoCgroup => None,
            CgroupEntry::Existing(cgroup) => Some(cgroup.clone()),
            CgroupEntry::Around(make_around) => {
                let cgroup = make_around(intermediate.as_raw_nonzero().get())?;
                channel.send(&Go).map_err(|_| Error::Died)?;
                Some(cgroup)
            }
        };
        match channel
            .receive::<Forked>()
            .or_cannot("hear the container's process")?
        {
            Some(Ok(child)) => Ok((child, cgroup)),
            Some(Err(problem)) => Err(Error::Reported(problem)),
            None => Err(Error::Died),
        }
    }
}
