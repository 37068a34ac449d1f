//! The recorder: a helper process that turns gVisor's trace into records of commands.
//!
//! The trace comes from a kernel that the workload can attack, so this process is confined as the gate is. It is
//! outside the container's cgroup, so that it can finish reading when the container has been killed.

#[cfg(feature = "fuzz")]
pub mod fuzz;
mod trace;
mod wire;

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use agentrt_linux::fd::{is_readable, wait};
use agentrt_policy::seccomp::RECORDER;
use agentrt_protocol::{Channel, Fd};
use agentrt_seal::confine::Confinement;
use rustix::event::{PollFd, PollFlags};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::{Deserialize, Serialize};

use crate::stand_in::messages::Invocation;
use trace::Trace;
pub(super) use wire::settings;

/// More than the kernel lets a message be, unless the host's `net.core.wmem_default` has been raised.
const LONGEST_MESSAGE: usize = 1 << 20;
/// Refused forks are reported no more often.
const SUMMING: Duration = Duration::from_secs(1);

/// From `create`.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub listener: Fd,
    /// Takes root's place.
    pub user: Option<(u32, u32)>,
}

/// From the warden: the process `pid` is about to run the container's own command, or an exec's.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    pub pid: u32,
    pub number: u32,
}

/// To the warden. No other record can be forged by a recorder that has been taken over.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Observation {
    Command(Invocation),
    /// So many events did not arrive.
    Lost(u64),
    /// So many new processes or threads were refused.
    RefusedForks(u64),
    /// gVisor has closed the trace.
    End,
}

/// The socket that runsc connects to, as the sandbox user.
pub(super) fn listen(path: &Path) -> io::Result<OwnedFd> {
    let listener = net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
    net::listen(&listener, 1)?;
    Ok(listener)
}

/// The whole life of the recorder. `create` is at the other end of the channel at first, and then the warden.
pub fn record(warden: Channel) -> io::Result<()> {
    let Some(Setup { listener, user }) = warden.receive()? else {
        return Ok(());
    };
    // It must not get the signals of the caller's terminal.
    rustix::process::setsid()?;
    Confinement::new(user, RECORDER)
        .and_then(|it| it.apply())
        .map_err(io::Error::other)?;

    // Before gVisor has started, only the death of `create` makes the channel readable.
    if await_either(&warden, &listener, None)?[0] {
        return Ok(());
    }
    let gvisor = net::accept_with(&listener, SocketFlags::CLOEXEC)?;
    drop(listener);
    let mut message = vec![0; LONGEST_MESSAGE];
    net::recv(&gvisor, &mut message, RecvFlags::empty())?;
    net::send(&gvisor, &wire::HANDSHAKE, SendFlags::NOSIGNAL)?;

    let mut trace = Trace::default();
    let mut next_sum = Instant::now();
    loop {
        let [_, has_message] = await_either(
            &warden,
            &gvisor,
            trace.has_refused_forks().then_some(next_sum),
        )?;
        // An origin is sent before its first command can run, so it is here by the time that command's message is.
        while is_readable(&warden) {
            match warden.receive::<Origin>()? {
                Some(origin) => trace.begin(origin.pid, origin.number),
                None => return Ok(()),
            }
        }
        if has_message {
            let (kept, length) = net::recv(&gvisor, &mut message, RecvFlags::TRUNC)?;
            if length == 0 {
                break;
            }
            // What was cut short counts as lost, like all else that makes no sense.
            let whole = if kept == length {
                &message[..length]
            } else {
                &[]
            };
            trace
                .read(whole)
                .iter()
                .try_for_each(|it| warden.send(it))?;
        }
        if trace.has_refused_forks() && Instant::now() >= next_sum {
            warden.send(&trace.sum_up())?;
            next_sum = Instant::now() + SUMMING;
        }
    }
    if trace.has_refused_forks() {
        warden.send(&trace.sum_up())?;
    }
    warden.send(&Observation::End)
}

/// Returns which of the two can be read.
fn await_either(
    one: impl AsFd,
    other: impl AsFd,
    deadline: Option<Instant>,
) -> io::Result<[bool; 2]> {
    let mut sources =
        [one.as_fd(), other.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
    wait(&mut sources, deadline)?;
    Ok(sources.map(|it| !it.revents().is_empty()))
}
