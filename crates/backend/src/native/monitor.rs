//! This backend's part in the warden: it has each process seal itself, and records what it then does.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use agentrt_linux::fd::wait_readable;
use agentrt_linux::{Context, processes};
use agentrt_protocol::control::Refusal;
use agentrt_protocol::launch::{Go, Report};
use agentrt_protocol::{Channel, Fd};
use tracing::debug;

use super::messages::{Admission, Entered, Handover};
use super::recorder::{Origin, Recorder};
use crate::monitor::{admit, lock};
use crate::{Execution, Monitor, Result, Supervisor};

pub struct NativeMonitor {
    recorder: Arc<Recorder>,
    /// The first process, until it is started.
    unstarted: Mutex<Option<Entered>>,
    /// `None` once the container has ended.
    admission: Mutex<Option<Admission>>,
}

impl NativeMonitor {
    pub fn new(handover: Handover, supervisor: Arc<dyn Supervisor>) -> Result<Self> {
        let first = Entered {
            pid: supervisor.processes().init_pid(),
            pidfd: handover.admission.init.clone(),
            channel: handover.channel,
        };
        let recorder = Arc::new(Recorder::new(supervisor, handover.errnos));
        if let Some(group) = handover.fanotify {
            recorder
                .follow_fanotify(group)
                .or_cannot("record the container's commands")?;
        }
        Ok(Self {
            recorder,
            unstarted: Mutex::new(Some(first)),
            admission: Mutex::new(Some(handover.admission)),
        })
    }

    /// `None` once the container has ended.
    pub(crate) fn admission(&self) -> Option<Admission> {
        lock(&self.admission).clone()
    }

    pub(crate) fn follow(
        &self,
        process: Entered,
        is_first: bool,
    ) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        let channel: Channel = process.channel.take()?;
        let Ok(origin) = self.recorder.add_origin(process.pid, is_first) else {
            // One whose command is missing may have said so, and exited already.
            processes::kill(&process.pidfd);
            return Err(match channel.receive() {
                Ok(Some(Report::Failed(problem))) => Refusal::Other(problem),
                _ => died(),
            });
        };
        Ok(Arc::new(Unsealed {
            recorder: self.recorder.clone(),
            origin,
            pidfd: process.pidfd,
            channel,
        }))
    }
}

impl Monitor for NativeMonitor {
    fn first(&self) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        let first = lock(&self.unstarted).take();
        self.follow(first.ok_or(Refusal::AlreadyStarted)?, true)
    }

    fn admit_exec(&self, client: &Channel) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        self.follow(admit(client, &self.admission)?, false)
    }

    fn close(&self) {
        *lock(&self.admission) = None;
    }
}

/// A process that waits in the executor, and later the command that it became.
struct Unsealed {
    recorder: Arc<Recorder>,
    origin: Arc<Origin>,
    pidfd: Fd,
    channel: Channel,
}

impl Execution for Unsealed {
    fn number(&self) -> u32 {
        self.origin.number
    }

    fn run(&self) -> std::result::Result<(), Refusal> {
        // If the process has failed, its report says why.
        let _ = self.channel.send(&Go);
        let mut is_sealed = false;
        loop {
            match self.channel.receive()? {
                Some(Report::Sealed { listener }) if !is_sealed => {
                    debug!(origin = self.origin.number, "a process has sealed itself");
                    self.recorder
                        .follow_seccomp(listener.take()?, self.origin.clone());
                    is_sealed = true;
                }
                Some(Report::Failed(problem)) => return Err(Refusal::Other(problem)),
                // `execve` has closed the channel.
                None if is_sealed => return Ok(()),
                _ => return Err(died()),
            }
        }
    }

    fn ends_before(&self, deadline: Option<Instant>) -> bool {
        wait_readable(&self.pidfd, deadline)
    }

    fn kill(&self) {
        self.origin.kill(self.recorder.processes());
    }
}

fn died() -> Refusal {
    Refusal::Other("the process died before its command ran".into())
}
