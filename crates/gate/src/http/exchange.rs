//! One request and its response: checked, passed on, and recorded.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use agentrt_policy::BodyRule;
use agentrt_protocol::{Event, Verdict};
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{EXPECT, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, StatusCode, Version};
use tokio::time::timeout;

use super::body::{Download, Upload};
use super::link::{Link, Origin};
use super::websocket::Upgrade;
use super::{Client, Response, Sequel, headers, refuse};
use crate::decide::request::{body_rule, check_host, check_rules, clip, recorded_path};
use crate::decide::scrub::Scrubber;
use crate::decide::{Destination, Refusal, body};
use crate::limits;
use crate::state::{Gate, Limit, Slot, proxy_authorization};

/// How long the body of a refused request is read and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(5);

/// What is known of an exchange. Its bodies share it, and it is recorded when the last has ended.
pub struct Tally {
    pub gate: Rc<Gate>,
    pub destination: Destination,
    pub sent: Cell<u64>,
    pub received: Cell<u64>,
    /// The method and path, if the host is inspected.
    request: RefCell<Option<(String, String)>>,
    status: Cell<Option<StatusCode>>,
    refusal: Cell<Option<Refusal>>,
    _slot: Slot,
}

impl Drop for Tally {
    fn drop(&mut self) {
        let Some((method, path)) = self.request.take() else {
            return;
        };
        let refusal = self.refusal.take();
        self.gate.record(Event::Http {
            verdict: refusal.as_ref().map_or(Verdict::Allow, Refusal::verdict),
            method,
            host: self.destination.host.to_string(),
            port: self.destination.port,
            path,
            status: self.status.get().map(u16::from),
            bytes_sent: self.sent.get(),
            bytes_received: self.received.get(),
            reason: refusal.map(|refusal| refusal.reason()),
        });
    }
}

enum Failure {
    Refused(Refusal),
    /// A server closed a kept connection just as it was used again. The client gets the same
    /// treatment, since only it knows whether the request may be repeated.
    Stale(hyper::Error),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A request that may be sent.
struct Checked {
    head: Parts,
    /// Set if the client asks for an upgrade that it may have.
    upgrade: Option<OnUpgrade>,
    /// What its body must be, if a rule says.
    body_rule: Option<BodyRule>,
    /// For the response.
    scrubber: Scrubber,
}

impl Client {
    pub(super) async fn exchange(
        &self,
        origin: &Origin,
        request: Request<Incoming>,
    ) -> hyper::Result<Response> {
        let (head, body) = request.into_parts();
        let waits_for_leave = head.headers.contains_key(EXPECT);
        let version = head.version;
        let mut body = Some(body);
        let response = self.answer(origin, head, &mut body).await;
        // Hanging up on a client that is still sending would show it a reset in place of the refusal.
        if let Some(mut unsent) = body.filter(|_| !waits_for_leave) {
            // Under HTTP/2, a hundred on each connection could be kept waiting.
            let turn =
                (version == Version::HTTP_2).then(|| self.connection.gate.discards.try_acquire());
            if let Some(Err(_)) = turn {
                return response;
            }
            let discard = async { while let Some(Ok(_)) = unsent.frame().await {} };
            // The answer is sent whether or not the client has finished by then.
            let _ = timeout(DISCARD_TIME, discard).await;
        }
        response
    }

    /// Takes `body` only to send it.
    async fn answer(
        &self,
        origin: &Origin,
        head: Parts,
        body: &mut Option<Incoming>,
    ) -> hyper::Result<Response> {
        let gate = &self.connection.gate;
        let destination = &origin.destination;
        if gate.own_addresses(destination).is_none()
            && let Err(refusal) = gate.admit(destination).await
        {
            record_strays(gate, destination, &head);
            return Ok(refuse(gate, Some(destination), &refusal));
        }
        let Some(slot) = gate.requests.take().await else {
            gate.record_limit(Limit::Requests);
            return Ok(refuse(gate, Some(destination), &Refusal::Busy("requests")));
        };
        let tally = Rc::new(Tally {
            gate: gate.clone(),
            destination: destination.clone(),
            sent: Cell::default(),
            received: Cell::default(),
            request: RefCell::default(),
            status: Cell::default(),
            refusal: Cell::default(),
            _slot: slot,
        });
        let outcome = async {
            let checked = check(origin, head, &tally)?;
            self.pass_on(origin, checked, body, &tally).await
        };
        let response = match outcome.await {
            Ok(response) => response,
            Err(Failure::Stale(error)) => return Err(error),
            Err(Failure::Refused(refusal)) => {
                let response = refuse(gate, Some(destination), &refusal);
                tally.refusal.set(Some(refusal));
                response
            }
        };
        tally.status.set(Some(response.status()));
        Ok(response)
    }

    async fn pass_on(
        &self,
        origin: &Origin,
        checked: Checked,
        body: &mut Option<Incoming>,
        tally: &Rc<Tally>,
    ) -> Result<Response, Failure> {
        let Checked {
            mut head,
            upgrade,
            body_rule,
            mut scrubber,
        } = checked;
        let judged = match (body_rule, body.as_mut()) {
            (Some(rule), Some(body)) => Some(Box::pin(read_and_judge(rule, body)).await?),
            _ => None,
        };
        let mut slot = self.link.lock().await;
        let kept = slot.take();
        let link = slot.insert(self.usable_link(origin, kept).await?);
        let at_proxy = link.at_proxy;
        let used = link.used;
        let malformed = |_| Refusal::Ambiguous("the request's target is malformed");
        headers::address(&mut head, origin, at_proxy).map_err(malformed)?;
        let proxy_credentials = at_proxy.then(|| proxy_credentials(&tally.gate)).flatten();
        if let Some(credentials) = &proxy_credentials {
            headers::authorise_proxy(&mut head, credentials)?;
        }
        let body = body
            .take()
            .ok_or(Refusal::Ambiguous("the request has been sent already"))?;
        let body = judged.map_or(Either::Left(body), |whole| Either::Right(Full::new(whole)));
        let answer = link.send(Request::from_parts(head, Upload::new(body, tally.clone())));
        drop(slot);

        let mut response = answer.await.map_err(|error| match error.into_error() {
            error if used && !error.is_parse() => Failure::Stale(error),
            error => Refusal::Upstream(format!("the server gave no answer: {error}")).into(),
        })?;
        let status = response.status();
        if at_proxy && status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            let why = format!("network.upstream_proxy failed: it answered {status}");
            return Err(Refusal::Upstream(why).into());
        }
        // A proxy's error page may quote the request.
        if let Some(credentials) = proxy_credentials.filter(|_| status.as_u16() >= 400) {
            scrubber.replace(credentials, "hidden");
        }
        let switching = status == StatusCode::SWITCHING_PROTOCOLS;
        let server = switching.then(|| hyper::upgrade::on(&mut response));
        let (mut head, body) = response.into_parts();
        headers::forward_response(&mut head, switching)?;
        if !scrubber.is_idle() {
            headers::scrub_head(&mut head, &scrubber);
        }
        let Some(server) = server else {
            let body = Download::new(&mut head, body, scrubber, tally.clone())?;
            return Ok(Response::from_parts(head, Either::Left(body)));
        };
        let legible = headers::items(&head.headers, UPGRADE) == ["websocket"]
            && !head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS);
        let Some(client) = upgrade.filter(|_| legible || scrubber.is_idle()) else {
            return Err(Refusal::Upstream(
                "the server switched to a protocol not asked for".into(),
            )
            .into());
        };
        let tally = tally.clone();
        let upgrade = Box::new(Upgrade {
            server,
            scrubber,
            tally,
        });
        self.sequel
            .replace(Some((client, Sequel::Upgrade(upgrade))));
        Ok(Response::from_parts(head, Either::Right(Full::default())))
    }

    /// The link that was `kept`, if it will do, or a new one.
    async fn usable_link(&self, origin: &Origin, kept: Option<Link>) -> Result<Link, Refusal> {
        if let Some(refusal) = self.failure.take() {
            return Err(refusal);
        }
        if let Some(mut link) = kept.filter(|link| link.origin == *origin)
            && link.is_usable().await
        {
            return Ok(link);
        }
        Box::pin(Link::dial(&self.connection, origin)).await
    }
}

/// Every decision about a request, made before any of it is sent.
fn check(origin: &Origin, mut head: Parts, tally: &Tally) -> Result<Checked, Refusal> {
    let gate = &tally.gate;
    let destination = &origin.destination;
    let inspected = gate.inspects(destination);
    let mut scrubber = Scrubber::default();
    let mut judged_by = None;
    let upgrade = (|| {
        check_host(destination, &head)?;
        let ruling = apply_rules(gate, destination, &mut head);
        let upgrade = headers::forward_request(&mut head, inspected || destination.port == 80);
        // This comes before the verdict, so that a placeholder in its right place is not taken for a stray.
        let vault = gate.vault.borrow();
        let swapped = vault.swap(destination, &mut head, origin.secure, &mut scrubber);
        judged_by = ruling?;
        let upgrade = upgrade?;
        swapped?;
        vault.teach(destination, &mut scrubber);
        Ok(upgrade)
    })();
    record_strays(gate, destination, &head);
    if inspected {
        let request = (clip(head.method.to_string()), recorded_path(&head.uri));
        tally.request.replace(Some(request));
    } else if let Err(refusal) = &upgrade {
        gate.record_refusal(destination, refusal);
    }
    if !scrubber.is_idle() {
        headers::ask_for_plain_text(&mut head.headers);
    }
    Ok(Checked {
        // No rule could judge what follows an upgrade.
        upgrade: (upgrade? && judged_by.is_none())
            .then(|| head.extensions.remove())
            .flatten(),
        head,
        body_rule: judged_by,
        scrubber,
    })
}

/// Returns the rule that is still to judge the body, if there is one.
fn apply_rules(
    gate: &Gate,
    destination: &Destination,
    head: &mut Parts,
) -> Result<Option<BodyRule>, Refusal> {
    let allowlist = gate.allowlist.borrow();
    let Some(rules) = allowlist.http_rules(destination) else {
        return Ok(None);
    };
    check_rules(&rules, head)?;
    let judged_by = body_rule(&rules, head)?;
    if let Some(rule) = judged_by {
        body::pin_down(rule, head)?;
    }
    Ok(judged_by)
}

async fn read_and_judge(rule: BodyRule, body: &mut Incoming) -> Result<Bytes, Refusal> {
    let whole = Limited::new(body, limits::JUDGED_BODY_BYTES).collect();
    let Ok(Ok(whole)) = timeout(limits::PATIENCE, whole).await else {
        return Err(Refusal::Body(
            "a body that a rule judges may have 256 KiB, and take 20 seconds",
        ));
    };
    let whole = whole.to_bytes();
    body::check(rule, &whole).map(|()| whole)
}

fn record_strays(gate: &Gate, destination: &Destination, head: &Parts) {
    let vault = gate.vault.borrow();
    if !vault.is_empty() {
        for stray in vault.strays(head) {
            gate.record_stray(&destination.host.to_string(), stray);
        }
    }
}

fn proxy_credentials(gate: &Gate) -> Option<String> {
    proxy_authorization(gate.allowlist.borrow().network().upstream_proxy.as_ref()?)
}
