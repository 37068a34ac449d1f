//! A profile as text: TOML for the operator, and words for the workload.

use std::fmt::Display;
use std::path::PathBuf;

use crate::FORMAT_VERSION;
use crate::profile::{Network, Profile};
use crate::rule::Rule;
use crate::units::{format_duration, format_size};

const LINE_WIDTH: usize = 80;

fn text(value: impl Display) -> String {
    toml::Value::String(value.to_string()).to_string()
}

/// `false` turns off what a parent may have set.
fn optional(value: Option<impl Display>) -> String {
    value.map_or("false".into(), text)
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(text).collect();
    match items.join(", ") {
        line if line.len() <= LINE_WIDTH => format!("[{line}]"),
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
}

fn table(header: &str, entries: &[(&str, String)]) -> String {
    let lines = entries.iter().filter(|(_, value)| !value.is_empty());
    let lines: String = lines
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect();
    format!("{header}\n{lines}\n")
}

impl Profile {
    /// A file that loads as this profile, whatever it extends, except that a proxy's password is
    /// replaced with `***`.
    pub fn to_toml(&self) -> String {
        let Self {
            limits,
            process,
            filesystem,
            network,
            hooks,
            ..
        } = self;
        let none_of = |empty: bool| if empty { "[]".into() } else { String::new() };
        let mut file = table(
            &format!(
                "# The profile {:?}, with its parents merged and its presets expanded.",
                self.name
            ),
            &[
                ("version", FORMAT_VERSION.to_string()),
                ("overrides", list(&self.overrides)),
                ("isolation", text(self.isolation)),
                ("secrets", none_of(self.secrets.is_empty())),
            ],
        );
        let path = |path: &Option<PathBuf>| optional(path.as_ref().map(|it| it.display()));
        file += &table("[gvisor]", &[("runsc", path(&self.gvisor.runsc))]);
        file += &table(
            "[vm]",
            &[
                ("qemu", path(&self.vm.qemu)),
                ("virtiofsd", path(&self.vm.virtiofsd)),
                ("kernel", path(&self.vm.kernel)),
                ("emulate", self.vm.emulate.to_string()),
            ],
        );
        file += &table(
            "[limits]",
            &[
                ("timeout", text(format_duration(limits.timeout))),
                (
                    "exec_timeout",
                    optional(limits.exec_timeout.map(format_duration)),
                ),
                ("memory", text(format_size(limits.memory))),
                ("pids", limits.pids.to_string()),
                ("disk", text(format_size(limits.disk))),
                ("log", text(format_size(limits.log))),
            ],
        );
        file += &table(
            "[process]",
            &[
                ("user", text(process.user)),
                ("ptrace", process.ptrace.to_string()),
                ("pretend_root", optional(process.pretend_root)),
                ("keep_env", list(&process.keep_env)),
            ],
        );
        file += &table(
            "[filesystem]",
            &[
                ("writable", list(&filesystem.writable)),
                ("workspace", list(&filesystem.workspace)),
                ("write_through", list(&filesystem.write_through)),
                (
                    "service_account_token",
                    filesystem.service_account_token.to_string(),
                ),
                ("hide", list(&filesystem.hide)),
            ],
        );
        file += &table(
            "[hooks]",
            &[
                ("on_deny", list(&hooks.on_deny)),
                ("on_exit", list(&hooks.on_exit)),
                ("timeout", text(format_duration(hooks.timeout))),
            ],
        );
        file += &table(
            "[network]",
            &[
                ("allow", list(&network.allow)),
                ("deny", list(&network.deny)),
                ("end_to_end", list(&network.end_to_end)),
                ("private", list(&network.private)),
                ("ports", format!("{:?}", network.ports)),
                ("public_addresses", network.public_addresses.to_string()),
                ("upstream_proxy", optional(network.upstream_proxy.as_ref())),
                (
                    "ca_file",
                    optional(network.ca_file.as_ref().map(|path| path.display())),
                ),
                ("http", none_of(network.http.is_empty())),
            ],
        );
        for rules in &network.http {
            file += &table(
                "[[network.http]]",
                &[("host", text(&rules.host)), ("allow", list(&rules.allow))],
            );
        }
        for secret in &self.secrets {
            let from_file = secret.from_file.as_ref().map(|path| text(path.display()));
            file += &table(
                "[[secrets]]",
                &[
                    ("env", text(&secret.env)),
                    ("hosts", list(&secret.hosts)),
                    (
                        "header",
                        text(secret.header.as_deref().unwrap_or("authorization")),
                    ),
                    ("from_file", from_file.unwrap_or_default()),
                    ("optional", secret.optional.to_string()),
                ],
            );
        }
        file.pop();
        file
    }
}

fn section(heading: &str, items: &[impl Display]) -> String {
    let lines: String = items.iter().map(|item| format!("  {item}\n")).collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{heading}\n{lines}")
    }
}

impl Network {
    /// The file that tells the workload what it may reach, and how the operator allows more.
    pub fn describe(&self, session: &str) -> String {
        let mut words = String::from(
            "This container runs under agentrt. It reaches only the hosts that its operator allows.\n",
        );
        if self.allow.is_empty() {
            words += "\nNo host is allowed.\n";
        }
        words += &section(
            "Allowed (on ports 80 and 443, unless a port is named):",
            &self.allow,
        );
        if self.allow.contains(&Rule::PUBLIC) {
            words += "  (@public is any host with a public address.)\n";
        }
        words += &section("Denied, even if allowed above:", &self.deny);
        for rules in &self.http {
            match section(
                &format!("Requests that {} may get:", rules.host),
                &rules.allow,
            ) {
                none if none.is_empty() => {
                    words += &format!("\n{} may get no request.\n", rules.host)
                }
                some => words += &some,
            }
        }
        words += &section("Ports open to connections from outside:", &self.ports);
        words += &format!(
            "\nNothing inside the container can change this. If you need another host, ask the \
             operator to run:\n  agentrt allow {session} HOST[:PORT]\n"
        );
        words
    }
}
