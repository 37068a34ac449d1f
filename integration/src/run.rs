//! The description of a container, in terms that every engine can follow.

use std::path::{Path, PathBuf};

use crate::{Cmd, Container, Finished, Profile, Scratch, docker, driver, eventually, sh, unique};

/// BusyBox and `probe` (see `lab/probe.c`).
pub const BUSYBOX: &str = "lab.test/busybox:1";
/// Debian 12 with an agent's tools, and the model vendors' SDKs in `/opt/sdk`. Docker only, and
/// only in a topic with the line `//! Needs: toolbox`.
pub const TOOLBOX: &str = "lab.test/toolbox:1";
/// Debian 12 with Rust, Ruby, PostgreSQL, nginx, Redis, gh and uv, for `//! Needs: stock`.
pub const STOCK: &str = "lab.test/stock:1";
/// Debian 12 with nothing added, for `//! Needs: debian`.
pub const DEBIAN: &str = "lab.test/debian:1";
/// Alpine 3.23 with nothing added, for `//! Needs: alpine`.
pub const ALPINE: &str = "lab.test/alpine:1";

/// Builds an image from a Dockerfile, under runc, and gives its name.
#[track_caller]
pub fn build_image(dockerfile: &str) -> String {
    let (context, name) = (Scratch::new(), unique("lab.test/image"));
    context.write("Dockerfile", dockerfile);
    docker(["build", "--network=none", "-t", &name, context.str()])
        // Podman's own limits can be above the host's.
        .args(["--ulimit=nofile=4096", "--ulimit=nproc=4096"])
        .env("DOCKER_BUILDKIT", "0")
        .ok();
    name
}

#[derive(Clone)]
pub(crate) enum Runtime {
    Agentrt,
    Profiled(Profile),
    Runc,
}

impl Runtime {
    /// As Docker and Kubernetes know it.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Agentrt => "agentrt".into(),
            Self::Profiled(profile) => profile.name(),
            Self::Runc => "runc".into(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Volume {
    pub source: PathBuf,
    pub destination: String,
}

/// Each way of running it makes a new container, so one value can serve a test and its control.
#[derive(Clone)]
#[must_use = "a container does nothing until it is run"]
pub struct Run {
    pub(crate) image: String,
    pub(crate) runtime: Runtime,
    pub(crate) env: Vec<(String, String)>,
    pub(crate) volumes: Vec<Volume>,
    pub(crate) workdir: Option<String>,
    pub(crate) permissive: bool,
    pub(crate) flags: Vec<String>,
}

impl Run {
    /// Under agentrt, with the default profile.
    pub fn image(image: &str) -> Self {
        Self {
            image: image.into(),
            runtime: Runtime::Agentrt,
            env: Vec::new(),
            volumes: Vec::new(),
            workdir: None,
            permissive: false,
            flags: Vec::new(),
        }
    }

    pub fn busybox() -> Self {
        Self::image(BUSYBOX)
    }

    pub fn toolbox() -> Self {
        Self::image(TOOLBOX)
    }

    pub fn profile(mut self, profile: &Profile) -> Self {
        self.runtime = Runtime::Profiled(profile.clone());
        self
    }

    /// The same container under runc.
    pub fn control(&self) -> Self {
        Self {
            runtime: Runtime::Runc,
            ..self.clone()
        }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// A host path, asked for writable.
    pub fn volume(mut self, source: impl AsRef<Path>, destination: &str) -> Self {
        self.volumes.push(Volume {
            source: source.as_ref().into(),
            destination: destination.into(),
        });
        self
    }

    pub fn workdir(mut self, directory: &str) -> Self {
        self.workdir = Some(directory.into());
        self
    }

    /// Privileged, unconfined and in the host's namespaces, as far as the engine can say so.
    /// Execs are then privileged and ask for root.
    pub fn permissive(mut self) -> Self {
        self.permissive = true;
        self
    }

    /// More flags for the engine's `run`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.flags
            .extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Runs `script` with `sh`, to its end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Finished {
        self.run(&["sh", "-c", script])
    }

    #[track_caller]
    pub fn run(&self, argv: &[&str]) -> Finished {
        let container = Container::new(self);
        let output = driver::current().run(&container, argv);
        Finished::new(container, output)
    }

    /// For input, a terminal or a longer limit: the container to be, and the `docker run` that
    /// will make it.
    pub fn prepare(&self, argv: &[&str]) -> (Container, Cmd) {
        let container = Container::new(self);
        let command = driver::docker::run_command(&container, &[], argv);
        (container, command)
    }

    /// Starts a container that only waits, for `exec`.
    #[track_caller]
    pub fn start(&self) -> Container {
        self.start_sh("exec sleep 3600")
    }

    /// Starts a container that prints, and sees it stand still while it is paused for `seconds`, and then go on. It exits
    /// with 3 at SIGTERM.
    #[track_caller]
    pub fn start_and_pause_for(&self, seconds: u32) -> Container {
        let container =
            self.start_sh("trap 'exit 3' TERM; while :; do echo tick; sleep 0.05; done");
        let ticks = || container.docker(&["logs"]).ok().len();
        eventually("it ticks", || ticks() > 0);
        container.docker(&["pause"]).ok();
        // The engine may still be reading what was written before.
        sh("sleep 1").ok();
        let frozen = ticks();
        sh(&format!("sleep {seconds}")).ok();
        assert_eq!(ticks(), frozen);
        container.docker(&["unpause"]).ok();
        eventually("it ticks again", || ticks() > frozen);
        container
    }

    /// Starts `script` in the background.
    #[track_caller]
    pub fn start_sh(&self, script: &str) -> Container {
        let container = Container::new(self);
        driver::current().start(&container, &["sh", "-c", script]);
        container
    }
}
