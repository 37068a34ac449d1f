//! `agentrt profile detect`: the preset `@packages`, from what this host's own package managers use.

mod downloads;
mod managers;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::thread;

use agentrt_linux::file;
use agentrt_policy::{FORMAT_VERSION, Host, Kind, Library, PACKAGES, Rule};
use agentrt_session::text::shown;
use anyhow::{Context, Result};
use url::Url;

use managers::{MANAGERS, Manager, Protocol, Runner};

/// The files of a home that tell package managers of a mirror.
pub(crate) const SETTINGS: [&str; 12] = [
    ".pip/pip.conf",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".npmrc",
    ".config/pnpm/rc",
    ".yarnrc",
    ".yarnrc.yml",
    ".cargo/config.toml",
    ".config/go/env",
    ".gemrc",
    ".condarc",
    ".mambarc",
];

const READING: &str = "GET,HEAD /**";
/// `npm install` asks for advisories, and only a POST can carry the list.
const NPM_AUDIT: [&str; 2] = [
    "POST /**/-/npm/v1/security/advisories/bulk",
    "POST /**/-/npm/v1/security/audits/quick",
];

#[derive(Default)]
pub struct Detected {
    /// Each host, with the managers that use it.
    pub hosts: BTreeMap<Rule, BTreeSet<&'static str>>,
    /// What could not be found out, a line each.
    pub problems: Vec<String>,
    npm_registries: BTreeSet<Rule>,
}

/// Asks each package manager on `PATH`, and then each of their registries where its files are.
pub fn detect() -> Detected {
    let runner = Runner::new();
    let runner = &runner;
    let present = MANAGERS.iter().filter(|it| runner.has(it.program));
    let mut all = Detected::default();
    thread::scope(|scope| {
        let threads: Vec<_> = present
            .map(|it| scope.spawn(move || ask(it, runner)))
            .collect();
        for thread in threads {
            let one = thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            for (rule, managers) in one.hosts {
                all.hosts.entry(rule).or_default().extend(managers);
            }
            all.problems.extend(one.problems);
            all.npm_registries.extend(one.npm_registries);
        }
    });
    // `pip` and `pip3` are often one program.
    all.problems.dedup();
    all
}

fn ask(manager: &Manager, runner: &Runner) -> Detected {
    let name = manager.name;
    let mut detected = Detected::default();
    let answer = match (manager.ask)(runner, manager.program) {
        Ok(answer) => answer,
        Err(error) => {
            detected.problems.push(format!(
                "{name} did not say which registry it uses: {error:#}"
            ));
            return detected;
        }
    };
    let mut probed = BTreeSet::new();
    for mut registry in answer.registries {
        // A password in it is neither sent nor stored. Only a URL without a host could refuse this.
        let _ = registry.set_username("").and(registry.set_password(None));
        let Some(rule) = rule_for(&registry) else {
            continue;
        };
        detected.add(rule.clone(), name);
        if manager.protocol == Protocol::Npm {
            detected.npm_registries.insert(rule.clone());
        }
        if !probed.insert(registry.clone()) {
            continue;
        }
        let (hosts, problem) = downloads::hosts_of(&registry, manager.protocol, &answer.roots);
        hosts.into_iter().for_each(|host| detected.add(host, name));
        let problem =
            problem.map(|why| format!("{name}: cannot tell where {rule} keeps its files: {why}"));
        detected.problems.extend(problem);
    }
    detected.problems.dedup();
    detected
}

fn rule_for(url: &Url) -> Option<Rule> {
    let host: Host = url.host_str()?.parse().ok()?;
    let port = url
        .port_or_known_default()
        .filter(|_| matches!(url.scheme(), "http" | "https"))?;
    Some(Rule::for_target(&host, port))
}

impl Detected {
    fn add(&mut self, rule: Rule, manager: &'static str) {
        // A name has no loopback address unless a rule names that too.
        if let (Some(port), "localhost") = (rule.port(), rule.host().to_string().as_str()) {
            self.add(
                Rule::for_target(&Host::Address(Ipv4Addr::LOCALHOST.into()), port),
                manager,
            );
        }
        self.hosts.entry(rule).or_default().insert(manager);
    }

    /// Writes the preset. Returns its path, and that of a copy of the earlier one, if that was different.
    pub fn write(&self, config_dir: &Path) -> Result<(PathBuf, Option<PathBuf>)> {
        let path = preset_path(config_dir);
        let text = self.to_toml();
        let failed = || format!("cannot write {}", shown(&path));
        fs::create_dir_all(path.parent().unwrap_or(config_dir)).with_context(failed)?;
        let mut backup = None;
        if let Some(earlier) = fs::read(&path).ok().filter(|it| it != text.as_bytes()) {
            let backup = backup.insert(path.with_extension("toml.bak"));
            file::replace(backup, &earlier, 0o644).with_context(failed)?;
        }
        file::replace(&path, text.as_bytes(), 0o644).with_context(failed)?;
        Ok((path, backup))
    }

    fn to_toml(&self) -> String {
        let mut text = format!(
            "# The package registries that this host's own tools use, for reading only.\n\
             # `agentrt profile detect` writes this file anew.\n\
             version = {FORMAT_VERSION}\n\n[network]\nallow = [\n"
        );
        for (rule, managers) in &self.hosts {
            text += &format!(
                "    \"{rule}\", # {}\n",
                Vec::from_iter(managers.iter().copied()).join(", ")
            );
        }
        text += "]\n";
        for rule in self.hosts.keys() {
            let audit = NPM_AUDIT
                .into_iter()
                .filter(|_| self.npm_registries.contains(rule));
            let requests = toml::Value::from(Vec::from_iter([READING].into_iter().chain(audit)));
            text += &format!("\n[[network.http]]\nhost = \"{rule}\"\nallow = {requests}\n");
        }
        text
    }
}

pub fn preset_path(config_dir: &Path) -> PathBuf {
    Library::new(config_dir)
        .file(Kind::Preset, PACKAGES)
        .unwrap_or_default()
}
