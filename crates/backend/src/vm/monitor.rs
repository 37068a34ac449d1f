//! This backend's part in the warden: it lets each command go, and takes the guest's reports from the hub.

use std::io;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentrt_linux::Context;
use agentrt_protocol::control::Refusal;
use agentrt_protocol::{Channel, Event, Limit, Verdict};

use super::jail::Jail;
use super::messages::{Handover, Observation};
use crate::monitor::{admit, lock};
use crate::stand_in::execution::Attended;
use crate::stand_in::messages::{Admission, Waiting};
use crate::{Execution, Monitor, Refusals, Result, Supervisor};

/// How long the last reports may take to be recorded.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct VmMonitor {
    supervisor: Arc<dyn Supervisor>,
    /// The container's own command.
    first: Arc<Attended>,
    /// The same, until it is started.
    unstarted: Mutex<Option<Arc<Attended>>>,
    /// `None` once the container has ended.
    admission: Mutex<Option<Admission<Jail>>>,
    refusals: Arc<Mutex<Refusals>>,
    /// It is disconnected once all that the hub said has been recorded.
    recorded: Mutex<Receiver<()>>,
}

impl VmMonitor {
    pub fn new(handover: Handover, supervisor: Arc<dyn Supervisor>) -> Result<Self> {
        let hub: Channel = handover.observations.take().or_cannot("keep a channel")?;
        let refusals = Arc::<Mutex<Refusals>>::default();
        let (recording, recorded) = channel();
        let warden = supervisor.clone();
        let counts = refusals.clone();
        supervisor.clone().spawn(Box::new(move || {
            let _recording = recording;
            take_reports(&*warden, &hub, &counts)
        }));
        let holder = handover.first.pidfd.clone();
        let first = Attended::new(handover.first, 0).or_cannot("keep a channel")?;
        Ok(Self {
            supervisor,
            unstarted: Mutex::new(Some(first.clone())),
            first,
            admission: Mutex::new(Some(Admission {
                holder,
                jail: handover.jail,
            })),
            refusals,
            recorded: Mutex::new(recorded),
        })
    }
}

/// Until the hub stops listening, which also stops the machine.
fn take_reports(
    warden: &dyn Supervisor,
    hub: &Channel,
    counts: &Mutex<Refusals>,
) -> io::Result<()> {
    loop {
        let event = match hub.receive() {
            Ok(Some(Observation::Command(command))) => command.into(),
            Ok(Some(Observation::Denial { name, pid, command })) => Event::Syscall {
                verdict: Verdict::Deny,
                name,
                pid,
                command,
            },
            Ok(Some(Observation::Refusals(refusals))) => {
                *lock(counts) = refusals;
                continue;
            }
            Ok(None) => return Ok(()),
            // It was killed with the container, in the middle of a report.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(error),
        };
        warden.record_after(&mut || (), &event);
    }
}

impl Monitor for VmMonitor {
    fn first(&self) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        Ok(lock(&self.unstarted)
            .take()
            .ok_or(Refusal::AlreadyStarted)?)
    }

    fn admit_exec(&self, client: &Channel) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        let command: Waiting = admit(client, &self.admission)?;
        let number = command.id;
        Ok(Attended::new(command, number)?)
    }

    fn refusals(&self) -> Refusals {
        *lock(&self.refusals)
    }

    fn close(&self) {
        *lock(&self.admission) = None;
        // Either outcome of the wait lets the warden finish.
        let _ = lock(&self.recorded).recv_timeout(PATIENCE);
        if let Some(why) = self.first.last_words() {
            self.supervisor.end(Limit::Helper, why);
        }
    }
}
