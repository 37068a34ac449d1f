//! containerd, through `ctr`.

use super::Driver;
use crate::run::Runtime;
use crate::{Cmd, Container, Output, eventually, unique};

pub(super) struct Ctr;

fn ctr(args: &[&str]) -> Cmd {
    Cmd::new("ctr").args(args)
}

fn run_command(container: &Container, flags: &[&str], argv: &[&str]) -> Cmd {
    let run = &container.run;
    let binary = match &run.runtime {
        Runtime::Profiled(profile) => format!("/opt/lab/slots/{}", profile.name()),
        other => other.name(),
    };
    let mut cmd = ctr(&["run", "--runc-binary", &binary]);
    for (name, value) in &run.env {
        cmd = cmd.arg(format!("--env={name}={value}"));
    }
    for volume in &run.volumes {
        let (source, destination) = (volume.source.display(), &volume.destination);
        cmd = cmd.arg(format!(
            "--mount=type=bind,src={source},dst={destination},options=rbind:rw"
        ));
    }
    if let Some(directory) = &run.workdir {
        cmd = cmd.args(["--cwd", directory]);
    }
    cmd.args(if run.permissive {
        ["--privileged", "--net-host"]
    } else {
        [
            "--cni",
            "--mount=type=bind,src=/etc/resolv.conf,dst=/etc/resolv.conf,options=rbind:ro",
        ]
    })
    .args(flags)
    .args(&run.flags)
    .args([&run.image, &container.name])
    .args(argv)
}

impl Driver for Ctr {
    fn run(&self, container: &Container, argv: &[&str]) -> Output {
        run_command(container, &[], argv).run()
    }

    fn start(&self, container: &Container, argv: &[&str]) {
        run_command(container, &["--detach", "--null-io"], argv).ok();
    }

    fn id(&self, container: &Container) -> Cmd {
        Cmd::new("echo").arg(&container.name)
    }

    fn exec(&self, container: &Container, flags: &[&str], argv: &[&str]) -> Cmd {
        ctr(&["task", "exec", "--exec-id", &unique("exec")])
            .args(flags)
            .arg(&container.name)
            .args(argv)
    }

    fn wait(&self, container: &Container) -> i32 {
        eventually("the task has stopped", || {
            let tasks = ctr(&["task", "list"]).ok();
            tasks
                .lines()
                .any(|line| line.starts_with(&container.name) && line.contains("STOPPED"))
        });
        // ctr tells a task's status only in a warning, or by exiting with it.
        let deleted = ctr(&["task", "delete", &container.name]).run();
        match deleted.stderr.split_once("exit code ") {
            Some((_, rest)) => rest
                .split(|c: char| !c.is_ascii_digit())
                .next()
                .unwrap()
                .parse()
                .unwrap(),
            None => deleted.status,
        }
    }

    fn remove(&self, container: &Container) {
        ctr(&["task", "delete", "--force", &container.name]).attempt();
        ctr(&["container", "delete", &container.name]).attempt();
    }
}
