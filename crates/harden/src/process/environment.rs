//! The variables that make ordinary tools work inside the walls.

use std::path::Path;

use agentrt_policy::PretendRoot;
use agentrt_protocol::inside;
use oci_spec::runtime::Process;

use super::Context;
use crate::change::{Changes, Loss};
use crate::trust::{BUNDLE_VARIABLES, JAVA_OPTION, NODE_VARIABLE, RARE_BUNDLE_VARIABLES};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOOPBACK: &str = "localhost,127.0.0.1,::1,0.0.0.0";
/// What the record shows for an old value, which can be a credential whatever its name.
pub(super) const WITHHELD: &str = "(not shown)";

/// Names and values in their order. A name appears once, with the last value that it was given.
pub(super) struct Environment(pub Vec<(String, String)>);

impl Environment {
    pub fn of(process: &Process) -> Self {
        let mut all: Vec<_> = process
            .env()
            .iter()
            .flatten()
            .filter_map(|it| it.split_once('='))
            .collect();
        let mut seen = std::collections::HashSet::new();
        all.reverse();
        all.retain(|(name, _)| seen.insert(*name));
        Self(
            all.into_iter()
                .rev()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(it, _)| it == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, name: &str, value: &str, reason: &str, changes: &mut Changes) {
        let old = self.get(name);
        if old == Some(value) {
            return;
        }
        let shown = old.map(|old| {
            if matches!(name, "HOME" | "PATH") {
                old
            } else {
                WITHHELD
            }
        });
        changes.record_variable(name, shown, value, reason);
        match self.0.iter_mut().find(|(it, _)| it == name) {
            Some((_, old)) => *old = value.into(),
            None => self.0.push((name.into(), value.into())),
        }
    }

    /// As [`Self::set`], where a value that was there is one that the workload may miss.
    fn displace(&mut self, name: &str, value: &str, reason: &str, changes: &mut Changes) {
        let is_lost = self
            .get(name)
            .is_some_and(|old| !old.is_empty() && old != value);
        self.set(name, value, reason, changes);
        if is_lost {
            changes.mark(Loss::Routine);
        }
    }

    pub fn remove(&mut self, name: &str, reason: &str, changes: &mut Changes) {
        if self.get(name).is_some() {
            changes.record_variable(name, WITHHELD, (), reason);
            changes.mark(Loss::Routine);
            self.0.retain(|(it, _)| it != name);
        }
    }
}

impl From<Environment> for Vec<String> {
    fn from(env: Environment) -> Self {
        env.0
            .into_iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }
}

pub(super) fn furnish(
    env: &mut Environment,
    process: &Process,
    context: &Context,
    changes: &mut Changes,
) {
    let home = force_home(env, process.user().uid(), context, changes);
    offer_sudo(env, changes);
    install_under(&home, env, context, changes);
    if context.has_musl {
        preload_for_musl(env, changes);
    }
    force_proxy(env, &context.hostname, changes);
    force_trust(env, context, changes);
}

/// Without `HOME`, libcontainer would load the image's NSS libraries before the seal.
fn force_home(env: &mut Environment, uid: u32, context: &Context, changes: &mut Changes) -> String {
    let of_another = context.other_homes.iter().find(|(its, _)| *its == uid);
    let ours = match of_another {
        _ if uid == context.user.uid => &context.home,
        Some((_, home)) => home,
        None => "/tmp",
    };
    // An exec's variables can be a copy of the first process's.
    let is_anothers = |home: &str| of_another.is_some() && home == context.home;
    let usable = |home: &&str| {
        home.starts_with('/')
            && *home != "/"
            && Some(*home) != context.unfit_home.as_deref()
            && !is_anothers(home)
    };
    let home = env.get("HOME").filter(usable).unwrap_or(ours).to_owned();
    env.set(
        "HOME",
        &home,
        "the user needs a home that it can write to",
        changes,
    );
    home
}

fn put_on_the_path(directory: &str, env: &mut Environment, reason: &str, changes: &mut Changes) {
    let path = env.get("PATH").unwrap_or(DEFAULT_PATH);
    if !path.split(':').any(|listed| listed == directory) {
        env.set("PATH", &format!("{directory}:{path}"), reason, changes);
    }
}

fn offer_sudo(env: &mut Environment, changes: &mut Changes) {
    let reason = "the image's own sudo could not work, so agentrt's comes first";
    put_on_the_path(agentrt_inside::DIRECTORY, env, reason, changes);
}

fn preload_for_musl(env: &mut Environment, changes: &mut Changes) {
    let library = format!("{}/{}", agentrt_inside::DIRECTORY, agentrt_inside::LIBRARY);
    let others = env.get("LD_PRELOAD").unwrap_or("");
    if !others.starts_with(&library) {
        let all = format!("{library}:{others}");
        let reason = "this library answers for the pretended root";
        env.set("LD_PRELOAD", all.trim_end_matches(':'), reason, changes);
    }
}

fn install_under(home: &str, env: &mut Environment, context: &Context, changes: &mut Changes) {
    let reason = "the system's directories are read-only, so packages install under HOME";
    let prefix = Path::new(home).join(".local").display().to_string();
    put_on_the_path(&format!("{prefix}/bin"), env, reason, changes);
    // pip turns to HOME by itself, unless the distribution has marked Python as its own.
    if env.get("PIP_BREAK_SYSTEM_PACKAGES").is_none() {
        env.set("PIP_BREAK_SYSTEM_PACKAGES", "1", reason, changes);
    }
    // nvm has a prefix of its own, and refuses to work beside another. Root can write npm's own.
    if context.pretend_root != Some(PretendRoot::Always)
        && ["NPM_CONFIG_PREFIX", "npm_config_prefix", "NVM_DIR"]
            .iter()
            .all(|it| env.get(it).is_none())
    {
        env.set("NPM_CONFIG_PREFIX", &prefix, reason, changes);
    }
}

fn force_proxy(env: &mut Environment, hostname: &str, changes: &mut Changes) {
    let reason = "the gate is the only way out";
    let proxy = format!("http://{}", inside::PROXY);
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        env.displace(name, &proxy, reason, changes);
    }
    let direct = format!("{LOOPBACK},{hostname}");
    for name in ["NO_PROXY", "no_proxy"] {
        env.displace(
            name,
            &direct,
            "the container's own servers are reached directly",
            changes,
        );
    }
    for name in ["ALL_PROXY", "all_proxy", "FTP_PROXY", "ftp_proxy"] {
        env.remove(name, reason, changes);
    }
    let policy = format!("{}/{}", inside::DIRECTORY, inside::POLICY);
    env.set(
        "AGENTRT_POLICY",
        &policy,
        "this file says what the container may reach",
        changes,
    );
}

fn force_trust(env: &mut Environment, context: &Context, changes: &mut Changes) {
    let reason = "the gate signs for the hosts whose TLS it opens";
    let path = |name| format!("{}/{name}", inside::DIRECTORY);
    let names_a_file = |name: &&&str| env.get(name).is_some_and(|value| value.starts_with('/'));
    let rare: Vec<_> = RARE_BUNDLE_VARIABLES.iter().filter(names_a_file).collect();
    for name in BUNDLE_VARIABLES.iter().chain(rare) {
        env.set(name, &path(inside::TRUST_BUNDLE), reason, changes);
    }
    env.set(NODE_VARIABLE, &path(inside::TRUST_EXTRAS), reason, changes);

    // The JVM announces this variable on standard error. So it is only for a JVM that the image lacks,
    // and for one that is told of another store by it anyway.
    let option = format!("{JAVA_OPTION}{}", path(inside::TRUST_STORE));
    let old = env.get("JAVA_TOOL_OPTIONS").unwrap_or("").to_owned();
    if context.covers_java && !old.contains(JAVA_OPTION) {
        return;
    }
    if !old.ends_with(&option) {
        // Set apart from the old options, so that the record does not show them.
        env.set("JAVA_TOOL_OPTIONS", &option, reason, changes);
        for (_, value) in env
            .0
            .iter_mut()
            .filter(|(name, _)| name == "JAVA_TOOL_OPTIONS")
        {
            *value = format!("{old} {option}").trim_start().into();
        }
    }
}
