//! Answers one seccomp listener: the first process's or an exec's, with all their descendants.
//!
//! A call comes here if it runs a program, or if the filter denies it. The filter has decided, so
//! nothing that is read from the workload's memory can allow more. It only fills in the record.

mod family;
mod request;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use agentrt_policy::format_duration;
use agentrt_protocol::{Event, Verdict};
use agentrt_seal::syscall::Arch;
use agentrt_sys::seccomp::{Call, Listener};
use rustix::event::{PollFd, PollFlags};

use crate::members::signal_listed;
use crate::{Warden, proc, readable, wait};
use family::Family;
use request::Request;

/// `limits.exec_timeout`, for one exec.
pub(crate) struct TimeLimit {
    pid: i32,
    pidfd: OwnedFd,
    allowed: Duration,
    began: Instant,
}

impl TimeLimit {
    pub fn new(pid: i32, pidfd: OwnedFd, allowed: Duration) -> Self {
        Self {
            pid,
            pidfd,
            allowed,
            began: Instant::now(),
        }
    }
}

/// Returns when the last process under the filter has gone.
pub(crate) fn follow(
    warden: &Warden,
    listener: OwnedFd,
    origin: u32,
    mut limit: Option<TimeLimit>,
) -> io::Result<()> {
    let listener = Listener::new(listener);
    let mut family = Family::default();
    loop {
        let deadline = limit
            .as_ref()
            .and_then(|limit| limit.began.checked_add(limit.allowed));
        let mut fds = [PollFd::new(&listener, PollFlags::IN)];
        wait(&mut fds, deadline)?;
        let ready = fds[0].revents();
        if let Some(limit) = limit.take_if(|_| deadline.is_some_and(|it| Instant::now() >= it)) {
            enforce(warden, &limit, origin, &family);
        }
        if ready.contains(PollFlags::IN) {
            match listener
                .receive()
                .and_then(|call| answer(warden, &listener, &call, origin, &mut family))
            {
                // The caller was killed meanwhile.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {}
                answered => answered?,
            }
        } else if ready.contains(PollFlags::HUP) {
            return Ok(());
        }
    }
}

fn answer(
    warden: &Warden,
    listener: &Listener,
    call: &Call,
    origin: u32,
    family: &mut Family,
) -> io::Result<()> {
    let native = call.arch == Arch::NATIVE.audit();
    let name = Arch::NATIVE.name(call.number).filter(|_| native);
    let Ok((process, pid)) = proc::process_of(call.thread) else {
        return listener.fail(call, libc::EAGAIN);
    };
    if let Some(name @ ("execve" | "execveat")) = name {
        let Request { path, argv, cwd } = match Request::read(call, name == "execveat") {
            Ok(request) => request,
            Err(errno) => return listener.fail(call, errno),
        };
        let id = warden.commands.fetch_add(1, Ordering::Relaxed) + 1;
        let parent = family.begin(process, id);
        warden.record(
            &Event::Exec {
                argv,
                path,
                cwd,
                pid,
                id,
                parent,
                origin,
            },
            1,
        );
        return listener.proceed(call);
    }
    let errno = warden.errnos.get(&call.number).filter(|_| native);
    let name = match name {
        Some(name) => name.into(),
        None if native && call.number < 1 << 30 => format!("unknown call {}", call.number),
        None => format!("foreign call {}", call.number & !(1 << 30)),
    };
    let command = family.command_of(process);
    warden.record(
        &Event::Syscall {
            verdict: Verdict::Deny,
            name,
            pid,
            command,
        },
        1,
    );
    listener.fail(call, errno.copied().unwrap_or(libc::ENOSYS))
}

/// Kills an exec that is still running, with what it started. One that ended in time may leave a
/// server behind.
fn enforce(warden: &Warden, limit: &TimeLimit, origin: u32, family: &Family) {
    if readable(&limit.pidfd, Some(Instant::now())) {
        return;
    }
    let is_its = |pid: &i32| {
        family.is_known(*pid) || proc::stat(*pid).is_ok_and(|it| it.session == limit.pid)
    };
    let list = || warden.members.list().into_iter().filter(is_its).collect();
    // Stopped first: a process whose parent dies can no longer be traced to it.
    for signal in [libc::SIGSTOP, libc::SIGSTOP, libc::SIGKILL] {
        signal_listed(list, signal);
    }
    warden.record_limit(
        "exec-timeout",
        format!("exec {origin} ran for {}", format_duration(limit.allowed)),
    );
}
