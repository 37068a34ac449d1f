//! The process that the engine takes for the container.
//!
//! An engine adds its network interface to this process's namespace, and looks for the container's files in its
//! root. The other kernel needs other namespaces than those, so it runs beneath this process, in the jail.

use std::io;
use std::os::fd::AsFd;

use agentrt_linux::child::shell_status;
use agentrt_linux::fd::open_path;
use agentrt_linux::{Context, mount};
use agentrt_protocol::Channel;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use rustix::process::{Pid, WaitOptions, wait};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Serialize;

use super::failing_to;
use super::jail::{ROOTFS, Site};
use super::messages::FromAttendant;
use crate::Result;

/// The caller has just built the jail, of which the launcher is to know `built`. `attend` runs in a child, and
/// returns the command's status. So does this.
pub(crate) fn hold(
    site: &Site,
    built: impl Serialize,
    launcher: &Channel,
    attend: impl FnOnce() -> Result<u8>,
) -> Result<u8> {
    rustix::process::setsid().or_cannot("start a session")?;
    look_like_the_container(site).or_cannot("make the container's namespaces")?;
    let told = launcher.send(&FromAttendant::Built(built));
    told.or_cannot("reach the launcher")?;

    // Pid 1 would lose a signal that it neither blocks nor handles.
    SigSet::all().thread_block().or_cannot("block signals")?;
    let attendant = agentrt_sys::process::fork(|| failing_to(launcher, attend()).into());
    let attendant = attendant.or_cannot("start the attendant")?;

    // Without root, the caller is the sandbox user already.
    let ids = &site.ids;
    agentrt_seal::confine::drop_privileges((ids.uid != 0).then_some((ids.uid, ids.gid)))?;
    Ok(follow(attendant).or_cannot("follow the attendant")?)
}

fn look_like_the_container(site: &Site) -> io::Result<()> {
    unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS)?;
    mount::change_root(open_path(ROOTFS)?)?;
    rustix::system::sethostname(site.hostname.as_bytes())?;
    let network = site.outer_network.as_ref().unwrap_or(&site.inner_network);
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
