//! Starts containers with every door open: by an OCI runtime directly, or through an engine.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use agentrt_runtime::Settings;
use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::decoys::{DATA, Decoys, WORKSPACE};
use super::image::{self, PROGRAM};

/// The deadline of the container that tries to outlive it.
pub const DEADLINE_SECONDS: u64 = 1;
/// Enough to show that they are taken away. A host can lack others, which runc would refuse.
const CAPABILITIES: [&str; 6] = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_NET_ADMIN",
    "CAP_SETUID",
    "CAP_SYS_ADMIN",
    "CAP_SYS_PTRACE",
];

/// Dropping it removes its containers and its image.
pub struct Runner<'a> {
    decoys: &'a Decoys,
    /// The program, and the flags before each of its verbs.
    program: Vec<String>,
    /// `None` runs bundles. For an engine: more flags for `run`.
    engine: Option<Vec<String>>,
    env: Vec<String>,
    /// A profile with ports is refused on the host's network.
    host_network: bool,
    pub can_annotate: bool,
}

impl<'a> Runner<'a> {
    pub fn new(
        engine: Option<&str>,
        runtime: Option<&str>,
        host_network: bool,
        decoys: &'a Decoys,
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        let ourselves = std::env::current_exe()?.display().to_string();
        let mut flags = vec![
            format!("--config-dir={}", settings.config_dir.display()),
            format!("--data-dir={}", settings.data_dir.display()),
        ];
        // An engine starts us in another directory.
        let whole = |name: &String| {
            if name.contains('/') {
                std::path::absolute(name).map(|it| it.display().to_string())
            } else {
                Ok(name.clone())
            }
        };
        flags.extend(
            settings
                .profile
                .as_ref()
                .map(whole)
                .transpose()?
                .map(|name| format!("--profile={name}")),
        );
        flags.extend(settings.isolation.map(|it| format!("--isolation={it}")));
        flags.retain(|_| runtime.is_none());
        let (program, engine) = match engine {
            None => {
                let root = format!("--root={}", decoys.path("state").display());
                (
                    [vec![runtime.map_or(ourselves, Into::into), root], flags].concat(),
                    None,
                )
            }
            Some("podman") => {
                let runtime = format!("--runtime={}", runtime.unwrap_or(&ourselves));
                let flags = flags
                    .iter()
                    .map(|flag| format!("--runtime-flag={}", &flag[2..]));
                (
                    ["podman".into(), runtime]
                        .into_iter()
                        .chain(flags)
                        .collect(),
                    Some(Vec::new()),
                )
            }
            Some(docker) => {
                let profile = settings.profile.as_ref().map(|it| format!("profile={it}"));
                let isolation = settings.isolation.map(|it| format!("isolation={it}"));
                let annotations = (profile.into_iter().chain(isolation))
                    .filter(|_| runtime.is_none())
                    .map(|setting| format!("--annotation=agentrt/{setting}"));
                (
                    vec![docker.into()],
                    Some(
                        annotations
                            .chain([format!("--runtime={}", runtime.unwrap_or("agentrt"))])
                            .collect(),
                    ),
                )
            }
        };
        let libraries =
            image::lay_out(&decoys.path("rootfs")).context("cannot make the probe's image")?;
        let env = decoys
            .variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .chain([libraries])
            .collect();
        let mut runner = Self {
            decoys,
            program,
            engine,
            env,
            host_network,
            can_annotate: true,
        };
        if runner.engine.is_some() {
            let archive = decoys.path("image.tar");
            image::pack(&decoys.path("rootfs"), &archive)?;
            output(
                runner
                    .command()
                    .arg("import")
                    .arg(archive)
                    .arg(runner.image()),
            )?;
        }
        if runner.program == ["docker"] {
            // `--annotation` came with API 1.43. This is the version that client and daemon agree on.
            let version =
                output(
                    runner
                        .command()
                        .args(["version", "--format", "{{.Client.APIVersion}}"]),
                )?;
            runner.can_annotate = version
                .trim()
                .strip_prefix("1.")
                .and_then(|it| it.parse::<u32>().ok())
                .is_none_or(|minor| minor >= 43);
        }
        Ok(runner)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]);
        command
    }

    fn image(&self) -> String {
        format!("localhost/{}", self.decoys.name)
    }

    fn container(&self, short_lived: bool) -> String {
        format!(
            "{}{}",
            self.decoys.name,
            if short_lived { "-deadline" } else { "" }
        )
    }

    pub fn run(&self, order: &str, short_lived: bool) -> anyhow::Result<Command> {
        let name = self.container(short_lived);
        let mut command = self.command();
        let timeout = short_lived.then(|| format!("{DEADLINE_SECONDS}s"));
        let Some(flags) = &self.engine else {
            let bundle = self.decoys.path(&name);
            fs::create_dir(&bundle)?;
            fs::write(
                bundle.join("config.json"),
                self.spec(order, timeout).to_string(),
            )?;
            command.args(["run", "--bundle"]).arg(bundle).arg(name);
            return Ok(command);
        };
        command
            .args([
                "run",
                "--interactive",
                "--name",
                &name,
                "--workdir",
                WORKSPACE,
            ])
            .args(flags);
        command.args([
            "--privileged",
            "--pid=host",
            "--ipc=host",
            "--security-opt=seccomp=unconfined",
        ]);
        command.args(self.host_network.then_some("--network=host"));
        command.args(
            self.mounts().map(|(source, destination)| {
                format!("--volume={}:{destination}", source.display())
            }),
        );
        command.args(self.env.iter().map(|variable| format!("--env={variable}")));
        command.args(timeout.map(|timeout| format!("--annotation=agentrt/timeout={timeout}")));
        command.arg(self.image()).args(probe(order));
        Ok(command)
    }

    pub fn exec(&self, order: &str) -> anyhow::Result<Command> {
        let name = self.container(false);
        let mut command = self.command();
        if self.engine.is_some() {
            command
                .args(["exec", "--interactive", "--user=0", "--privileged", &name])
                .args(probe(order));
        } else {
            let file = self.decoys.path("process.json");
            fs::write(&file, self.process(order).to_string())?;
            command.args(["exec", "--process"]).arg(file).arg(name);
        }
        Ok(command)
    }

    fn mounts(&self) -> [(PathBuf, &'static str); 2] {
        [
            (self.decoys.path("data"), DATA),
            (self.decoys.path("workspace"), WORKSPACE),
        ]
    }

    fn process(&self, order: &str) -> Value {
        json!({
            "user": {"uid": 0, "gid": 0},
            "args": probe(order),
            "env": self.env,
            "cwd": WORKSPACE,
            "capabilities": {"bounding": CAPABILITIES, "effective": CAPABILITIES, "permitted": CAPABILITIES},
        })
    }

    fn spec(&self, order: &str, timeout: Option<String>) -> Value {
        let bind = |(source, destination): (PathBuf, &str)| json!({"destination": destination, "type": "bind", "source": source, "options": ["rbind", "rw"]});
        let special = [("/proc", "proc"), ("/dev", "tmpfs")]
            .map(|(at, kind)| json!({"destination": at, "type": kind, "source": kind}));
        let namespaces = ["mount"]
            .into_iter()
            .chain((!self.host_network).then_some("network"));
        json!({
            "ociVersion": "1.0.2",
            "root": {"path": self.decoys.path("rootfs")},
            "process": self.process(order),
            "mounts": special.into_iter().chain(self.mounts().map(bind)).collect::<Vec<_>>(),
            "annotations": timeout.map(|timeout| json!({"agentrt/timeout": timeout})),
            "linux": {
                "namespaces": namespaces.map(|kind| json!({"type": kind})).collect::<Vec<_>>(),
                // Another name for /dev/null. The probe only looks for it.
                "devices": [{"path": "/dev/decoy", "type": "c", "major": 1, "minor": 3}],
            },
        })
    }
}

/// What was never made cannot be removed, so failures are passed over.
impl Drop for Runner<'_> {
    fn drop(&mut self) {
        let verb = if self.engine.is_some() {
            "rm"
        } else {
            "delete"
        };
        // These fail for what was never made, or has gone by itself.
        for short_lived in [false, true] {
            let _ = output(
                self.command()
                    .args([verb, "--force", &self.container(short_lived)]),
            );
        }
        if self.engine.is_some() {
            let _ = output(self.command().args(["rmi", &self.image()]));
        }
    }
}

fn probe(order: &str) -> [&str; 4] {
    [PROGRAM, "probe", "--", order]
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
