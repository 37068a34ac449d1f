//! Records in words. All that comes from here is safe on a terminal.

use std::time::Duration;

use agentrt_policy::{Isolation, Rule, format_duration};
use agentrt_protocol::{Event, Reason, Verdict};
use agentrt_session::text::{command, counted, plain, shorten};
use agentrt_session::{Ending, Record, Session, advice};
use jiff::Timestamp;

use crate::Tone;

/// One or more records that say the same.
pub struct Line {
    pub time: Timestamp,
    pub kind: &'static str,
    /// `allow`, `deny` or nothing.
    pub verdict: &'static str,
    pub tone: Tone,
    pub text: String,
    pub count: u64,
}

impl Line {
    pub fn of(record: &Record) -> Self {
        let (verdict, tone) = match (&record.event, record.event.verdict()) {
            (_, Some(Verdict::Allow)) => ("allow", Tone::Good),
            (_, Some(Verdict::Deny)) => ("deny", Tone::Bad),
            (Event::Limit { .. } | Event::Dropped { .. }, _) => ("", Tone::Warning),
            (Event::Start { .. } | Event::Exit { .. }, _) => ("", Tone::Strong),
            (Event::Rewrite { .. }, _) => ("", Tone::Faint),
            _ => ("", Tone::Plain),
        };
        let cut = if record.truncated { " [cut short]" } else { "" };
        Self {
            time: record.time,
            kind: record.event.kind(),
            verdict,
            tone,
            text: format!("{}{cut}", plain(&words(&record.event))),
            count: record.count,
        }
    }

    /// Counts `next` in, if it says the same.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let same = (self.kind, self.verdict, &self.text) == (next.kind, next.verdict, &next.text);
        if same {
            self.count = self.count.saturating_add(next.count);
        }
        same
    }
}

/// The rule that would have let the connection or the lookup of `event` through, if one would.
pub fn missing_rule(event: &Event) -> Option<Rule> {
    let (host, port, reason) = match event {
        Event::Connect {
            host, port, reason, ..
        } => (host, *port, reason),
        Event::Dns { host, reason, .. } => (host, 443, reason),
        _ => return None,
    };
    let host = host
        .parse()
        .ok()
        .filter(|_| *reason == Some(Reason::NotAllowed))?;
    Some(Rule::for_target(&host, port))
}

/// ` ×3`, or nothing for once.
pub fn times(count: u64) -> String {
    if count > 1 {
        format!(" \u{d7}{count}")
    } else {
        String::new()
    }
}

/// To the second, in UTC.
pub fn date(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn aside(text: Option<impl std::fmt::Display>) -> String {
    text.map_or(String::new(), |text| format!(" ({text})"))
}

fn words(event: &Event) -> String {
    match event {
        Event::Start {
            argv,
            profile,
            engine,
            user,
            timeout,
            allow,
            isolation,
            notes,
            ..
        } => {
            let deadline = timeout.map_or("none".into(), |seconds| {
                format_duration(Duration::from_secs(seconds))
            });
            let allow = if allow.is_empty() {
                "no host".into()
            } else {
                allow.join(" ")
            };
            let notes: String = notes.iter().map(|note| format!("; {note}")).collect();
            let argv = command(argv);
            let isolation = match isolation {
                Isolation::Native => String::new(),
                other => format!(", isolation {other}"),
            };
            format!(
                "{argv} ({engine}{isolation}, profile {profile}, user {user}, deadline {deadline}, allows {allow}{notes})"
            )
        }
        Event::Rewrite {
            path,
            from,
            to,
            reason,
            ..
        } => {
            format!(
                "{path}: {} -> {} ({reason})",
                shorten(&from.to_string(), 60),
                shorten(&to.to_string(), 60)
            )
        }
        Event::Dns {
            host,
            record,
            reason,
            ..
        } => format!("{host} {record}{}", aside(reason.as_ref())),
        Event::Connect {
            host,
            port,
            address,
            reason,
            ..
        } => {
            let address = address.map_or(String::new(), |address| format!(" at {address}"));
            format!("{host}:{port}{address}{}", aside(reason.as_ref()))
        }
        Event::Ingress { port, peer } => format!("port {port} from {peer}"),
        Event::Http {
            method,
            host,
            port,
            path,
            status,
            bytes_sent,
            bytes_received,
            reason,
            ..
        } => {
            let answer = status.map_or(String::new(), |status| {
                format!(" {status}, {bytes_sent} B sent, {bytes_received} B received")
            });
            format!(
                "{method} {host}:{port}{path}{answer}{}",
                aside(reason.as_ref())
            )
        }
        Event::Secret {
            env, host, reason, ..
        } => format!("{env} to {host} ({reason})"),
        Event::Policy {
            verdict: Verdict::Allow,
            rule,
        } => format!("the operator allowed {rule}"),
        Event::Policy { rule, .. } => format!("the operator revoked {rule}"),
        Event::Exec { argv, cwd, .. } => format!("{} (in {cwd})", command(argv)),
        Event::Syscall { name, pid, .. } => match advice::about_call(name) {
            Some(advice) => format!("{name} (pid {pid}): {advice}"),
            None => format!("{name} (pid {pid})"),
        },
        Event::Limit { reason, detail } => format!("{reason}{}", aside(detail.as_ref())),
        Event::Exit { status, reason } => ending(&Ending {
            status: *status,
            reason: reason.clone(),
        }),
        Event::Dropped {
            of,
            records,
            reason,
        } => {
            format!(
                "{} left out ({reason})",
                counted(*records, &format!("{of} record"))
            )
        }
    }
}

fn ending(ending: &Ending) -> String {
    let status = ending
        .status
        .map_or(String::new(), |status| format!(" {status}"));
    format!(
        "exited{status}{}",
        aside(ending.reason.as_ref().map(|limit| plain(limit.as_str())))
    )
}

/// `running`, or how it ended.
pub fn state(session: &Session) -> String {
    let gaps = if session.has_gaps() {
        ", log has gaps"
    } else {
        ""
    };
    let state: String = match session.is_running() {
        true => "running".into(),
        false => session
            .ending()
            .map_or("stopped".into(), |end| ending(&end)),
    };
    state + gaps
}
