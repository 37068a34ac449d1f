//! The process that starts each command, and is its parent. Init has threads, and so cannot fork.

use std::io;
use std::path::Path;
use std::sync::Mutex;

use agentrt_linux::Context;
use agentrt_linux::child::shell_status;
use agentrt_protocol::{Channel, Fd};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::root::ROOT;
use super::supervisor::cgroup;
use crate::monitor::lock;
use crate::native::elsewhere::{Command, Container, Kernel, Wiring};
use crate::native::{Admission, Entered, Handover};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
enum Request {
    First {
        container: Container,
        command: Box<Command>,
        wiring: Wiring,
        writable: Vec<Fd>,
    },
    Exec {
        command: Box<Command>,
        wiring: Wiring,
        admission: Admission,
    },
    Reap(i32),
}

/// Init's end of the channel to it. Whoever asks holds the lock until the answer has come.
pub(super) struct Launcher(Mutex<Channel>);

impl Launcher {
    pub fn fork() -> Result<Self> {
        let (ours, theirs) = Channel::pair().or_cannot("make a channel")?;
        let forked = agentrt_sys::process::fork(move || match answer(&theirs) {
            Ok(()) => 0,
            Err(error) => super::give_up(format_args!("the launcher has failed: {error}")),
        });
        forked.or_cannot("start the launcher")?;
        Ok(Self(Mutex::new(ours)))
    }

    /// Returns the process's pid, a pidfd of it, and what its monitor needs.
    pub fn first(
        &self,
        container: Container,
        command: Box<Command>,
        wiring: Wiring,
        writable: Vec<Fd>,
    ) -> Result<(i32, Fd, Handover)> {
        self.ask(Request::First {
            container,
            command,
            wiring,
            writable,
        })
    }

    pub fn exec(
        &self,
        command: Box<Command>,
        wiring: Wiring,
        admission: Admission,
    ) -> Result<Entered> {
        self.ask(Request::Exec {
            command,
            wiring,
            admission,
        })
    }

    /// The status of the process `pid`, which has exited, as a shell gives it.
    pub fn reap(&self, pid: i32) -> Result<u8> {
        self.ask(Request::Reap(pid))
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let channel = lock(&self.0);
        let sent = channel.send(&request);
        // The command's streams must end with the command.
        drop(request);
        match sent.and_then(|()| channel.receive::<std::result::Result<T, String>>()) {
            Ok(Some(answer)) => answer.map_err(Error::Reported),
            Ok(None) | Err(_) => super::give_up("the launcher has died"),
        }
    }
}

fn answer(init: &Channel) -> io::Result<()> {
    fn reply(init: &Channel, outcome: Result<impl Serialize>) -> io::Result<()> {
        init.send(&outcome.map_err(|error| error.to_string()))
    }
    let cgroup = cgroup();
    let mut kernel = None;
    while let Some(request) = init.receive()? {
        match (request, &kernel) {
            (
                Request::First {
                    container,
                    command,
                    wiring,
                    writable,
                },
                _,
            ) => {
                let kernel = kernel.insert(Kernel {
                    container,
                    cgroup: &cgroup,
                    state_dir: Path::new("/"),
                });
                let writable = writable
                    .into_iter()
                    .map(Fd::take)
                    .collect::<io::Result<_>>()?;
                reply(
                    init,
                    kernel.launch_first(*command, wiring, ROOT.into(), writable),
                )?;
            }
            (
                Request::Exec {
                    command,
                    wiring,
                    admission,
                },
                Some(kernel),
            ) => {
                reply(init, kernel.launch_exec(*command, wiring, admission))?;
            }
            (Request::Exec { .. }, None) => reply(init, Result::<()>::Err(Error::NotRunning))?,
            (Request::Reap(pid), _) => {
                let status = waitpid(Pid::from_raw(pid), WaitOptions::empty())?;
                let status = status.map_or(1, |(_, status)| shell_status(status.as_raw()));
                reply(init, Ok(status))?;
            }
        }
    }
    Ok(())
}
