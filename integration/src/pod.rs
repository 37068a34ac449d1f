//! A pod that a test writes itself, on the engine `kubernetes`.

use crate::{BUSYBOX, Cmd, Output, Value, eventually, json, patience, unique};

pub fn kubectl(args: &[&str]) -> Cmd {
    Cmd::new("kubectl").args(args)
}

/// A container that runs `script`, with more fields.
pub fn container(name: &str, script: &str, more: Value) -> Value {
    merge(
        json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]}),
        more,
    )
}

pub fn idle(name: &str) -> Value {
    container(name, "exec sleep 3600", json!({}))
}

pub fn merge(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

pub struct Pod(pub String);

impl Pod {
    pub fn create(class: &str, spec: Value) -> Self {
        Self::annotated(class, json!({}), spec)
    }

    pub fn annotated(class: &str, annotations: Value, spec: Value) -> Self {
        let name = unique("pod");
        let base = json!({"nodeName": "lab", "runtimeClassName": class, "terminationGracePeriodSeconds": 1});
        let metadata = json!({"name": name, "annotations": annotations});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": merge(base, spec)});
        kubectl(&["create", "--validate=false", "-f", "-"])
            .stdin(pod.to_string())
            .ok();
        Self(name)
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        kubectl(&[
            "wait",
            "--for=condition=Ready",
            &format!("--timeout={}s", patience(60).as_secs()),
            &format!("pod/{}", self.0),
        ])
        .ok();
        self
    }

    /// Waits until its status has something at `pointer`, and gives that.
    #[track_caller]
    pub fn status(&self, pointer: &str) -> Value {
        let mut found = None;
        eventually(&format!("{} has {pointer}", self.0), || {
            found = kubectl(&["get", "pod", &self.0, "-o", "json"]).run().json()["status"]
                .pointer(pointer)
                .cloned();
            found.is_some()
        });
        found.unwrap()
    }

    pub fn exec(&self, container: &str, script: &str) -> Output {
        kubectl(&["exec", &self.0, "-c", container, "--", "sh", "-c", script]).run()
    }

    pub fn session(&self, index: usize) -> String {
        let id = self.status(&format!("/containerStatuses/{index}/containerID"));
        id.as_str()
            .unwrap()
            .trim_start_matches("containerd://")
            .into()
    }

    pub fn describe(&self) -> String {
        kubectl(&["describe", "pod", &self.0]).run().stdout
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.describe());
        }
        kubectl(&["delete", "pod", &self.0, "--wait=false"]).attempt();
    }
}
