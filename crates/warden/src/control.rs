//! Answers the control socket, which only the container's owner can reach.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Instant;

use agentrt_backend::{Execution, Monitor};
use agentrt_policy::{Rule, format_duration};
use agentrt_protocol::control::{Refusal, Reply, Request};
use agentrt_protocol::gate::ToGate;
use agentrt_protocol::{Channel, Event, Limit, Verdict};
use tracing::debug;

use crate::gate::Gate;
use crate::{Warden, lock};

/// Takes one connection, and serves it on a thread of its own.
pub(crate) fn accept(
    warden: &Arc<Warden>,
    monitor: &Arc<dyn Monitor>,
    socket: &UnixListener,
) -> io::Result<()> {
    let client = Channel::from(socket.accept()?.0);
    let monitor = monitor.clone();
    warden.guard(move |warden| {
        match client.receive() {
            Ok(Some(request)) => serve(warden, &*monitor, client, request),
            // It only wanted to know whether we are alive.
            Ok(None) => {}
            Err(error) => reply(&client, Err(error.into())),
        }
        Ok(())
    });
    Ok(())
}

fn serve(warden: &Arc<Warden>, monitor: &dyn Monitor, client: Channel, request: Request) {
    let gate = warden.gate.as_ref();
    match (request, gate) {
        (Request::Start, _) => run(warden, &client, monitor.first()),
        (Request::Exec(rewrites), _) => run(
            warden,
            &client,
            admit_exec(warden, monitor, &client, rewrites),
        ),
        (Request::Stop, _) => stop(warden, client),
        (_, None) => reply(&client, Err(Refusal::NetworkIsAnothers)),
        (Request::Allow(rule), Some(gate)) => {
            reply(&client, change_policy(warden, gate, Verdict::Allow, rule))
        }
        (Request::Revoke(rule), Some(gate)) => {
            reply(&client, change_policy(warden, gate, Verdict::Deny, rule))
        }
        (Request::Lend(loans), Some(gate)) => reply(&client, gate.ask(&ToGate::Lend(loans))),
        (Request::Trust(bundle), Some(gate)) => reply(&client, gate.ask(&ToGate::Trust(bundle))),
        (Request::Watch, Some(gate)) => gate.serve_watcher(client),
        (Request::Join, Some(gate)) => {
            gate.serve_lease(client);
            warden.waker.wake();
        }
    }
}

fn reply(client: &Channel, answer: Result<(), Refusal>) {
    let reply: Reply = match answer {
        Ok(()) => Reply::Done,
        Err(refusal) => Reply::Refused(refusal),
    };
    // A client that has gone needs no answer.
    let _ = client.send(&reply);
}

/// Lets a process go, and tells `client` once its command runs.
fn run(warden: &Warden, client: &Channel, execution: Result<Arc<dyn Execution>, Refusal>) {
    let _answering = warden.answering.read();
    let outcome = execution.and_then(|execution| {
        debug!(origin = execution.number(), "letting a process go");
        // An exec can come before `start`, and must not outlive the deadline either.
        if warden.started.set(Instant::now()).is_ok() {
            warden.waker.wake();
        }
        execution.run()
    });
    reply(client, outcome);
}

fn admit_exec(
    warden: &Arc<Warden>,
    monitor: &dyn Monitor,
    client: &Channel,
    rewrites: Vec<Event>,
) -> Result<Arc<dyn Execution>, Refusal> {
    if warden.ended_by.get().is_some() {
        return Err(Refusal::NotRunning);
    }
    let execution = monitor.admit_exec(client)?;
    warden.record_rewrites(rewrites);
    if let Some(allowed) = warden.limits.exec_timeout {
        let execution = execution.clone();
        warden.guard(move |warden| {
            if !execution.ends_before(Instant::now().checked_add(allowed)) {
                let detail = format!(
                    "exec {} ran for {}",
                    execution.number(),
                    format_duration(allowed)
                );
                warden.record(&Event::limit(Limit::ExecTimeout, detail), 1);
                execution.kill();
            }
            Ok(())
        });
    }
    Ok(execution)
}

/// The main thread answers `client`, once the log is complete.
fn stop(warden: &Warden, client: Channel) {
    debug!("asked to stop the container");
    warden.processes.kill();
    match &mut *lock(&warden.stoppers) {
        Some(stoppers) => stoppers.push(client),
        None => reply(&client, Ok(())),
    }
}

fn change_policy(
    warden: &Warden,
    gate: &Gate,
    verdict: Verdict,
    rule: Rule,
) -> Result<(), Refusal> {
    let event = Event::Policy {
        verdict,
        rule: rule.to_string(),
    };
    gate.ask(&match verdict {
        Verdict::Allow => ToGate::Allow(rule),
        Verdict::Deny => ToGate::Revoke(rule),
    })?;
    Ok(warden
        .journal
        .write_now(&[event])
        .inspect_err(|error| warden.lose_log(error))?)
}
