//! Another command, in the same machine and under the same seal.

use agentrt_linux::Context;
use agentrt_protocol::control::{self, Reply, Request};
use agentrt_protocol::{Channel, Fd};

use super::EXEC_SOCKET;
use super::jail::Jail;
use super::messages::{Attachment, Task};
use crate::native::elsewhere;
use crate::spawn::Spawn;
use crate::stand_in::messages::Admission;
use crate::stand_in::{self, StandIn, streams};
use crate::{Child, Error, Exec, Result};

pub(super) fn exec(exec: Exec<'_>) -> Result<Child> {
    let spawn = Spawn::new(exec.cgroup_entry(), &exec.options);
    let (reply, warden) = control::ask(exec.control_socket, &Request::Exec(exec.rewrites), None)?;
    let Reply::Admitted(Admission::<Jail> { holder, jail }) = reply else {
        return Err(Error::NotRunning);
    };

    // The hub carries the command's streams, and its attendant's channel into the guest.
    let process = exec.hardened.process();
    let streams =
        streams::open(exec.options.streams, process).or_cannot("open the command's streams")?;
    let terminal = streams::terminal_among(&streams);
    let (attendants_end, hubs_end) = Channel::pair().or_cannot("make a channel")?;
    let attachment = Attachment {
        control: Fd::new(hubs_end),
        streams,
    };
    let hub = Channel::connect(&exec.state_dir.join(EXEC_SOCKET));
    hub.and_then(move |hub| hub.send(&attachment))
        .map_err(|_| Error::NotRunning)?;

    let command = elsewhere::describe_exec(exec.hardened, exec.context, exec.options.greeting);
    let task = stand_in::Task::Vm(Task::Exec {
        jail,
        command: command.into(),
        control: Fd::new(attendants_end),
        terminal,
    });
    let title = process.args().as_deref().unwrap_or_default();
    StandIn::beside(&holder, spawn, title, task)?.hand_to(&warden)
}
