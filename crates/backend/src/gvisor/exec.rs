//! Another command, in the same gVisor and under the same seal.

use agentrt_protocol::control::{self, Reply, Request};

use super::Sealing;
use super::jail::Jail;
use super::messages::Task;
use crate::spawn::Spawn;
use crate::stand_in::messages::Admission;
use crate::stand_in::{self, StandIn};
use crate::{Child, Error, Exec, Result};

pub(super) fn exec(sealing: &Sealing, exec: Exec<'_>) -> Result<Child> {
    let spawn = Spawn::new(exec.cgroup_entry(), &exec.options);
    let (reply, warden) = control::ask(exec.control_socket, &Request::Exec(exec.rewrites), None)?;
    let Reply::Admitted(Admission::<Jail> { holder, jail }) = reply else {
        return Err(Error::NotRunning);
    };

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
    let task = stand_in::Task::Gvisor(Task::Exec { jail, command });
    StandIn::beside(&holder, spawn, title, task)?.hand_to(&warden)
}
