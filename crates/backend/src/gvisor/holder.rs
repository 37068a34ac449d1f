//! The process that the engine takes for the container.
//!
//! An engine adds its network interface to this process's namespace, and looks for the container's files in its
//! root. runsc needs other namespaces than those, so it runs beneath this process, in the jail.

use std::io;
use std::os::fd::AsFd;

use agentrt_linux::child::shell_status;
use agentrt_linux::fd::open_path;
use agentrt_linux::{Context, mount};
use agentrt_protocol::{Channel, Fd};
use agentrt_sys::namespace::{UnshareFlags, unshare};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::process::{Pid, WaitOptions, wait};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::jail::{self, Jail};
use super::messages::{First, FromAttendant};
use super::{attendant, failing_to, recorder};
use crate::Result;

/// Returns the command's status. The caller is the first process of a new pid namespace.
pub(super) fn hold(first: First, launcher: &Channel) -> Result<u8> {
    rustix::process::setsid().or_cannot("start a session")?;
    let jail = Jail::build(&first)?;
    let trace =
        recorder::listen(jail::TRACE_SOCKET.as_ref()).or_cannot("listen for gVisor's trace")?;
    look_like_the_container(&first).or_cannot("make the container's namespaces")?;
    let built = launcher.send(&FromAttendant::Built {
        jail: jail.clone(),
        trace: Fd::new(trace),
    });
    built.or_cannot("reach the launcher")?;

    // Pid 1 would lose a signal that it neither blocks nor handles.
    SigSet::all().thread_block().or_cannot("block signals")?;
    let attendant = agentrt_sys::process::fork(|| {
        let outcome = attendant::attend(jail, first.command, Some(first.signals), launcher);
        failing_to(launcher, outcome).into()
    });
    let attendant = attendant.or_cannot("start the attendant")?;

    // Without root, the caller is the sandbox user already.
    let ids = first.ids;
    agentrt_seal::confine::drop_privileges((ids.uid != 0).then_some((ids.uid, ids.gid)))?;
    Ok(follow(attendant).or_cannot("follow the attendant")?)
}

fn look_like_the_container(first: &First) -> io::Result<()> {
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)?;
    mount::change_root(open_path(jail::ROOTFS)?)?;
    rustix::system::sethostname(first.hostname.as_bytes())?;
    let network = first.outer_network.as_ref().unwrap_or(&first.inner_network);
    Ok(move_into_link_name_space(
        network.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?)
}

/// Passes signals on, and reaps orphans, until the attendant exits.
fn follow(attendant: Pid) -> io::Result<u8> {
    let signals = SignalFd::new(&SigSet::all())?;
    let pidfd = agentrt_linux::processes::open_pidfd(attendant.as_raw_nonzero().get())?;
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == attendant {
                return Ok(shell_status(status.as_raw()));
            }
        }
        // The kernel's own signals are about us.
        if let Some(signal) = signals.read_signal()?.filter(|it| it.ssi_code <= 0) {
            // If it has just exited, the next round reaps it.
            let _ = agentrt_sys::process::signal(pidfd.as_fd(), signal.ssi_signo as i32);
        }
    }
}
