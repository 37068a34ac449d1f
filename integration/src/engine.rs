//! Which engine the machine has, and the commands that its operator would type.

use std::ffi::OsStr;

use crate::{Cmd, machine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// No engine: for `sandbox` and for bare bundles.
    Bare,
    Docker {
        major: u32,
        rootless: bool,
    },
    Containerd,
    Podman {
        major: u32,
        rootless: bool,
    },
    Kubernetes,
}

impl Engine {
    pub fn current() -> Self {
        let name = machine::engine_name();
        match name.split('-').collect::<Vec<_>>()[..] {
            ["bare" | "peers"] => Self::Bare,
            ["docker", major, ref mode @ ..] => Self::Docker {
                major: major.parse().unwrap(),
                rootless: mode == ["rootless"],
            },
            ["guest", _] => Self::Docker {
                major: 20,
                rootless: false,
            },
            ["containerd", _] => Self::Containerd,
            ["podman", major, ref mode @ ..] => Self::Podman {
                major: major.parse().unwrap(),
                rootless: mode == ["rootless"],
            },
            ["kubernetes"] => Self::Kubernetes,
            _ => panic!("no engine is called {name}"),
        }
    }

    pub fn is_rootless(self) -> bool {
        matches!(
            self,
            Self::Docker { rootless: true, .. } | Self::Podman { rootless: true, .. }
        )
    }

    /// `program`, run by whoever owns this engine's containers.
    fn operator(self, program: &str) -> Cmd {
        let cmd = Cmd::new(program);
        if self.is_rootless() {
            cmd.as_user()
        } else {
            cmd
        }
    }
}

/// The `agentrt` command, on the data directory that the engine's containers use.
pub fn agentrt(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
    Engine::current().operator("agentrt").args(args)
}

/// The `docker` command, or `podman` where that is the engine.
pub fn docker(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cmd {
    match Engine::current() {
        docker @ Engine::Docker { .. } => docker.operator("docker"),
        podman @ Engine::Podman { .. } => podman.operator("podman"),
        other => panic!("{other:?} has no Docker command line"),
    }
    .args(args)
}
