//! Answers one connection to the control socket. Only the container's owner can reach the socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use std::time::Instant;

use agentrt_policy::Rule;
use agentrt_protocol::control::{Follow, Reply, Request};
use agentrt_protocol::gate::ToGate;
use agentrt_protocol::launch::{Go, Report};
use agentrt_protocol::{Channel, Event, Verdict};

use crate::gate::Gate;
use crate::{Warden, lock, watch};

const ENDED: &str = "container not running";

pub(crate) fn serve(warden: &Arc<Warden>, client: Channel) {
    let Ok(Some((request, fds))) = client.receive_with() else {
        return;
    };
    let answer = match (request, gate(warden)) {
        (Request::Start, _) => return launch(warden, &client, start(warden)),
        (Request::Exec(rewrites), _) => {
            return launch(warden, &client, exec(warden, &client, rewrites));
        }
        (Request::Stop, _) => {
            warden.members.kill();
            if let Some(stoppers) = &mut *lock(&warden.stoppers) {
                return stoppers.push(client);
            }
            Ok(())
        }
        (_, Err(refusal)) => Err(refusal),
        (Request::Allow(rule), Ok(gate)) => change(warden, gate, Verdict::Allow, rule),
        (Request::Revoke(rule), Ok(gate)) => change(warden, gate, Verdict::Deny, rule),
        (Request::Lend(loans), Ok(gate)) => gate.ask(&ToGate::Lend(loans)),
        (Request::Trust, Ok(gate)) => gate.trust(&fds),
        (Request::Watch, Ok(gate)) => {
            gate.watchers.attend(client, |client| {
                gate.send(&ToGate::Hold(true))?;
                client.send(&Reply::Done)
            });
            let _ = gate.send(&ToGate::Hold(!gate.watchers.is_empty()));
            return;
        }
        (Request::Join, Ok(gate)) => {
            let pair = Reply::Joined(Box::new(gate.pair()));
            gate.leases.attend(client, |client| {
                client.send_with(&pair, &[gate.inner.as_fd()])
            });
            return warden.bell.ring();
        }
    };
    reply(&client, answer);
}

fn reply(client: &Channel, answer: Result<(), String>) {
    let _ = client.send(&answer.map_or_else(Reply::Refused, |()| Reply::Done));
}

/// The channel to a process that waits to be sealed.
type Waiting = (Channel, Arc<watch::Origin>);

fn launch(warden: &Arc<Warden>, client: &Channel, waiting: io::Result<Waiting>) {
    let _answering = warden.answering.read();
    let launched = waiting.and_then(|(process, origin)| let_go(warden, &process, origin));
    reply(client, launched.map_err(|error| error.to_string()));
}

fn gate(warden: &Warden) -> Result<&Gate, String> {
    let elsewhere = "this container shares another's network, so name that one";
    warden.gate.as_ref().ok_or_else(|| elsewhere.into())
}

fn change(warden: &Warden, gate: &Gate, verdict: Verdict, rule: Rule) -> Result<(), String> {
    let event = Event::Policy {
        verdict,
        rule: rule.to_string(),
    };
    gate.ask(&match verdict {
        Verdict::Allow => ToGate::Allow(rule),
        Verdict::Deny => ToGate::Revoke(rule),
    })?;
    warden.journal.write_now(&[event]).map_err(|error| {
        warden.lose_log(&error);
        error.to_string()
    })
}

fn start(warden: &Warden) -> io::Result<Waiting> {
    let init = lock(&warden.unstarted).take();
    let init = init.ok_or_else(|| io::Error::other("the container has been started already"))?;
    Ok((init, warden.origins.first(warden.members.pid())?))
}

fn exec(warden: &Arc<Warden>, client: &Channel, rewrites: Vec<Event>) -> io::Result<Waiting> {
    {
        let seal = lock(&warden.seal);
        let seal = seal.as_ref().filter(|_| warden.ended_by.get().is_none());
        let fds: Vec<_> = seal
            .ok_or_else(|| io::Error::other(ENDED))?
            .iter()
            .map(AsFd::as_fd)
            .collect();
        client.send_with(&Reply::Admitted, &fds)?;
    }
    warden.record_rewrites(rewrites);
    let (Follow { pid }, fds) = client.receive_with()?.ok_or(io::ErrorKind::UnexpectedEof)?;
    let [pidfd, process] = <[OwnedFd; 2]>::try_from(fds).map_err(|_| io::ErrorKind::InvalidData)?;
    let process = Channel::from(process);
    // One whose command is missing may have said so and exited already.
    let origin = warden.origins.exec(pid).map_err(|error| {
        let _ = agentrt_sys::process::signal(pidfd.as_fd(), libc::SIGKILL);
        match process.receive() {
            Ok(Some(Report::Failed(problem))) => io::Error::other(problem),
            _ => error,
        }
    })?;
    if let Some(allowed) = warden.limits.exec_timeout {
        let origin = Arc::clone(&origin);
        warden.spawn(move |warden| {
            origin.limit(warden, &pidfd, allowed);
            Ok(())
        });
    }
    Ok((process, origin))
}

/// Has `process` seal itself, and returns once its command runs.
fn let_go(warden: &Arc<Warden>, process: &Channel, origin: Arc<watch::Origin>) -> io::Result<()> {
    // An exec can come before `start`, and must not outlive the deadline either.
    if warden.started.set(Instant::now()).is_ok() {
        warden.bell.ring();
    }
    // If it has failed, its report says why.
    let _ = process.send(&Go);
    let mut unsealed = Some(origin);
    loop {
        match process.receive_with()? {
            Some((Report::Waiting, _)) => {}
            Some((Report::Sealed, mut fds)) => {
                let (origin, listener) = unsealed
                    .take()
                    .zip(fds.pop())
                    .ok_or(io::ErrorKind::InvalidData)?;
                warden.spawn(move |warden| watch::follow_listener(warden, listener, &origin));
            }
            Some((Report::Failed(problem), _)) => return Err(io::Error::other(problem)),
            None if unsealed.is_none() => return Ok(()),
            _ => return Err(io::Error::other("the process died before its command ran")),
        }
    }
}
