//! This backend's part in the warden: it lets each command go, and takes the recorder's reports.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agentrt_linux::Context;
use agentrt_linux::fd::wait_readable;
use agentrt_protocol::control::Refusal;
use agentrt_protocol::helper::Transcript;
use agentrt_protocol::{Channel, Event, Fd, Limit};

use super::jail::Jail;
use super::memory;
use super::messages::Handover;
use super::recorder::{Observation, Origin};
use crate::monitor::{admit, lock};
use crate::stand_in::execution::Attended;
use crate::stand_in::messages::Admission;
use crate::{Execution, Monitor, Result, Supervisor};

/// How long the end of the trace and the end of the container may be apart.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct GvisorMonitor {
    supervisor: Arc<dyn Supervisor>,
    /// The container's own command.
    first: Arc<Attended>,
    is_started: AtomicBool,
    /// `None` once the container has ended.
    admission: Mutex<Option<Admission<Jail>>>,
    execs: AtomicU32,
    /// To the recorder.
    origins: Mutex<Channel>,
    /// It is disconnected once all that the recorder said has been recorded.
    recorded: Mutex<Receiver<()>>,
}

impl GvisorMonitor {
    pub fn new(handover: Handover, supervisor: Arc<dyn Supervisor>) -> Result<Self> {
        let keep = |channel: &Fd| {
            channel
                .clone()
                .take::<Channel>()
                .or_cannot("keep a channel")
        };
        let recorder = keep(&handover.recorder)?;
        let transcript = handover
            .recorders_transcript
            .take::<File>()
            .or_cannot("keep a transcript")?;
        let (recording, recorded) = channel();
        let warden = supervisor.clone();
        supervisor.clone().spawn(Box::new(move || {
            take_reports(&*warden, &recorder, &transcript.into())?;
            drop(recording);
            // A gVisor that has been taken over could close its trace, and go on.
            match wait_readable(warden.processes().init(), Some(Instant::now() + PATIENCE)) {
                true => Ok(()),
                false => Err(io::Error::other("gVisor has stopped its trace")),
            }
        }));
        if let Some(limit) = handover.memory {
            let warden = supervisor.clone();
            let gauge =
                memory::Gauge::new(supervisor.processes()).or_cannot("measure gVisor's memory")?;
            supervisor
                .clone()
                .spawn(Box::new(move || gauge.keep_within(limit, &*warden)));
        }
        Ok(Self {
            supervisor,
            admission: Mutex::new(Some(Admission {
                holder: handover.first.pidfd.clone(),
                jail: handover.jail,
            })),
            first: Attended::new(handover.first, 0).or_cannot("keep a channel")?,
            is_started: AtomicBool::new(false),
            execs: AtomicU32::new(0),
            origins: Mutex::new(keep(&handover.recorder)?),
            recorded: Mutex::new(recorded),
        })
    }

    /// The recorder must have this before the command can run.
    fn announce(&self, command: Arc<Attended>) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        let origin = Origin {
            pid: command.id,
            number: command.number(),
        };
        lock(&self.origins).send(&origin)?;
        Ok(command)
    }
}

/// Returns at the end of the trace.
fn take_reports(
    warden: &dyn Supervisor,
    recorder: &Channel,
    transcript: &Transcript,
) -> io::Result<()> {
    loop {
        let event = match recorder.receive()? {
            Some(Observation::Command(command)) => command.into(),
            Some(Observation::Lost(records)) => Event::Dropped {
                of: "exec".into(),
                records,
                reason: "gVisor's trace carries nothing that is over 200 KB, or is not UTF-8"
                    .into(),
            },
            Some(Observation::RefusedForks(count)) => Event::limit(
                Limit::Pids,
                format!("new processes or threads refused: {count}"),
            ),
            Some(Observation::End) => return Ok(()),
            None => return Err(io::Error::other(transcript.explain("the recorder died"))),
        };
        warden.record_after(&mut || (), &event);
    }
}

impl Monitor for GvisorMonitor {
    fn first(&self) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        match self.is_started.swap(true, Ordering::Relaxed) {
            true => Err(Refusal::AlreadyStarted),
            false => self.announce(self.first.clone()),
        }
    }

    fn admit_exec(&self, client: &Channel) -> std::result::Result<Arc<dyn Execution>, Refusal> {
        let command = admit(client, &self.admission)?;
        self.announce(Attended::new(
            command,
            self.execs.fetch_add(1, Ordering::Relaxed) + 1,
        )?)
    }

    fn close(&self) {
        *lock(&self.admission) = None;
        // The recorder may still be reading. Either outcome of the wait lets the warden finish.
        let _ = lock(&self.recorded).recv_timeout(PATIENCE);
        if let Some(why) = self.first.last_words() {
            self.supervisor.end(Limit::Helper, why);
        }
    }
}
