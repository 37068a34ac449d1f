//! `--pidfd-socket`, by which an engine gets a handle on a new process that no reused pid can mislead.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use agentrt_linux::processes::open_pidfd;
use agentrt_linux::terminal::send_named;
use anyhow::{Context, Result};
use clap::Args;

use super::create;

#[derive(Args)]
pub struct WithPidfd<Verb: Args> {
    #[command(flatten)]
    pub verb: Verb,
    /// A Unix socket that is sent a pidfd of the process
    #[arg(long, value_name = "PATH")]
    pidfd_socket: Option<PathBuf>,
}

pub struct PidfdSocket(Option<OwnedFd>);

impl<Verb: Args> WithPidfd<Verb> {
    /// It connects now, so that a wrong path leaves no process behind.
    pub fn connect(self) -> Result<(Verb, PidfdSocket)> {
        let socket = self
            .pidfd_socket
            .as_deref()
            .map(create::connect)
            .transpose()?;
        Ok((self.verb, PidfdSocket(socket)))
    }
}

impl PidfdSocket {
    /// `pid` is our child. runc names a container's first process `standard`, and an exec's `setns`.
    pub fn send(self, name: &str, pid: i32) -> Result<()> {
        match self.0 {
            Some(socket) => open_pidfd(pid)
                .and_then(|pidfd| send_named(socket, name, &pidfd))
                .context("cannot send the pidfd"),
            None => Ok(()),
        }
    }
}
