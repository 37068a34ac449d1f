//! A command of another kernel, as the warden reaches it through its attendant.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrt_linux::fd::{is_readable, wait_readable};
use agentrt_linux::processes;
use agentrt_protocol::control::Refusal;
use agentrt_protocol::{Channel, Fd};

use super::messages::{FromAttendant, ToAttendant, Waiting};
use crate::Execution;
use crate::monitor::lock;

/// How long an attendant gets to kill its command.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Attended {
    number: u32,
    /// See [`Waiting::id`].
    pub id: u32,
    pidfd: Fd,
    /// Whoever asks holds this until the answer has come.
    attendant: Mutex<Channel>,
}

impl Attended {
    pub fn new(command: Waiting, number: u32) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            number,
            id: command.id,
            pidfd: command.pidfd,
            attendant: Mutex::new(command.channel.take()?),
        }))
    }

    /// Once the attendant has exited: why the other kernel has failed, if it has.
    pub fn last_words(&self) -> Option<String> {
        let attendant = lock(&self.attendant);
        match is_readable(&*attendant).then(|| attendant.receive::<FromAttendant>()) {
            Some(Ok(Some(FromAttendant::Failed(why)))) => Some(why),
            _ => None,
        }
    }
}

impl Execution for Attended {
    fn number(&self) -> u32 {
        self.number
    }

    fn run(&self) -> Result<(), Refusal> {
        let attendant = lock(&self.attendant);
        // If the attendant has failed, its report says why.
        let _ = attendant.send(&ToAttendant::Go);
        match attendant.receive::<FromAttendant>()? {
            Some(FromAttendant::Running) => Ok(()),
            Some(FromAttendant::Failed(problem)) => Err(Refusal::Other(problem)),
            _ => Err(Refusal::Other(crate::Error::Died.to_string())),
        }
    }

    fn ends_before(&self, deadline: Option<Instant>) -> bool {
        wait_readable(&self.pidfd, deadline)
    }

    fn kill(&self) {
        // The command of an attendant that has gone is killed for that.
        let _ = lock(&self.attendant).send(&ToAttendant::Kill);
        if !self.ends_before(Some(Instant::now() + PATIENCE)) {
            processes::kill(&self.pidfd);
        }
    }
}
