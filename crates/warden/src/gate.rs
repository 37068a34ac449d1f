//! The warden's end of the gate. The gate reads hostile bytes, so it is believed only about the
//! network, and nothing here waits on it without a limit.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use agentrt_protocol::control::{Pair, Reply};
use agentrt_protocol::gate::{FromGate, GateConfig, Loan, ToGate};
use agentrt_protocol::{Channel, Event};

use crate::audience::Audience;
use crate::{Warden, lock, spawn_helper};

const PATIENCE: Duration = Duration::from_secs(10);

type Answer = Result<(), String>;

pub(crate) struct Gate {
    process: Mutex<Child>,
    channel: Channel,
    /// Held for a whole frame.
    sending: Mutex<()>,
    /// Held from a request to its answer.
    answers: Mutex<Receiver<Answer>>,
    answer: SyncSender<Answer>,
    pub inner: OwnedFd,
    pair: Mutex<Pair>,
    /// The session, as the policy file names it.
    shown_id: String,
    no_capture: Option<String>,
    pub watchers: Audience,
    /// The wardens of the containers that share this network.
    pub leases: Audience,
}

impl Gate {
    pub fn open(config: GateConfig, id: &str, inner: OwnedFd) -> io::Result<Self> {
        let (process, channel) = spawn_helper("gate", id)?;
        channel.stream().set_write_timeout(Some(PATIENCE))?;
        let pair = Pair {
            session: id.into(),
            policy: config.network.describe(&config.session),
            network: config.network.clone(),
            secrets: config.secrets.clone(),
            authority: None,
        };
        let (answer, answers) = sync_channel(1);
        let mut gate = Self {
            process: process.into(),
            channel,
            sending: Mutex::new(()),
            answers: answers.into(),
            answer,
            inner,
            pair: pair.into(),
            shown_id: config.session.clone(),
            no_capture: None,
            watchers: Audience::default(),
            leases: Audience::default(),
        };
        gate.channel
            .send_with(&ToGate::Open(Box::new(config)), &[gate.inner.as_fd()])?;
        let FromGate::Opened {
            authority,
            no_capture,
        } = gate.next_in_setup()?
        else {
            return Err(out_of_turn());
        };
        lock(&gate.pair).authority = Some(authority);
        gate.no_capture = no_capture;
        Ok(gate)
    }

    pub fn attach(
        &self,
        outer: Option<BorrowedFd<'_>>,
        resolv_conf: Option<OwnedFd>,
        hosts: Option<OwnedFd>,
    ) -> io::Result<()> {
        let message = ToGate::Attach {
            outer: outer.is_some(),
            resolv_conf: resolv_conf.is_some(),
            hosts: hosts.is_some(),
        };
        let files = resolv_conf.iter().chain(&hosts).map(AsFd::as_fd);
        self.channel.send_with(
            &message,
            &outer.into_iter().chain(files).collect::<Vec<_>>(),
        )
    }

    pub fn await_ready(&self, loans: Vec<Loan>) -> io::Result<()> {
        let FromGate::Ready = self.next_in_setup()? else {
            return Err(out_of_turn());
        };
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
            None => Err(io::Error::other("the gate died while it was being set up")),
        }
    }

    /// Adds to the start record that only the explicit proxy works, if so.
    pub fn note_fallback(&self, events: &mut [Event]) {
        if let (Some(why), Some(Event::Start { notes, .. })) =
            (&self.no_capture, events.first_mut())
        {
            notes.push(format!(
                "only clients that use the proxy variables reach the network: {why}"
            ));
        }
    }

    pub fn pair(&self) -> Pair {
        lock(&self.pair).clone()
    }

    pub fn send(&self, message: &ToGate) -> io::Result<()> {
        self.send_with(message, &[])
    }

    fn send_with(&self, message: &ToGate, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let _sending = lock(&self.sending);
        self.channel.send_with(message, fds)
    }

    /// Sends a message that the gate answers with `Applied`.
    pub fn ask(&self, message: &ToGate) -> Answer {
        self.ask_with(message, &[])
    }

    pub fn trust(&self, bundles: &[OwnedFd]) -> Answer {
        self.ask_with(
            &ToGate::Trust,
            &bundles.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
        )
    }

    fn ask_with(&self, message: &ToGate, fds: &[BorrowedFd<'_>]) -> Answer {
        let answers = lock(&self.answers);
        while answers.try_recv().is_ok() {}
        self.send_with(message, fds)
            .map_err(|error| format!("the gate does not listen: {error}"))?;
        answers
            .recv_timeout(PATIENCE)
            .map_err(|_| "the gate does not answer")?
    }

    /// Handles what the gate says, until it exits.
    pub fn listen(&self, warden: &Warden) -> io::Result<()> {
        while let Some(message) = self.channel.receive()? {
            match message {
                FromGate::Events(events) => {
                    for (event, count) in events.into_iter().filter(|it| is_the_gates(&it.0)) {
                        warden.record(&event, count);
                        self.watchers.tell(&Reply::Seen(event, count));
                    }
                }
                FromGate::Held { host, port } => self.watchers.tell(&Reply::Held { host, port }),
                FromGate::Applied(network) => {
                    let answer = network
                        .map(|network| self.publish(warden, network.describe(&self.shown_id)));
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

    fn publish(&self, warden: &Warden, policy: String) {
        warden.policy_file.set_network(policy.clone());
        self.leases.tell(&Reply::Policy(policy.clone()));
        lock(&self.pair).policy = policy;
    }

    /// Kills the gate, and waits for it.
    pub fn stop(&self) {
        let mut process = lock(&self.process);
        let _ = process.kill();
        let _ = process.wait();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.stop();
    }
}

fn is_the_gates(event: &Event) -> bool {
    match event {
        Event::Dns { .. }
        | Event::Connect { .. }
        | Event::Ingress { .. }
        | Event::Http { .. }
        | Event::Secret { .. }
        | Event::Dropped { .. } => true,
        Event::Limit { reason, .. } => ![
            "timeout",
            "exec-timeout",
            "memory",
            "pids",
            "disk",
            "log",
            "helper",
        ]
        .contains(&reason.as_str()),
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
