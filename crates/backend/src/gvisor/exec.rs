//! Another command, in the same gVisor and under the same seal.

use std::os::fd::AsFd;

use agentrt_linux::Context;
use agentrt_protocol::control::{self, Reply, Request};
use rustix::thread::{ThreadNameSpaceType, move_into_thread_name_spaces};

use super::Sealing;
use super::launch::StandIn;
use super::messages::{Admission, Task};
use crate::spawn::Spawn;
use crate::{CgroupEntry, Child, Error, Exec, Result};

pub(super) fn exec(sealing: &Sealing, exec: Exec<'_>) -> Result<Child> {
    let (reply, warden) = control::ask(exec.control_socket, &Request::Exec(exec.rewrites), None)?;
    let Reply::Admitted(Admission { holder, jail }) = reply else {
        return Err(Error::NotRunning);
    };

    let cgroup = exec
        .cgroup
        .map_or(CgroupEntry::NoCgroup, CgroupEntry::Existing);
    let spawn = Spawn::new(cgroup, &exec.options);
    // gVisor's processes have the groups of the container's first process, and can give an exec no others.
    let user = exec.context.outside_user(exec.hardened.process().user());
    let mut groups = user.additional_gids().clone().unwrap_or_default();
    groups.push(user.gid());
    let groups = jail.ids.inner_groups(&groups);
    let command = sealing.command(exec.hardened, exec.options, groups, false)?;
    let title = exec
        .hardened
        .process()
        .args()
        .as_deref()
        .unwrap_or_default();
    let enter_namespaces = || {
        let entered = move_into_thread_name_spaces(holder.as_fd(), ThreadNameSpaceType::PROCESS_ID);
        Ok(entered.or_cannot("enter the container")?)
    };
    let (attendant, _) =
        StandIn::start(spawn, title, enter_namespaces, Task::Exec { jail, command })?;
    let (child, waiting) = attendant.await_seal(None)?;

    warden.send(&waiting).map_err(control::Error::from)?;
    control::next_reply::<()>(&warden)?;
    Ok(child)
}
