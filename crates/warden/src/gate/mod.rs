//! The warden's end of the gate. The gate reads hostile bytes, so it is believed only about the
//! network, and nothing here waits on it without a limit.
//!
//! Most short containers send no packet, so the gate's process starts when it is first needed. Until then
//! the warden holds its sockets. It never reads them, and only sees that something has arrived.

mod process;

use std::io;
use std::net::IpAddr;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use agentrt_linux::fd::{is_readable, wait};
use agentrt_protocol::control::{Refusal, Reply, SharedNetwork};
use agentrt_protocol::gate::{FromGate, GateConfig, Loan, Opening, Sides, ToGate};
use agentrt_protocol::{Channel, Event, Fd};
use rustix::event::{PollFd, PollFlags};

use crate::lock;
use crate::policy_file::PolicyFile;
use crate::subscribers::Subscribers;
use crate::waker::Waker;
use process::Process;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a gate that was told to finish gets to send its last events.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(2);

type Answer = Result<(), String>;

pub(crate) struct Gate {
    id: String,
    /// Here until the process starts.
    opening: Mutex<Option<(Box<Opening>, Vec<Loan>)>>,
    /// The process, or why there will be none.
    process: OnceLock<Result<Process, String>>,
    /// Tells the listening thread that another has started the process.
    started: Waker,
    /// For the start record: that only the explicit proxy works.
    pub note: Option<String>,
    /// Held from a request to its answer. The listening thread passes each answer on through `answer`.
    answers: Mutex<Receiver<Answer>>,
    answer: SyncSender<Answer>,
    network: Mutex<SharedNetwork>,
    /// The session, as the policy file names it.
    shown_id: String,
    /// The operators who run `agentrt watch`.
    watchers: Subscribers,
    /// The wardens of the containers that share this network.
    pub leases: Subscribers,
}

impl Gate {
    /// Sets up the inner network. If the gate could refuse what it is given, or must take connections from
    /// outside, it starts now, so that `create` fails with it.
    pub fn new(id: &str, config: GateConfig, sides: Sides, loans: Vec<Loan>) -> io::Result<Self> {
        let starts_now =
            !loans.is_empty() || config.network.ca_file.is_some() || config.has_ports();
        let prepared = agentrt_gate::prepare(config, sides).map_err(io::Error::other)?;
        let Opening { config, sides, .. } = &prepared.opening;
        let network = SharedNetwork {
            inner: sides.inner.clone(),
            session: id.into(),
            policy: config.network.describe(&config.session),
            network: config.network.clone(),
            secrets: config.secrets.clone(),
            authority: Some(prepared.authority),
        };
        let (answer, answers) = sync_channel(1);
        let gate = Self {
            id: id.into(),
            shown_id: config.session.clone(),
            opening: Some((Box::new(prepared.opening), loans)).into(),
            process: OnceLock::new(),
            started: Waker::new()?,
            note: prepared.no_capture.map(|why| {
                format!("only clients that use the proxy variables reach the network: {why}")
            }),
            answers: answers.into(),
            answer,
            network: network.into(),
            watchers: Subscribers::default(),
            leases: Subscribers::default(),
        };
        if starts_now {
            gate.process()?;
        }
        Ok(gate)
    }

    /// The first call starts it.
    fn process(&self) -> io::Result<&Process> {
        let process = self.process.get_or_init(|| {
            let (opening, loans) = lock(&self.opening).take().ok_or("the gate has gone")?;
            self.started.wake();
            Process::start(&self.id, opening, loans).map_err(|error| error.to_string())
        });
        process
            .as_ref()
            .map_err(|why| io::Error::other(why.clone()))
    }

    /// The sockets on which the workload's first packet will wait, unless the process has them.
    fn unserved_sockets(&self) -> Option<Vec<Fd>> {
        let waiting = lock(&self.opening);
        let (opening, _) = waiting.as_ref()?;
        Some(opening.sockets.receiving())
    }

    /// Returns the process once the workload has sent something, or another thread has needed it.
    fn await_first_use(&self) -> io::Result<&Process> {
        if let Some(sockets) = self.unserved_sockets() {
            let mut sources = vec![PollFd::new(&self.started, PollFlags::IN)];
            sources.extend(sockets.iter().map(|it| PollFd::new(it, PollFlags::IN)));
            wait(&mut sources, None)?;
        }
        self.process()
    }

    /// `what` happened to the gate, followed by its last words, if it had any.
    pub fn explain(&self, what: &str) -> String {
        match self.process.get() {
            Some(Ok(process)) => process.transcript.explain(what),
            _ => what.into(),
        }
    }

    pub fn shared_network(&self) -> SharedNetwork {
        lock(&self.network).clone()
    }

    fn send(&self, message: &ToGate) -> io::Result<()> {
        self.process()?.send(message)
    }

    /// Sends a message that the gate answers with `Applied`.
    pub fn ask(&self, message: &ToGate) -> Result<(), Refusal> {
        let answers = lock(&self.answers);
        // An answer that came too late for its own request must not pass for this one's.
        while answers.try_recv().is_ok() {}
        if let Err(error) = self.send(message) {
            return Err(Refusal::Other(format!("the gate does not listen: {error}")));
        }
        let answer = answers
            .recv_timeout(PATIENCE)
            .unwrap_or_else(|_| Err("the gate does not answer".into()));
        answer.map_err(Refusal::Other)
    }

    /// Tells `client` of each network event, until it leaves. Meanwhile the gate holds denied attempts.
    pub fn serve_watcher(&self, client: Channel) {
        self.watchers.serve(client, |client| {
            self.send(&ToGate::Hold(true))?;
            client.send(&Reply::<()>::Done)
        });
        // A gate that has gone holds nothing.
        let _ = self.send(&ToGate::Hold(!self.watchers.is_empty()));
    }

    /// Shares the network with the container whose warden is `client`, until that leaves.
    pub fn serve_lease(&self, client: Channel) {
        let joined: Reply = Reply::Joined(Box::new(self.shared_network()));
        self.leases.serve(client, |client| client.send(&joined));
    }

    /// Handles what the gate says, until it exits. `record` gets each event with its count.
    pub fn listen(&self, record: impl Fn(&Event, u64), policy_file: &PolicyFile) -> io::Result<()> {
        let process = self.await_first_use()?;
        while let Some(message) = process.receive()? {
            match message {
                FromGate::Events(events) => {
                    for (event, count) in events.into_iter().filter(|it| is_the_gates(&it.0)) {
                        record(&event, count);
                        self.watchers.tell(&Reply::Seen(event, count));
                    }
                }
                FromGate::Held { host, port } => self.watchers.tell(&Reply::Held { host, port }),
                FromGate::Applied(network) => {
                    let answer = network
                        .map(|network| self.publish(policy_file, network.describe(&self.shown_id)));
                    // If one is waiting there already, nobody asked for this.
                    let _ = self.answer.try_send(answer);
                }
                FromGate::WantHostAddresses => {
                    self.send(&ToGate::HostAddresses(host_addresses()?))?
                }
                _ => return Err(out_of_turn()),
            }
        }
        Ok(())
    }

    fn publish(&self, policy_file: &PolicyFile, policy: String) {
        policy_file.set_network(policy.clone());
        self.leases.tell(&Reply::Policy(policy.clone()));
        lock(&self.network).policy = policy;
    }

    /// Has the gate send its last events and exit. `gone` hears when they have all been recorded.
    pub fn finish(&self, gone: &Receiver<()>) {
        if self
            .unserved_sockets()
            .is_some_and(|sockets| !sockets.iter().any(is_readable))
        {
            // Another thread may have started it meanwhile. If not, none can from now on.
            if self
                .process
                .set(Err("the container has ended".into()))
                .is_ok()
            {
                return;
            }
        }
        // If it has died, `gone` says so.
        let _ = self.send(&ToGate::Finish);
        if gone.recv_timeout(PATIENCE_AT_THE_END).is_err() {
            self.stop();
        }
    }

    /// Kills the gate, and waits for it.
    pub fn stop(&self) {
        if let Some(Ok(process)) = self.process.get() {
            process.stop();
        }
    }
}

/// A gate that has been taken over must not forge a command, an exit or a change of policy.
fn is_the_gates(event: &Event) -> bool {
    match event {
        Event::Dns { .. }
        | Event::Connect { .. }
        | Event::Ingress { .. }
        | Event::Http { .. }
        | Event::Secret { .. }
        | Event::Dropped { .. } => true,
        Event::Limit { reason, .. } => reason.is_the_gates(),
        _ => false,
    }
}

fn host_addresses() -> io::Result<Vec<IpAddr>> {
    let address = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
        v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(address).collect())
}

fn out_of_turn() -> io::Error {
    io::Error::other("the gate spoke out of turn")
}

#[cfg(test)]
mod tests {
    use agentrt_protocol::{Limit, Verdict};

    use super::*;

    #[test]
    fn the_gate_is_believed_only_about_the_network() {
        assert!(is_the_gates(&Event::limit(Limit::DnsRate, "")));
        assert!(is_the_gates(&Event::Ingress {
            port: 80,
            peer: [10, 0, 0, 1].into()
        }));
        for forged in [
            Event::limit(Limit::Timeout, ""),
            Event::limit("made up".into(), ""),
            Event::Exit {
                status: Some(0),
                reason: None,
            },
            Event::Policy {
                verdict: Verdict::Allow,
                rule: "a.test".into(),
            },
        ] {
            assert!(!is_the_gates(&forged), "{forged:?}");
        }
    }
}
