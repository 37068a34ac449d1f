//! A profile in the making: each file's keys laid over its parent's.

use std::collections::HashSet;
use std::hash::Hash;

use crate::document::Node;
use crate::error::Error;
use crate::http::HttpRules;
use crate::profile::{Presets, PretendRoot, Process, Profile, Secret, User};
use crate::rule::{Rule, parse_port};
use crate::units::{parse_duration, parse_size};
use crate::values;

const KEYS: &[&str] = &[
    "version",
    "extends",
    "overrides",
    "isolation",
    "gvisor",
    "gvisor.runsc",
    "vm",
    "vm.qemu",
    "vm.virtiofsd",
    "vm.kernel",
    "vm.emulate",
    "limits",
    "process",
    "filesystem",
    "network",
    "secrets",
    "hooks",
    "limits.timeout",
    "limits.exec_timeout",
    "limits.memory",
    "limits.pids",
    "limits.disk",
    "limits.log",
    "process.user",
    "process.ptrace",
    "process.pretend_root",
    "process.keep_env",
    "filesystem.writable",
    "filesystem.workspace",
    "filesystem.write_through",
    "filesystem.hide",
    "filesystem.service_account_token",
    "network.allow",
    "network.deny",
    "network.end_to_end",
    "network.private",
    "network.ports",
    "network.public_addresses",
    "network.upstream_proxy",
    "network.ca_file",
    "network.http",
    "network.http.host",
    "network.http.allow",
    "secrets.env",
    "secrets.hosts",
    "secrets.header",
    "secrets.from_file",
    "secrets.optional",
    "hooks.on_deny",
    "hooks.on_exit",
    "hooks.timeout",
];

/// What one entry of an allowlist stands for: a rule, or all that a preset brings.
#[derive(Default)]
pub(crate) struct Grant {
    pub rules: Vec<Rule>,
    pub http: Vec<HttpRules>,
    pub secrets: Vec<Secret>,
    /// The names of the presets that it came from.
    pub presets: Vec<String>,
}

/// Turns a rule or an `@preset` into its grant.
pub(crate) type Expand<'a> = &'a dyn Fn(&str) -> Result<Grant, Error>;

impl Grant {
    pub fn read_preset(root: &Node, expand: Expand) -> Result<Self, Error> {
        let mut preset = Self::default();
        let mut included = Vec::new();
        let mut nodes = root.entries()?;
        while let Some(node) = nodes.pop() {
            match node.key() {
                "version" => {}
                "network" => nodes.extend(node.entries()?),
                "network.allow" => node.list(&mut included, expand)?,
                "network.http" => node.replace(&mut preset.http, read_http)?,
                "secrets" => read_secrets(&node, &mut preset.secrets, expand)?,
                key if KEYS.contains(&key) => {
                    return Err(node.error(
                        "a preset holds only network.allow, [[network.http]] and [[secrets]]; \
                         move this to a profile",
                    ));
                }
                _ => return Err(node.unknown(KEYS)),
            }
        }
        preset.extend(included);
        Ok(preset)
    }

    pub fn extend(&mut self, others: impl IntoIterator<Item = Self>) {
        for other in others {
            self.rules.extend(other.rules);
            self.http.extend(other.http);
            self.secrets.extend(other.secrets);
            self.presets.extend(other.presets);
        }
    }
}

pub(crate) struct Draft {
    pub profile: Profile,
    /// Kept apart until the end, so that a preset's HTTP rules stay or go with its hosts.
    pub allow: Vec<Grant>,
}

impl Draft {
    /// What the built-in `default` is laid over.
    pub fn blank() -> Self {
        let process = Process {
            user: User {
                uid: 65_534,
                gid: 65_534,
            },
            ptrace: false,
            pretend_root: None,
            keep_env: Vec::new(),
        };
        let profile = Profile {
            name: String::new(),
            overrides: Vec::new(),
            isolation: Default::default(),
            gvisor: Default::default(),
            vm: Default::default(),
            limits: Default::default(),
            process,
            filesystem: Default::default(),
            network: Default::default(),
            secrets: Vec::new(),
            hooks: Default::default(),
            presets: Presets::default(),
        };
        Self {
            profile,
            allow: Vec::new(),
        }
    }

    pub fn apply(&mut self, table: &Node, expand: Expand) -> Result<(), Error> {
        table
            .entries()?
            .iter()
            .try_for_each(|node| self.set(node, expand))
    }

    fn set(&mut self, node: &Node, expand: Expand) -> Result<(), Error> {
        let Profile {
            overrides,
            isolation,
            gvisor,
            vm,
            limits,
            process,
            filesystem,
            network,
            secrets,
            hooks,
            ..
        } = &mut self.profile;
        match node.key() {
            "version" | "extends" => {}
            "limits" | "process" | "filesystem" | "network" | "hooks" | "gvisor" | "vm" => {
                self.apply(node, expand)?
            }
            "overrides" => node.list(overrides, str::parse)?,
            "isolation" => *isolation = node.parse(str::parse)?,
            "gvisor.runsc" => gvisor.runsc = node.optional(values::host_path)?,
            "vm.qemu" => vm.qemu = node.optional(values::host_path)?,
            "vm.virtiofsd" => vm.virtiofsd = node.optional(values::host_path)?,
            "vm.kernel" => vm.kernel = node.optional(values::host_path)?,
            "vm.emulate" => vm.emulate = node.flag()?,
            "limits.timeout" => limits.timeout = node.parse(parse_duration)?,
            "limits.exec_timeout" => limits.exec_timeout = node.optional(parse_duration)?,
            "limits.memory" => limits.memory = node.parse(parse_size)?,
            "limits.pids" => limits.pids = read_pids(node)?,
            "limits.disk" => limits.disk = node.parse(parse_size)?,
            "limits.log" => limits.log = node.parse(values::log_size)?,
            "process.user" => process.user = node.parse(str::parse)?,
            "process.ptrace" => process.ptrace = node.flag()?,
            "process.pretend_root" => process.pretend_root = read_pretend_root(node)?,
            "process.keep_env" => node.list(&mut process.keep_env, values::variable)?,
            "filesystem.writable" => node.list(&mut filesystem.writable, values::writable_path)?,
            "filesystem.workspace" => {
                node.list(&mut filesystem.workspace, values::workspace_path)?
            }
            "filesystem.write_through" => node.list(&mut filesystem.write_through, str::parse)?,
            "filesystem.hide" => read_hide(node, &mut filesystem.hide)?,
            "filesystem.service_account_token" => filesystem.service_account_token = node.flag()?,
            "network.allow" => node.list(&mut self.allow, expand)?,
            "network.deny" => read_hosts(node, &mut network.deny, expand)?,
            "network.end_to_end" => read_hosts(node, &mut network.end_to_end, expand)?,
            "network.private" => node.list(&mut network.private, values::range)?,
            "network.ports" => node.list(&mut network.ports, parse_port)?,
            "network.public_addresses" => network.public_addresses = node.flag()?,
            "network.upstream_proxy" => network.upstream_proxy = node.optional(str::parse)?,
            "network.ca_file" => network.ca_file = node.optional(values::host_path)?,
            "network.http" => node.replace(&mut network.http, read_http)?,
            "secrets" => read_secrets(node, secrets, expand)?,
            "hooks.on_deny" => hooks.on_deny = read_command(node)?,
            "hooks.on_exit" => hooks.on_exit = read_command(node)?,
            "hooks.timeout" => hooks.timeout = node.parse(parse_duration)?,
            _ => return Err(node.unknown(KEYS)),
        }
        Ok(())
    }

    pub fn finish(self) -> Profile {
        let mut profile = self.profile;
        for grant in self.allow {
            profile.network.allow.extend(grant.rules);
            profile.network.http.extend(grant.http);
            profile.secrets.extend(grant.secrets);
            profile.presets.0.extend(grant.presets);
        }
        // The first binding of a variable holds, so the profile's own beats a preset's.
        let mut bound = HashSet::new();
        profile
            .secrets
            .retain(|secret| bound.insert(secret.env.clone()));
        drop_repeats(&mut profile.network.allow);
        drop_repeats(&mut profile.network.deny);
        drop_repeats(&mut profile.network.end_to_end);
        drop_repeats(&mut profile.network.private);
        drop_repeats(&mut profile.network.ports);
        drop_repeats(&mut profile.network.http);
        drop_repeats(&mut profile.filesystem.writable);
        drop_repeats(&mut profile.filesystem.workspace);
        drop_repeats(&mut profile.filesystem.hide);
        profile
    }
}

fn drop_repeats<T: Clone + Eq + Hash>(list: &mut Vec<T>) {
    let mut seen = HashSet::new();
    list.retain(|item| seen.insert(item.clone()));
}

fn read_pids(node: &Node) -> Result<u64, Error> {
    // The kernel's PID_MAX_LIMIT: a cgroup refuses more.
    match node.number()? {
        pids if pids <= 1 << 22 => Ok(pids),
        _ => Err(node.error("the kernel allows at most 4194304")),
    }
}

fn read_pretend_root(node: &Node) -> Result<Option<PretendRoot>, Error> {
    match node.flag() {
        Ok(true) => Err(node.error("say when: write \"sudo\" or \"always\"")),
        _ => node.optional(str::parse),
    }
}

/// A `!` pattern always wins. So naming a pattern again cancels the parent's `!` of it.
fn read_hide(node: &Node, patterns: &mut Vec<String>) -> Result<(), Error> {
    let mut own = Vec::new();
    node.list(&mut own, values::hide_pattern)?;
    patterns.retain(|inherited| {
        let spared = inherited.strip_prefix('!');
        !own.iter().any(|pattern| Some(pattern.as_str()) == spared)
    });
    // Whoever only takes patterns back does not mean to lose all the others.
    if !own.is_empty() && own.iter().all(|pattern| pattern.starts_with('!')) {
        patterns.extend(own);
        return Ok(());
    }
    node.list(patterns, values::hide_pattern)
}

/// A list of rules, in which a preset stands for its hosts alone.
fn read_hosts(node: &Node, rules: &mut Vec<Rule>, expand: Expand) -> Result<(), Error> {
    let mut groups = vec![std::mem::take(rules)];
    node.list(&mut groups, |text| Ok(expand(text)?.rules))?;
    *rules = groups.concat();
    Ok(())
}

/// A secret would go to anyone who asked, and HTTP rules would add to those of every other host.
fn refuse_public(node: &Node, hosts: &[Rule]) -> Result<(), Error> {
    match hosts.iter().any(Rule::is_public) {
        true => Err(node.error("@public cannot stand here: name each host")),
        false => Ok(()),
    }
}

fn read_http(table: &Node) -> Result<HttpRules, Error> {
    let mut host = None;
    let mut allow = None;
    for node in table.entries()? {
        match node.key() {
            "network.http.host" => {
                host = Some(node.parse(str::parse)?);
                refuse_public(&node, host.as_slice())?;
            }
            "network.http.allow" => {
                let items = node.items()?;
                let rules = items.iter().map(|item| item.parse(str::parse));
                allow = Some(rules.collect::<Result<_, _>>()?);
            }
            _ => return Err(node.unknown(KEYS)),
        }
    }
    match (host, allow) {
        (Some(host), Some(allow)) => Ok(HttpRules { host, allow }),
        _ => Err(table.error("give both host = \"api.example.com\" and allow = [\"GET /**\"]")),
    }
}

fn read_secrets(node: &Node, secrets: &mut Vec<Secret>, expand: Expand) -> Result<(), Error> {
    node.replace(secrets, |table| read_secret(table, expand))?;
    let mut bound = HashSet::new();
    match secrets.iter().find(|secret| !bound.insert(&secret.env)) {
        Some(Secret { env, .. }) => Err(node.error(format!(
            "{env} is bound twice; list all its hosts in one entry"
        ))),
        None => Ok(()),
    }
}

fn read_secret(table: &Node, expand: Expand) -> Result<Secret, Error> {
    let mut secret = Secret {
        env: String::new(),
        hosts: Vec::new(),
        header: None,
        from_file: None,
        optional: false,
    };
    for node in table.entries()? {
        match node.key() {
            "secrets.env" => secret.env = node.parse(values::variable)?,
            "secrets.hosts" => {
                read_hosts(&node, &mut secret.hosts, expand)?;
                refuse_public(&node, &secret.hosts)?;
            }
            "secrets.header" => secret.header = node.parse(values::header)?,
            "secrets.from_file" => secret.from_file = Some(node.parse(values::host_path)?),
            "secrets.optional" => secret.optional = node.flag()?,
            _ => return Err(node.unknown(KEYS)),
        }
    }
    if secret.env.is_empty() || secret.hosts.is_empty() {
        return Err(table.error("give both env = \"API_TOKEN\" and hosts = [\"api.example.com\"]"));
    }
    Ok(secret)
}

fn read_command(node: &Node) -> Result<Vec<String>, Error> {
    let argv: Vec<String> = if node.is_text() {
        vec![node.verbatim()?.trim().into()]
    } else {
        let items = node.items()?;
        let words = items.iter().map(|item| item.verbatim().map(String::from));
        words.collect::<Result<_, _>>()?
    };
    let is_shell_line = node.is_text() && argv[0].contains(' ');
    if is_shell_line
        || argv
            .first()
            .is_some_and(|program| !program.starts_with('/'))
    {
        return Err(node.error(
            "no shell reads this: write a program's full path, or a list such as \
             [\"/usr/bin/logger\", \"-t\", \"agent\"]",
        ));
    }
    Ok(argv)
}
