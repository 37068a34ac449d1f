//! `exec`: another process, in the container's namespaces and under the same seal.

use std::os::fd::AsFd;
use std::path::Path;

use agentrt_harden::harden_exec;
use agentrt_protocol::Event;
use agentrt_protocol::control::{Follow, Request};
use agentrt_protocol::gate::Loan;

use agentrt_protocol::warden::Cgroup;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use oci_spec::runtime::Process;
use rustix::thread::{ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces};

use crate::container::{Container, Status, answer, ask};
use crate::create::Options;
use crate::error::{Context, Error, Result};
use crate::launch::{self, Entry, Launch, Ruleset, Sealing, Streams};
use crate::state::write_whole;
use crate::{cgroup, greeting, trust};

impl Container {
    /// Returns once the command runs, as our child. Into a paused container it goes only with
    /// `wait_if_paused`.
    pub fn exec(
        &self,
        mut process: Process,
        options: Options,
        wait_if_paused: bool,
    ) -> Result<i32> {
        let paused = if wait_if_paused {
            Status::Paused
        } else {
            Status::Running
        };
        self.require("exec in", &[Status::Created, Status::Running, paused])?;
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
        let hardened = harden_exec(process, &state.context)?;
        let process = hardened.process();
        lend(&state.gate, hardened.loans())?;
        let site = trust::Site {
            own_dir: &self.dir.own_dir(),
            pid: state.pid,
            gate: &state.gate,
        };
        site.extend(&named_roots)?;
        let news = self.news(hardened.changes());
        let greeting = match process.terminal() {
            Some(true) => greeting::lines(greeting::withheld(
                &news,
                state
                    .id
                    .get(..12)
                    .filter(|_| state.id.len() == 64)
                    .unwrap_or(&state.id),
            )),
            _ => String::new(),
        };
        let (warden, fds) = ask(&self.dir.socket(), &Request::Exec(news))?;
        let mut fds = fds.into_iter();
        let (Some(init), Some(inner_network), Some(ruleset)) = (fds.next(), fds.next(), fds.next())
        else {
            return Err(Error::NotRunning);
        };

        let v2 = cgroup::open_v2(state.cgroup.as_ref())?;
        let launch = Launch {
            state_dir: &self.dir.path,
            streams: checked_streams(options.streams, process)?,
            cgroup: v2.as_ref().map(AsFd::as_fd),
            oom_score_adj: process.oom_score_adj().or(state.process.oom_score_adj()),
            new_keyring: !options.keep_keyring,
        };
        let usher = launch.begin(|| {
            let spec = launch::for_exec(&hardened, &state.context);
            state
                .cgroup
                .as_ref()
                .filter(|it| matches!(it, Cgroup::V1(_)))
                .map(cgroup::join_v1)
                .transpose()?;
            let mut namespaces = Namespaces::MOUNT
                | Namespaces::PROCESS_ID
                | Namespaces::INTER_PROCESS_COMMUNICATION
                | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME;
            namespaces.set(Namespaces::TIME, state.has_time_namespace);
            move_into_thread_name_spaces(init.as_fd(), namespaces)
                .or_cannot("enter the container")?;
            // It shows the same as init's. No workload can leave it, so the warden tells by it which
            // exec a process comes from, even a daemon.
            unshare(UnshareFlags::NEWCGROUP).or_cannot("make a cgroup namespace")?;
            let sealing = Sealing {
                process: process.clone(),
                inner_network,
                user_namespace: fds.next(),
                ruleset: Ruleset::Kept(ruleset),
                filter: state.filter.as_slice().into(),
                rlimits: launch::rlimits(process, state.rlimit_fallback),
                greeting: greeting.clone(),
            };
            Ok(Entry {
                spec,
                first: None,
                sealing,
                staged: Default::default(),
                lookouts: Vec::new(),
            })
        })?;
        usher.release();
        let child = usher.finish()?;
        let fds = [child.pidfd.as_fd(), child.channel.as_fd()];
        answer(&warden, warden.send_with(&Follow { pid: child.pid }, &fds))?;
        options
            .pid_file
            .map(|path| write_whole(&path, child.pid.to_string().as_bytes()))
            .transpose()?;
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

pub(crate) fn lend(gate: &Path, loans: &[Loan]) -> Result<()> {
    if !loans.is_empty() {
        ask(gate, &Request::Lend(loans.into()))?;
    }
    Ok(())
}

pub(crate) fn checked_streams(streams: Streams, process: &Process) -> Result<Streams> {
    match (
        process.terminal() == Some(true),
        matches!(streams, Streams::Console(_)),
    ) {
        (true, false) => Err(Error::Usage(
            "the process asks for a terminal; give --console-socket, or run it in the foreground"
                .into(),
        )),
        (false, true) => Err(Error::Usage(
            "--console-socket needs a process with `terminal: true`".into(),
        )),
        _ => Ok(streams),
    }
}
