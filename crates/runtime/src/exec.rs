//! `exec`: another process, in the container's namespaces and under the same seal.

use agentrt_backend::{Exec, ProcessOptions};
use agentrt_harden::harden_exec;
use agentrt_linux::Root;
use agentrt_protocol::Event;
use oci_spec::runtime::Process;
use tracing::debug;

use crate::container::{Container, Status};
use crate::error::Result;
use crate::options::{Options, write_pid_file};
use crate::{gate, greeting, trust};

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
        let rewrites = self.news(hardened.changes());
        debug!(rewrites = rewrites.len(), "hardened the process");

        // Its variables may bring secrets and roots that the gate does not know yet.
        gate::lend(&state.gate, hardened.loans())?;
        let site = trust::Site {
            own_dir: self.dir.own_dir(),
            pid: state.pid,
            gate: state.gate.clone(),
            is_gate_new: false,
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
                greeting,
            },
        })?;
        write_pid_file(options.pid_file.as_deref(), child.pid)?;
        Ok(child.release())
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
