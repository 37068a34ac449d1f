//! `agentrt learn`
//!
//! The workload chose every name and path here. Each becomes a rule only by way of the parser for
//! rules, and none of its characters becomes a wildcard.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use agentrt_policy::address::{Class, classify};
use agentrt_policy::{FORMAT_VERSION, Host, HttpRule, Kind, Library, Rule, expand_hosts};
use agentrt_protocol::event::{NO_HTTP_RULE, NOT_ALLOWED};
use agentrt_protocol::{Event, Verdict};
use agentrt_session::text::{counted, plain, shorten};
use agentrt_session::{Record, Store};
use anyhow::Result;
use clap::Args;

use super::output::Output;

/// No list of the draft grows longer.
const ENTRIES: usize = 2000;
/// More paths than this below one prefix, all of them allowed already, become `PREFIX/**`.
const PATHS_PER_PREFIX: usize = 8;

#[derive(Args)]
pub struct Learn {
    /// The sessions: ids, prefixes of them, names, or `last`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    allowed: u64,
    refused: u64,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.allowed = self.allowed.saturating_add(other.allowed);
        self.refused = self.refused.saturating_add(other.refused);
    }

    fn words(self, noun: &str) -> String {
        match self.refused {
            0 => counted(self.allowed, noun),
            refused if self.allowed == 0 => format!("REFUSED {}", counted(refused, noun)),
            refused => format!("{}, REFUSED {refused}", counted(self.allowed, noun)),
        }
    }
}

#[derive(Default)]
struct Draft {
    connections: BTreeMap<Rule, Tally>,
    lookups: BTreeMap<Host, Tally>,
    /// By host, method and path.
    requests: BTreeMap<(Rule, String, String), Tally>,
    left_out: BTreeSet<String>,
    incomplete: bool,
}

impl Learn {
    pub fn run(self, store: &Store, config_dir: &Path, out: &mut Output) -> Result<ExitCode> {
        let mut draft = Draft::default();
        let mut sessions = BTreeSet::new();
        for id in &self.ids {
            let session = store.find(id)?;
            if sessions.insert(session.short_id().to_owned()) {
                out.scan(&session, |record| {
                    draft.add(&record);
                    Ok(())
                })?;
            }
        }
        let sessions = Vec::from_iter(sessions).join(", ");
        writeln!(
            out,
            "# What these sessions asked for: {sessions}\n\
             # The workload chose all of it. Delete each line that it should not have.\n\
             # Save this as {dir}/profiles/NAME.toml,\n\
             # or as {dir}/presets/NAME.toml to use it as \"@NAME\".\n\
             version = {FORMAT_VERSION}",
            dir = plain(&config_dir.to_string_lossy()),
        )?;
        draft.write_hosts(out, &presets(config_dir))?;
        draft.write_requests(out)?;
        if !draft.left_out.is_empty() {
            writeln!(out, "\n# Left out:")?;
        }
        for line in &draft.left_out {
            writeln!(out, "#   {line}")?;
        }
        if draft.incomplete {
            writeln!(
                out,
                "\n# This is incomplete: the sessions asked for more than was kept."
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Each preset's name and hosts.
fn presets(config_dir: &Path) -> Vec<(String, Vec<Rule>)> {
    let names = Library::new(config_dir).list(Kind::Preset).into_iter();
    let names = names.map(|preset| format!("@{}", preset.name));
    names
        .filter_map(|name| {
            expand_hosts(config_dir, &name)
                .ok()
                .map(|hosts| (name, hosts))
        })
        .collect()
}

/// Whether there was room.
fn count<K: Ord>(tallies: &mut BTreeMap<K, Tally>, key: K, tally: Tally) -> bool {
    let fits = tallies.len() < ENTRIES || tallies.contains_key(&key);
    if fits {
        tallies.entry(key).or_default().add(tally);
    }
    fits
}

/// The machine itself or its link, where clouds keep their credentials.
fn is_local(host: &Host) -> bool {
    matches!(host, Host::Address(address) if classify(*address) >= Class::Local)
}

impl Draft {
    fn add(&mut self, record: &Record) {
        let (verdict, host, reason, curable) = match &record.event {
            Event::Dns {
                verdict: Verdict::Allow,
                ..
            } => return,
            Event::Dns {
                verdict,
                host,
                reason,
                ..
            }
            | Event::Connect {
                verdict,
                host,
                reason,
                ..
            } => (verdict, host, reason, NOT_ALLOWED),
            Event::Http {
                verdict,
                host,
                reason,
                ..
            } => (verdict, host, reason, NO_HTTP_RULE),
            Event::Dropped { .. } if record.is_network() => return self.incomplete = true,
            _ => return,
        };
        let tally = match (verdict, reason.as_deref().unwrap_or_default()) {
            (Verdict::Allow, _) => Tally {
                allowed: record.count,
                refused: 0,
            },
            (Verdict::Deny, reason) if reason == curable => Tally {
                allowed: 0,
                refused: record.count,
            },
            (Verdict::Deny, reason) => return self.leave_out(host, reason),
        };
        let host = match host.parse::<Host>() {
            Ok(parsed) if tally.refused > 0 && is_local(&parsed) => {
                return self.leave_out(host, "a local address");
            }
            Ok(parsed) => parsed,
            Err(_) => return self.leave_out(host, "not a host's name"),
        };
        let kept = match &record.event {
            Event::Connect { port: 0, .. } | Event::Http { port: 0, .. } => {
                return self.leave_out(&host.to_string(), "0 is not a port");
            }
            Event::Connect { port, .. } => {
                count(&mut self.connections, Rule::for_target(&host, *port), tally)
            }
            Event::Http {
                method, port, path, ..
            } => {
                let path = path.split('?').next().unwrap_or_default();
                let literal = !format!("{method}{path}").contains(['*', ' '])
                    && !method.contains(',')
                    && !record.truncated;
                let rule = format!("{method} {path}").parse::<HttpRule>();
                if !literal
                    || !path.is_ascii()
                    || !rule.is_ok_and(|rule| rule.matches(method, path, None))
                {
                    return self.leave_out(
                        &format!("{method} {host}{path}"),
                        "no rule matches this alone",
                    );
                }
                let target = Rule::for_target(&host, *port);
                count(&mut self.connections, target.clone(), Tally::default())
                    && count(
                        &mut self.requests,
                        (target, method.clone(), path.into()),
                        tally,
                    )
            }
            _ => count(&mut self.lookups, host, tally),
        };
        self.incomplete |= !kept;
    }

    fn leave_out(&mut self, what: &str, why: &str) {
        if self.left_out.len() < ENTRIES {
            self.left_out
                .insert(plain(&format!("{}: {}", shorten(what, 200), shorten(why, 200))).into());
        }
    }

    fn write_hosts(&self, out: &mut Output, presets: &[(String, Vec<Rule>)]) -> io::Result<()> {
        let connected: BTreeSet<_> = self.connections.keys().map(Rule::host).collect();
        let looked_up = self
            .lookups
            .iter()
            .filter(|(host, _)| !connected.contains(host));
        let looked_up = looked_up.map(|(host, tally)| {
            (
                Rule::for_target(host, 443),
                tally.words("lookup") + "; add :PORT unless it is 80 or 443",
            )
        });
        let connected = self
            .connections
            .iter()
            .map(|(rule, tally)| (rule.clone(), tally.words("connection")));

        writeln!(out, "\n[network]\nallow = [")?;
        for (rule, comment) in connected.chain(looked_up) {
            let covers = |known: &Rule| known.matches(rule.host(), rule.port().unwrap_or(443));
            let presets = presets.iter().filter(|(_, hosts)| hosts.iter().any(covers));
            let presets: String = presets.map(|(name, _)| format!("; in {name}")).collect();
            writeln!(out, "    \"{rule}\", # {comment}{presets}")?;
        }
        writeln!(out, "]")
    }

    fn write_requests(&self, out: &mut Output) -> io::Result<()> {
        let requests: Vec<_> = self.requests.iter().collect();
        for of_host in requests.chunk_by(|a, b| a.0.0 == b.0.0) {
            writeln!(
                out,
                "\n[[network.http]]\nhost = \"{}\"\nallow = [",
                of_host[0].0.0
            )?;
            let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
            for ((_, method, path), tally) in of_host {
                let prefix = path
                    .match_indices('/')
                    .take(4)
                    .last()
                    .map_or("", |(end, _)| &path[..end]);
                by_prefix
                    .entry((method, prefix))
                    .or_default()
                    .push((path.clone(), **tally));
            }
            for ((method, prefix), mut paths) in by_prefix {
                if paths.len() > PATHS_PER_PREFIX
                    && paths.iter().all(|(_, tally)| tally.refused == 0)
                {
                    let mut total = Tally::default();
                    paths.drain(..).for_each(|(_, tally)| total.add(tally));
                    paths.push((format!("{prefix}/**"), total));
                }
                for (path, tally) in paths {
                    let rule = toml_edit::Value::from(format!("{method} {path}"));
                    writeln!(out, "    {rule}, # {}", tally.words("request"))?;
                }
            }
            writeln!(out, "]")?;
        }
        Ok(())
    }
}

#[test]
fn no_address_that_the_gate_guards_is_proposed() {
    let is_left_out = |host: &str| is_local(&host.parse().unwrap());
    for host in [
        "169.254.169.254",
        "100.100.100.200",
        "[fd00:ec2::254]",
        "[64:ff9b::a9fe:a9fe]",
        "0.0.0.0",
    ] {
        assert!(is_left_out(host), "{host}");
    }
    for host in ["203.0.113.7", "10.0.0.1", "example.com"] {
        assert!(!is_left_out(host), "{host}");
    }
}
