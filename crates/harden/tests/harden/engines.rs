//! What Docker, containerd, Podman and Kubernetes really wrote.

use std::fs;
use std::path::Path;

use agentrt_harden::{Engine, harden_exec};
use serde_json::{Value, json};

use crate::host::Host;

fn recordings(suffix: &str) -> Vec<(String, Value)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../integration/fixtures");
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().to_str()?.strip_suffix(suffix)?.to_owned();
        Some((
            name,
            serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap(),
        ))
    };
    let all: Vec<_> = fs::read_dir(directory)
        .unwrap()
        .flatten()
        .filter_map(read)
        .collect();
    assert!(all.len() >= 10);
    all
}

#[test]
fn every_recorded_spec_is_taken_and_keeps_the_promises() {
    for (name, spec) in recordings(".config.json") {
        let engine = match name.split('-').next().unwrap() {
            "kubernetes" => Engine::Kubernetes {
                pause: name.ends_with("pause"),
            },
            "podman" => Engine::Podman,
            _ => Engine::Docker,
        };
        let pod = spec["annotations"]["io.kubernetes.cri.sandbox-uid"]
            .as_str()
            .map(Into::into);
        let host = Host {
            engine,
            pod,
            rootless: name.contains("rootless"),
            ..Host::default()
        };
        let hardened = host
            .checked(&spec)
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(!hardened.to_string().contains("kube-api-access"), "{name}");
    }
}

#[test]
fn every_recorded_exec_keeps_the_promises() {
    let host = Host::default();
    let container = host.harden(&crate::host::spec(&[])).unwrap();
    for (_, process) in recordings(".process.json") {
        let hardened = harden_exec(
            serde_json::from_value(process).unwrap(),
            container.context(),
        )
        .unwrap();
        host.assert_process(&json!(hardened.process()));
        assert_eq!(
            harden_exec(hardened.process().clone(), container.context())
                .unwrap()
                .changes(),
            []
        );
    }
}
