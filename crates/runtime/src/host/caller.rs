//! Which engine calls. That is told by where the bundle lies and by who our parent is, as older
//! engines copy an image's annotations into the spec.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agentrt_harden::Engine;
use oci_spec::runtime::Spec;

use super::docker;
use crate::bundle::Bundle;
use crate::layout::{KeptHome, Layout};

#[derive(Debug)]
pub(crate) struct Caller {
    pub engine: Engine,
    /// The container's name, where the engine lets it be known.
    pub name: Option<String>,
    pub pod: Option<String>,
    /// A directory that the engine keeps until the container is removed, if that is not the bundle.
    pub own_dir: Option<PathBuf>,
    /// The container's TCP ports that the engine publishes, where it lets them be known.
    pub published_ports: Vec<u16>,
    /// It only holds a pod's namespaces, and so has no deadline.
    pub is_pause: bool,
    /// The names of its variables that could not be put in the spec, as they are not UTF-8.
    pub unspelt_variables: Vec<String>,
    /// A program of agentrt's own, with its arguments, that the caller has put in front of the user's command.
    pub wrapper: &'static [&'static str],
    /// What `sandbox` asks for beyond its spec.
    pub layout: Option<Rc<Layout>>,
}

impl Caller {
    pub fn plain(engine: Engine) -> Self {
        Self {
            engine,
            name: None,
            pod: None,
            own_dir: None,
            published_ports: Vec::new(),
            is_pause: false,
            unspelt_variables: Vec::new(),
            wrapper: &[],
            layout: None,
        }
    }

    pub fn kept_home(&self) -> Option<&KeptHome> {
        self.layout.as_ref()?.kept_home.as_ref()
    }

    pub fn toolchains(&self) -> &[PathBuf] {
        self.layout.as_ref().map_or(&[], |it| &it.toolchains)
    }

    pub fn of(bundle: &Bundle) -> Self {
        let spec = &bundle.spec;
        let names: Vec<_> = bundle.dir.iter().filter_map(OsStr::to_str).collect();
        match names[..] {
            [.., shim, namespace, _] if shim.starts_with("io.containerd.runtime.") => {
                match namespace {
                    "k8s.io" => Self::kubernetes(spec, "io.kubernetes.cri.container-type"),
                    _ if namespace.starts_with("moby") => Self::under_docker(bundle),
                    _ => Self::plain(Engine::Containerd),
                }
            }
            [.., "userdata"] => Self::under_conmon(spec),
            _ if fs::read_to_string(parent("comm")).is_ok_and(|it| it.starts_with("conmon")) => {
                Self::under_conmon(spec)
            }
            _ => Self::plain(Engine::None),
        }
    }

    fn kubernetes(spec: &Spec, type_key: &str) -> Self {
        let first = |keys: [&str; 2]| keys.iter().find_map(|key| annotation(spec, key));
        let pause = annotation(spec, type_key) == Some("sandbox");
        let pod = first(["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"]);
        let container = first([
            "io.kubernetes.cri.container-name",
            "io.kubernetes.container.name",
        ])
        .filter(|_| !pause);
        Self {
            name: pod
                .map(|pod| container.map_or(pod.into(), |container| format!("{pod}/{container}"))),
            pod: first(["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"])
                .map(Into::into)
                .or_else(|| pod_of(spec)),
            is_pause: pause,
            ..Self::plain(Engine::Kubernetes { pause })
        }
    }

    /// cri-dockerd names a container `k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT`.
    fn under_docker(bundle: &Bundle) -> Self {
        let spec = &bundle.spec;
        let own_dir = docker::directory(bundle);
        let details = own_dir
            .as_deref()
            .map(docker::Details::read)
            .unwrap_or_default();
        let name = details.name;
        let pod = pod_of(spec);
        if pod.is_none() {
            return Self {
                name,
                own_dir,
                published_ports: details.published_ports,
                ..Self::plain(Engine::Docker)
            };
        }
        let parts: Vec<_> = name.iter().flat_map(|name| name.split('_')).collect();
        let (name, pause) = match parts[..] {
            ["k8s", "POD", pod, ..] => (Some(pod.into()), true),
            ["k8s", container, pod, ..] => (Some(format!("{pod}/{container}")), false),
            _ => (name, false),
        };
        Self {
            name,
            pod,
            is_pause: pause,
            ..Self::plain(Engine::Kubernetes { pause })
        }
    }

    fn under_conmon(spec: &Spec) -> Self {
        let command_line = fs::read_to_string(parent("cmdline")).unwrap_or_default();
        let arguments: Vec<_> = command_line.split('\0').collect();
        let value = |flag| {
            arguments
                .windows(2)
                .find(|pair| pair[0] == flag)
                .map(|pair| pair[1])
        };
        // conmon-rs has no such flag.
        let is_crios =
            value("--exit-dir").is_some_and(|dir| Path::new(dir).iter().any(|name| name == "crio"));
        if is_crios || pod_of(spec).is_some() {
            return Self::kubernetes(spec, "io.kubernetes.cri-o.ContainerType");
        }
        // An image can bring the command, but not the name.
        let command = spec
            .process()
            .as_ref()
            .and_then(|process| process.args().as_ref()?.first());
        let is_pause = value("-n").is_some_and(|name| name.ends_with("-infra"))
            && command.is_some_and(|command| command == "/catatonit" || command == "/pause");
        Self {
            name: value("-n").map(Into::into),
            is_pause,
            ..Self::plain(Engine::Podman)
        }
    }
}

/// The uid of the pod in whose cgroup the kubelet has put this container. No image can choose that.
fn pod_of(spec: &Spec) -> Option<String> {
    let path = spec.linux().as_ref()?.cgroups_path().as_ref()?.to_str()?;
    let parent = match path.split_once(".slice:") {
        Some((slice, _)) => slice.rsplit('-').next()?,
        None => path.rsplit('/').nth(1)?,
    };
    let uid = parent.strip_prefix("pod")?.replace('_', "-");
    // An engine that runs in a pod may put its own containers beside itself.
    (path.contains("kubepods") && !path.contains("libpod")).then_some(uid)
}

fn parent(file: &str) -> String {
    format!("/proc/{}/{file}", std::os::unix::process::parent_id())
}

fn annotation<'a>(spec: &'a Spec, key: &str) -> Option<&'a str> {
    Some(spec.annotations().as_ref()?.get(key)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn caller(bundle: &str, cgroup: &str) -> (Engine, Option<String>) {
        let spec = serde_json::from_value(
            json!({"ociVersion": "1.0.2", "linux": {"cgroupsPath": cgroup}}),
        )
        .unwrap();
        let caller = Caller::of(&Bundle {
            dir: bundle.into(),
            spec,
        });
        (caller.engine, caller.pod)
    }

    #[test]
    fn a_pod_is_known_by_its_cgroup_whatever_starts_it() {
        let docker = "/run/io.containerd.runtime.v2.task/moby/c";
        let crio = "/run/overlay-containers/c/userdata";
        let in_a_pod = (Engine::Kubernetes { pause: false }, Some("1-2".into()));
        assert_eq!(caller(docker, "/kubepods/burstable/pod1-2/c"), in_a_pod);
        assert_eq!(
            caller(docker, "kubepods-besteffort-pod1_2.slice:docker:c"),
            in_a_pod
        );
        assert_eq!(caller(crio, "kubepods-pod1_2.slice:crio:c"), in_a_pod);
        assert_eq!(
            caller(docker, "/kubepods/pod1-2/dind/docker/c"),
            (Engine::Docker, None)
        );
        assert_eq!(
            caller(docker, "system.slice:docker:c"),
            (Engine::Docker, None)
        );
        assert_eq!(
            caller(crio, "machine.slice:libpod:c"),
            (Engine::Podman, None)
        );
    }
}
