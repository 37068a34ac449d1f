//! Docker, and Podman, which has the same command line.

use super::Driver;
use crate::run::Runtime;
use crate::{Cmd, Container, Engine, Output, Run, docker, has_selinux};

pub(super) struct Docker;

fn is_podman() -> bool {
    matches!(Engine::current(), Engine::Podman { .. })
}

fn runtime_flags(runtime: &Runtime) -> Vec<String> {
    match runtime {
        _ if !is_podman() => vec![format!("--runtime={}", runtime.name())],
        Runtime::Runc => vec!["--runtime=runc".into()],
        Runtime::Agentrt => vec!["--runtime=/usr/bin/agentrt".into()],
        Runtime::Profiled(profile) => vec![
            "--runtime=/usr/bin/agentrt".into(),
            format!("--runtime-flag=profile={}", profile.path().display()),
        ],
    }
}

/// Docker 20 gives a privileged process every capability, even one that the host lacks, and runc
/// then refuses to start it. So there the control names the capabilities that tests rely on.
fn can_be_privileged(run: &Run) -> bool {
    !matches!(
        (&run.runtime, Engine::current()),
        (Runtime::Runc, Engine::Docker { major: 20, .. })
    )
}

fn permissive_flags(run: &Run) -> Vec<&'static str> {
    let mut flags = vec![
        "--network=host",
        "--pid=host",
        "--ipc=host",
        "--security-opt=seccomp=unconfined",
    ];
    if can_be_privileged(run) {
        flags.push("--privileged");
    } else {
        flags.extend([
            "--cap-add=SYS_ADMIN",
            "--cap-add=NET_ADMIN",
            "--security-opt=apparmor=unconfined",
        ]);
    }
    flags
}

pub(crate) fn run_command(container: &Container, flags: &[&str], argv: &[&str]) -> Cmd {
    let run = &container.run;
    let mut cmd = docker(["run", "--pull=never", "--name", &container.name])
        .args(runtime_flags(&run.runtime));
    for (name, value) in &run.env {
        cmd = cmd.arg(format!("--env={name}={value}"));
    }
    // Under runc, a container with a label can use only a directory that has been relabelled.
    let relabel = if has_selinux() && matches!(run.runtime, Runtime::Runc) {
        ":z"
    } else {
        ""
    };
    for volume in &run.volumes {
        cmd = cmd.arg(format!(
            "--volume={}:{}{relabel}",
            volume.source.display(),
            volume.destination
        ));
    }
    if let Some(directory) = &run.workdir {
        cmd = cmd.args(["--workdir", directory]);
    }
    if run.permissive {
        cmd = cmd.args(permissive_flags(run));
    }
    cmd.args(flags).args(&run.flags).arg(&run.image).args(argv)
}

impl Driver for Docker {
    fn run(&self, container: &Container, argv: &[&str]) -> Output {
        run_command(container, &[], argv).run()
    }

    fn start(&self, container: &Container, argv: &[&str]) {
        run_command(container, &["--detach"], argv).ok();
    }

    fn id(&self, container: &Container) -> Cmd {
        container.docker(&["inspect", "-f", "{{.Id}}"])
    }

    fn exec(&self, container: &Container, flags: &[&str], argv: &[&str]) -> Cmd {
        let run = &container.run;
        docker(["exec"])
            .args(run.permissive.then_some("--user=0"))
            .args((run.permissive && can_be_privileged(run)).then_some("--privileged"))
            .args(flags)
            .arg(&container.name)
            .args(argv)
    }

    fn wait(&self, container: &Container) -> i32 {
        container.docker(&["wait"]).ok().parse().unwrap()
    }

    fn remove(&self, container: &Container) {
        container
            .docker(&["rm", "--force", "--volumes"])
            .args(is_podman().then_some("--time=0"))
            .attempt();
    }
}
