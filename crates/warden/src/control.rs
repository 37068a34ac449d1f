//! Answers one connection to the control socket. Only the container's owner can reach the socket.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;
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
    let Ok(Some(request)) = client.receive() else {
        return;
    };
    let answer = match (request, gate(warden)) {
        (Request::Start, _) => start(warden).map_err(|error| error.to_string()),
        (Request::Exec(rewrites), _) => match exec(warden, &client, &rewrites) {
            Ok(()) => return,
            Err(error) => Err(error.to_string()),
        },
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
    let _ = client.send(&answer.map_or_else(Reply::Refused, |()| Reply::Done));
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
        warden.end("log", &error);
        error.to_string()
    })
}

fn start_clock(warden: &Warden) {
    warden.started.get_or_init(Instant::now);
    warden.bell.ring();
}

fn start(warden: &Arc<Warden>) -> io::Result<()> {
    let init = lock(&warden.unstarted).take();
    let init = init.ok_or_else(|| io::Error::other("the container has been started already"))?;
    start_clock(warden);
    init.send(&Go)?;
    let mut sealed = false;
    loop {
        match init.receive_with()? {
            Some((Report::Sealed, mut fds)) => {
                let listener = fds.pop().ok_or(io::ErrorKind::InvalidData)?;
                warden.spawn(move |warden| watch::follow(warden, listener, 0, None));
                sealed = true;
            }
            Some((Report::Failed(problem), _)) => return Err(io::Error::other(problem)),
            None if sealed => return Ok(()),
            _ => {
                return Err(io::Error::other(
                    "the container died before its command ran",
                ));
            }
        }
    }
}

fn exec(warden: &Arc<Warden>, client: &Channel, rewrites: &[Event]) -> io::Result<()> {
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
    // An exec can come before `start`, and must not outlive the deadline either.
    start_clock(warden);
    for rewrite in rewrites {
        warden.record(rewrite, 1);
    }
    let Some((Follow { pid }, fds)) = client.receive_with()? else {
        return Ok(());
    };
    let [pidfd, listener] =
        <[OwnedFd; 2]>::try_from(fds).map_err(|_| io::ErrorKind::InvalidData)?;
    let origin = warden.execs.fetch_add(1, Ordering::Relaxed) + 1;
    let limit = warden
        .limits
        .exec_timeout
        .map(|allowed| watch::TimeLimit::new(pid, pidfd, allowed));
    if let Err(error) = watch::follow(warden, listener, origin, limit) {
        warden.end("helper", error);
    }
    Ok(())
}
