//! How each engine is told to do the few things that all of them can.

mod ctr;
pub(crate) mod docker;
mod kubernetes;

use crate::{Cmd, Container, Engine, Output};

pub(crate) trait Driver {
    fn run(&self, container: &Container, argv: &[&str]) -> Output;
    fn start(&self, container: &Container, argv: &[&str]);
    /// The command that prints the runtime's id for it.
    fn id(&self, container: &Container) -> Cmd;
    fn exec(&self, container: &Container, flags: &[&str], argv: &[&str]) -> Cmd;
    fn wait(&self, container: &Container) -> i32;
    fn remove(&self, container: &Container);
}

pub(crate) fn current() -> &'static dyn Driver {
    match Engine::current() {
        Engine::Docker { .. } | Engine::Podman { .. } => &docker::Docker,
        Engine::Containerd => &ctr::Ctr,
        Engine::Kubernetes => &kubernetes::Kubernetes,
        Engine::Bare => panic!("this machine has no engine"),
    }
}
