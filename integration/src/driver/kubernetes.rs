//! Kubernetes, where a test's container is a pod of one.

use serde_json::{Value, json};

use super::Driver;
use crate::{Cmd, Container, Output, eventually, sh};

pub(super) struct Kubernetes;

fn kubectl(args: &[&str]) -> Cmd {
    Cmd::new("kubectl").args(args)
}

fn manifest(container: &Container, argv: &[&str]) -> Value {
    let run = &container.run;
    assert!(run.flags.is_empty(), "a pod takes no flags");
    let env = run
        .env
        .iter()
        .map(|(name, value)| json!({"name": name, "value": value}));
    let (volumes, mounts): (Vec<_>, Vec<_>) = (run.volumes.iter().enumerate())
        .map(|(index, volume)| {
            let name = format!("volume-{index}");
            (
                json!({"name": name, "hostPath": {"path": volume.source}}),
                json!({"name": name, "mountPath": volume.destination}),
            )
        })
        .unzip();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": container.name},
        "spec": {
            "nodeName": "lab", "runtimeClassName": run.runtime.name(), "restartPolicy": "Never",
            "hostNetwork": run.permissive, "hostPID": run.permissive, "hostIPC": run.permissive,
            "volumes": volumes,
            "containers": [{
                "name": "main", "image": run.image, "workingDir": run.workdir,
                // kubelet expands `$(NAME)`, and reads `$$` as `$`.
                "command": argv.iter().map(|arg| arg.replace('$', "$$")).collect::<Vec<_>>(),
                "env": env.collect::<Vec<_>>(), "volumeMounts": mounts,
                "securityContext": {"privileged": run.permissive},
            }],
        },
    })
}

/// Waits until the container is in one of `states`, and gives that state's details.
fn await_state(container: &Container, states: &[&str]) -> Value {
    let mut details = None;
    eventually(&format!("pod {} is {states:?}", container.name), || {
        let pod = kubectl(&["get", "pod", &container.name, "-o", "json"])
            .run()
            .json();
        let state = &pod["status"]["containerStatuses"][0]["state"];
        details = states.iter().find_map(|name| state.get(name).cloned());
        details.is_some()
    });
    details.unwrap()
}

impl Driver for Kubernetes {
    fn run(&self, container: &Container, argv: &[&str]) -> Output {
        self.start(container, argv);
        let end = await_state(container, &["terminated"]);
        Output {
            status: serde_json::from_value(end["exitCode"].clone()).unwrap(),
            stderr: end["message"].as_str().unwrap_or_default().into(),
            ..kubectl(&["logs", &container.name]).run()
        }
    }

    fn start(&self, container: &Container, argv: &[&str]) {
        let pod = manifest(container, argv).to_string();
        kubectl(&["create", "--validate=false", "-f", "-"])
            .stdin(pod)
            .ok();
        await_state(container, &["running", "terminated"]);
    }

    fn id(&self, container: &Container) -> Cmd {
        let field = "{.status.containerStatuses[0].containerID}";
        sh(&format!(
            "kubectl get pod {} -o jsonpath='{field}' | sed 's|.*/||'",
            container.name
        ))
    }

    fn exec(&self, container: &Container, flags: &[&str], argv: &[&str]) -> Cmd {
        kubectl(&["exec", &container.name])
            .args(flags)
            .arg("--")
            .args(argv)
    }

    fn wait(&self, container: &Container) -> i32 {
        let end = await_state(container, &["terminated"]);
        serde_json::from_value(end["exitCode"].clone()).unwrap()
    }

    fn remove(&self, container: &Container) {
        kubectl(&[
            "delete",
            "pod",
            &container.name,
            "--grace-period=1",
            "--wait=false",
        ])
        .attempt();
    }
}
