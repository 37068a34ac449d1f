//! `exec`: another process, in the container's namespaces and under the same seal.

use std::fs::File;

use agentrt_backend::{Exec, ProcessOptions};
use agentrt_harden::harden_exec;
use agentrt_linux::{Context, Root, cpus};
use agentrt_policy::Isolation;
use agentrt_protocol::Event;
use oci_spec::runtime::Process;
use rustix::thread::{CpuSet, sched_setaffinity};
use tracing::debug;

use crate::container::{Container, Status};
use crate::error::{Error, Result};
use crate::options::{Options, write_pid_file};
use crate::{cgroup, gate, greeting, trust};

impl Container {
    /// Returns once the command runs, as our child. Into a paused container it goes only with
    /// `wait_if_paused`.
    pub fn exec(
        &self,
        mut process: Process,
        options: Options,
        wait_if_paused: bool,
    ) -> Result<i32> {
        let mut allowed = vec![Status::Created, Status::Running];
        allowed.extend(wait_if_paused.then_some(Status::Paused));
        self.require("exec in", &allowed)?;

        // Harden the process as the first one was. What it leaves out, it takes from that one.
        let state = &self.state;
        if process
            .apparmor_profile()
            .as_ref()
            .is_none_or(String::is_empty)
        {
            process.set_apparmor_profile(state.process.apparmor_profile().clone());
        }
        if process
            .selinux_label()
            .as_ref()
            .is_none_or(String::is_empty)
        {
            process.set_selinux_label(state.process.selinux_label().clone());
        }
        if process.exec_cpu_affinity().is_none() {
            process.set_exec_cpu_affinity(state.process.exec_cpu_affinity().clone());
        }
        if process.rlimits().is_none() {
            process.set_rlimits(state.process.rlimits().clone());
        }
        let named_roots = agentrt_harden::named_roots(&process);
        let context = state.context.knowing_user(process.user().uid(), || {
            let passwd = Root::of_process(state.pid)
                .ok()?
                .read("/etc/passwd".as_ref())?;
            Some(String::from_utf8_lossy(&passwd).into())
        });
        let hardened = harden_exec(process, &context)?;
        let process = hardened.process();
        options.streams.check(process)?;
        let sub_cgroups = self.open_sub_cgroup(options.sub_cgroup.as_deref())?;
        let cpus = take_initial_affinity(process)?;
        let rewrites = self.news(hardened.changes());
        debug!(rewrites = rewrites.len(), "hardened the process");

        // Its variables may bring secrets and roots that the gate does not know yet.
        gate::lend(&state.gate, hardened.loans())?;
        let site = trust::Site {
            own_dir: self.dir.own_dir(),
            pid: state.pid,
            gate: state.gate.clone(),
        };
        site.extend(&named_roots)?;

        let greeting = match process.terminal() {
            Some(true) => greeting::for_exec(&rewrites, agentrt_session::short_id(&state.id)),
            _ => String::new(),
        };
        let child = self.dir.backend()?.instance().exec(Exec {
            hardened: &hardened,
            context: &state.context,
            rewrites,
            state_dir: &self.dir.path,
            control_socket: &self.dir.socket(),
            cgroup: state.cgroup.as_ref(),
            options: ProcessOptions {
                streams: options.streams,
                oom_score_adj: process.oom_score_adj().or(state.process.oom_score_adj()),
                new_keyring: !options.keep_keyring,
                cpus,
                sub_cgroups,
                plain_newlines: options.plain_newlines,
                greeting,
            },
        })?;
        write_pid_file(options.pid_file.as_deref(), child.pid)?;
        Ok(child.release())
    }

    fn open_sub_cgroup(&self, asked: Option<&str>) -> Result<Vec<File>> {
        let Some(asked) = asked.filter(|it| *it != "/") else {
            return Ok(Vec::new());
        };
        match &self.state.cgroup {
            Some(own) if self.state.context.isolation == Isolation::Native => cgroup::open_beneath(own, asked),
            _ => Err(Error::Usage(
                "--cgroup needs a container with a cgroup, and the isolation `native`; leave it out".into(),
            )),
        }
    }

    /// The changes that are worth a record. Each exec gets the first process's variables anew,
    /// and saying so each time would bury the rest.
    fn news(&self, changes: &[agentrt_harden::Change]) -> Vec<Event> {
        let first = self.state.process.env().as_deref().unwrap_or_default();
        let is_old = |change: &agentrt_harden::Change| {
            change
                .variable
                .as_ref()
                .zip(change.to.as_str())
                .is_some_and(|(name, value)| first.contains(&format!("{name}={value}")))
        };
        changes
            .iter()
            .filter(|change| !is_old(change))
            .map(Event::from)
            .collect()
    }
}

/// Moves the caller to the processors that are to set `process` up. Returns those that are to run it,
/// unless the kernel is to choose.
fn take_initial_affinity(process: &Process) -> Result<Option<CpuSet>> {
    let read = |list: &Option<String>| match list.as_deref() {
        None | Some("") => Ok(None),
        Some(list) => cpus::parse(list).map(Some).ok_or_else(|| {
            Error::Usage(format!(
                "{list:?} in execCPUAffinity is no list of processors; write it like 0-3,7"
            ))
        }),
    };
    let asked = process.exec_cpu_affinity().clone().unwrap_or_default();
    let last = read(asked.cpu_affinity_final())?;
    match read(asked.initial())? {
        Some(initial) => {
            sched_setaffinity(None, &initial).or_cannot("take the initial CPU affinity")?;
            Ok(last)
        }
        None => Ok(last.or_else(|| Some(cpus::all()))),
    }
}
