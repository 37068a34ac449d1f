//! A draft of a profile that allows what sessions asked for.
//!
//! The workload chose every name and path here. Each becomes a rule only by way of the parser for
//! rules, and none of its characters becomes a wildcard.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use agentrt_policy::address::{Class, classify};
use agentrt_policy::{FORMAT_VERSION, Host, HttpRule, Kind, Library, Rule, expand_hosts};
use agentrt_protocol::{Event, Reason, Verdict};
use agentrt_session::Record;
use agentrt_session::text::{counted, plain, shorten, shown};

/// No list of the draft grows longer.
const ENTRIES: usize = 2000;
/// More paths than this below one prefix, all of them allowed already, become `PREFIX/**`.
const PATHS_PER_PREFIX: usize = 8;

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
pub struct Draft {
    connections: BTreeMap<Rule, Tally>,
    lookups: BTreeMap<Host, Tally>,
    /// By host, method and path.
    requests: BTreeMap<(Rule, String, String), Tally>,
    left_out: BTreeSet<String>,
    incomplete: bool,
}

/// Each preset's name and hosts.
fn presets(config_dir: &Path) -> Vec<(String, Vec<Rule>)> {
    let names = Library::new(config_dir).list(Kind::Preset).into_iter();
    let names = names.map(|preset| format!("@{}", preset.name));
    names
        .filter(|name| *name != Rule::PUBLIC.to_string())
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
    pub fn add(&mut self, record: &Record) {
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
            } => (verdict, host, reason, Reason::NotAllowed),
            Event::Http {
                verdict,
                host,
                reason,
                ..
            } => (verdict, host, reason, Reason::NoHttpRule),
            Event::Dropped { .. } if record.is_network() => return self.incomplete = true,
            _ => return,
        };
        let tally = match (verdict, reason) {
            (Verdict::Allow, _) => Tally {
                allowed: record.count,
                refused: 0,
            },
            (Verdict::Deny, Some(reason)) if *reason == curable => Tally {
                allowed: 0,
                refused: record.count,
            },
            (Verdict::Deny, reason) => {
                return self.leave_out(host, reason.as_ref().map_or("", Reason::as_str));
            }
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

    /// Writes it as TOML. `sessions` are the ids of those whose records it has had.
    pub fn write(
        &self,
        out: &mut impl Write,
        sessions: &BTreeSet<String>,
        config_dir: &Path,
    ) -> io::Result<()> {
        let sessions = Vec::from_iter(sessions.iter().map(String::as_str)).join(", ");
        writeln!(
            out,
            "# What these sessions asked for: {sessions}\n\
             # The workload chose all of it. Delete each line that it should not have.\n\
             # Save this as {dir}/profiles/NAME.toml,\n\
             # or as {dir}/presets/NAME.toml to use it as \"@NAME\".\n\
             version = {FORMAT_VERSION}",
            dir = shown(config_dir),
        )?;
        self.write_hosts(out, &presets(config_dir))?;
        self.write_requests(out)?;
        if !self.left_out.is_empty() {
            writeln!(out, "\n# Left out:")?;
        }
        for line in &self.left_out {
            writeln!(out, "#   {line}")?;
        }
        if self.incomplete {
            writeln!(
                out,
                "\n# This is incomplete: the sessions asked for more than was kept."
            )?;
        }
        Ok(())
    }

    fn write_hosts(&self, out: &mut impl Write, presets: &[(String, Vec<Rule>)]) -> io::Result<()> {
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

    fn write_requests(&self, out: &mut impl Write) -> io::Result<()> {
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
