//! Another process, in the container's namespaces and under the same seal.

use std::os::fd::AsFd;

use agentrt_linux::Context;
use agentrt_protocol::Fd;
use agentrt_protocol::control::{self, Reply, Request};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::process::Gid;
use rustix::thread::{
    ThreadNameSpaceType as Namespaces, move_into_thread_name_spaces, set_thread_groups,
};
use tracing::debug;

use super::create::make_user_namespace;
use super::executor::{Ruleset, Sealing};
use super::launch::Launch;
use super::messages::{Admission, Entered};
use super::{State, translate};
use crate::{Child, Error, Exec, Result, rlimits};

pub(super) fn exec(state: &State, exec: Exec<'_>) -> Result<Child> {
    let process = exec.hardened.process();
    let cgroup = exec.cgroup_entry();
    let (reply, warden) =
        control::ask::<Admission>(exec.control_socket, &Request::Exec(exec.rewrites), None)?;
    let Reply::Admitted(admission) = reply else {
        return Err(Error::NotRunning);
    };

    // Where no namespace can be made, another user is a real one, and can only do less.
    let renamed = exec.context.renamed_to(process.user()).and_then(|context| {
        let namespace = make_user_namespace(context.id_map.as_ref()?);
        let namespace = namespace.inspect_err(|error| debug!(%error, "cannot rename the user"));
        Some((context, Some(namespace.ok()?)))
    });
    let (context, user_namespace) =
        renamed.unwrap_or_else(|| (exec.context.clone(), admission.user_namespace));

    let (spec, groups) = translate::for_exec(exec.hardened, &context);
    let launch = Launch {
        spec,
        first: None,
        state_dir: exec.state_dir,
        cgroup,
        options: exec.options,
        sealing: Sealing {
            process: process.clone(),
            inner_network: admission.inner_network,
            user_namespace,
            ruleset: Ruleset::Kept(admission.ruleset),
            filter: state.filter.as_slice().into(),
            pretends: exec.hardened.pretends(),
            rlimits: rlimits::of(process, state.rlimit_fallback),
            input: None,
        },
        warden: Some(&warden),
    };
    let launched = launch.spawn(|| enter(&admission.init, state.has_time_namespace, groups))?;

    let entered = Entered {
        pid: launched.child.pid,
        pidfd: launched.child.pidfd.clone(),
        channel: Fd::new(launched.channel),
    };
    warden.send(&entered).map_err(control::Error::from)?;
    control::next_reply::<()>(&warden)?;
    Ok(launched.child)
}

/// The caller's next child is born in the namespaces of the process behind the pidfd `init`.
pub(super) fn enter(init: &Fd, has_time_namespace: bool, groups: Option<Vec<u32>>) -> Result<()> {
    // The network and the user namespace are left to the seal.
    let mut namespaces = Namespaces::MOUNT
        | Namespaces::PROCESS_ID
        | Namespaces::INTER_PROCESS_COMMUNICATION
        | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME;
    namespaces.set(Namespaces::TIME, has_time_namespace);
    move_into_thread_name_spaces(init.as_fd(), namespaces).or_cannot("enter the container")?;
    if let Some(groups) = groups {
        let groups = Vec::from_iter(groups.into_iter().map(Gid::from_raw));
        set_thread_groups(&groups).or_cannot("take the user's groups")?;
    }
    // It shows the same as init's. No workload can leave it, so the recorder tells by it which
    // exec a process comes from, even a daemon.
    Ok(unshare(UnshareFlags::NEWCGROUP).or_cannot("make a cgroup namespace")?)
}
