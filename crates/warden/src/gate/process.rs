//! A gate's process, and the channel to it.

use std::io;
use std::process::Child;
use std::sync::Mutex;

use agentrt_protocol::Channel;
use agentrt_protocol::gate::{FromGate, Loan, Opening, ToGate};
use agentrt_protocol::helper::{Helper, Transcript};
use tracing::{Level, debug};

use super::{PATIENCE, out_of_turn};
use crate::lock;

/// Dropping it ends the process.
pub(super) struct Process {
    child: Mutex<Child>,
    channel: Channel,
    pub transcript: Transcript,
    /// Held for a whole message, so that two are never mixed.
    sending: Mutex<()>,
}

impl Process {
    /// Returns once it is confined, and serves.
    pub fn start(id: &str, opening: Box<Opening>, loans: Vec<Loan>) -> io::Result<Self> {
        let helper = Helper::gate(id)
            .map_err(|error| io::Error::other(format!("cannot start the gate: {error}")))?;
        let process = Self {
            child: helper.process.into(),
            channel: helper.channel,
            transcript: helper.transcript,
            sending: Mutex::new(()),
        };
        process.channel.stream().set_write_timeout(Some(PATIENCE))?;
        process.send(&ToGate::Open(opening))?;
        // If it has failed already, its answer says why.
        let _ = process.send(&ToGate::Lend(loans));
        process.await_ready()?;
        if tracing::enabled!(Level::DEBUG) {
            for line in process.transcript.news().lines() {
                debug!("the gate says {line:?}");
            }
        }
        Ok(process)
    }

    fn await_ready(&self) -> io::Result<()> {
        match self.receive()? {
            Some(FromGate::Ready) => Ok(()),
            Some(FromGate::Failed(problem)) => Err(io::Error::other(problem)),
            Some(_) => Err(out_of_turn()),
            None => {
                let death = "the gate died while it was being set up";
                Err(io::Error::other(self.transcript.explain(death)))
            }
        }
    }

    pub fn send(&self, message: &ToGate) -> io::Result<()> {
        let _sending = lock(&self.sending);
        self.channel.send(message)
    }

    pub fn receive(&self) -> io::Result<Option<FromGate>> {
        self.channel.receive()
    }

    /// Kills it, and waits for it.
    pub fn stop(&self) {
        let mut child = lock(&self.child);
        // These fail only for a process that has been waited for already.
        let _ = child.kill().and_then(|()| child.wait());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
