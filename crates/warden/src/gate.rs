//! The warden's end of the gate. The gate reads hostile bytes, so it is believed only about the
//! network, and nothing here waits on it without a limit.

use std::io;
use std::net::IpAddr;
use std::process::Child;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use agentrt_protocol::control::{Refusal, Reply, SharedNetwork};
use agentrt_protocol::gate::{FromGate, GateConfig, Loan, Sides, ToGate};
use agentrt_protocol::helper::{Helper, Transcript};
use agentrt_protocol::{Channel, Event};
use tracing::{Level, debug};

use crate::lock;
use crate::policy_file::PolicyFile;
use crate::subscribers::Subscribers;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a gate that was told to finish gets to send its last events.
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(2);

type Answer = Result<(), String>;

pub(crate) struct Gate {
    process: Mutex<Child>,
    channel: Channel,
    transcript: Transcript,
    /// Held for a whole message, so that two are never mixed.
    sending: Mutex<()>,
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
    /// Starts the gate's process, and does not wait for it.
    pub fn start(id: &str, config: Box<GateConfig>, sides: Sides) -> io::Result<Self> {
        let Helper {
            process,
            channel,
            transcript,
        } = Helper::gate(id)?;
        channel.stream().set_write_timeout(Some(PATIENCE))?;
        let network = SharedNetwork {
            inner: sides.inner.clone(),
            session: id.into(),
            policy: config.network.describe(&config.session),
            network: config.network.clone(),
            secrets: config.secrets.clone(),
            authority: None,
        };
        let (answer, answers) = sync_channel(1);
        let gate = Self {
            process: process.into(),
            channel,
            transcript,
            sending: Mutex::new(()),
            answers: answers.into(),
            answer,
            network: network.into(),
            shown_id: config.session.clone(),
            watchers: Subscribers::default(),
            leases: Subscribers::default(),
        };
        gate.send(&ToGate::Open(config, sides))?;
        Ok(gate)
    }

    /// Waits until the inner network is set up. If only the explicit proxy works there, that is added
    /// to the start record, which is the first of `events`.
    pub fn await_opened(&self, events: &mut [Event]) -> io::Result<()> {
        let FromGate::Opened {
            authority,
            no_capture,
        } = self.next_in_setup()?
        else {
            return Err(out_of_turn());
        };
        lock(&self.network).authority = Some(authority);
        if let (Some(why), Some(Event::Start { notes, .. })) = (no_capture, events.first_mut()) {
            notes.push(format!(
                "only clients that use the proxy variables reach the network: {why}"
            ));
        }
        Ok(())
    }

    /// Waits until the gate is confined, and only then gives it the secrets.
    pub fn await_ready(&self, loans: Vec<Loan>) -> io::Result<()> {
        let FromGate::Ready = self.next_in_setup()? else {
            return Err(out_of_turn());
        };
        if tracing::enabled!(Level::DEBUG) {
            for line in self.transcript.news().lines() {
                debug!("the gate says {line:?}");
            }
        }
        if loans.is_empty() {
            return Ok(());
        }
        self.send(&ToGate::Lend(loans))?;
        match self.next_in_setup()? {
            FromGate::Applied(answer) => answer.map(drop).map_err(io::Error::other),
            _ => Err(out_of_turn()),
        }
    }

    fn next_in_setup(&self) -> io::Result<FromGate> {
        match self.channel.receive()? {
            Some(FromGate::Failed(problem)) => Err(io::Error::other(problem)),
            Some(message) => Ok(message),
            None => Err(io::Error::other(
                self.explain("the gate died while it was being set up"),
            )),
        }
    }

    /// `what` happened to the gate, followed by its last words, if it had any.
    pub fn explain(&self, what: &str) -> String {
        self.transcript.explain(what)
    }

    pub fn shared_network(&self) -> SharedNetwork {
        lock(&self.network).clone()
    }

    fn send(&self, message: &ToGate) -> io::Result<()> {
        let _sending = lock(&self.sending);
        self.channel.send(message)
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
        while let Some(message) = self.channel.receive()? {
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
        // If it has died, `gone` says so.
        let _ = self.send(&ToGate::Finish);
        if gone.recv_timeout(PATIENCE_AT_THE_END).is_err() {
            self.stop();
        }
    }

    /// Kills the gate, and waits for it.
    pub fn stop(&self) {
        let mut process = lock(&self.process);
        // These fail only for a process that has been waited for already.
        let _ = process.kill().and_then(|()| process.wait());
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.stop();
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
