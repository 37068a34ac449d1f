//! What Docker knows of a container and leaves out of its spec. It is in Docker's private files, so nothing
//! that guards the container may depend on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// Keyed by `PORT/PROTOCOL`.
type Ports = Option<BTreeMap<String, IgnoredAny>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Container {
    name: Option<String>,
    config: Config,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    exposed_ports: Ports,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    port_bindings: Ports,
    publish_all_ports: bool,
}

#[derive(Default)]
pub(super) struct Details {
    pub name: Option<String>,
    pub published_ports: Vec<u16>,
}

/// Where those files are: beside the container's `hostname`.
pub(super) fn directory(spec: &Spec) -> Option<PathBuf> {
    // The cgroup's name holds the id. A container that shares a network has the other's `hostname`.
    let cgroup = spec.linux().as_ref()?.cgroups_path().as_ref()?.to_str()?;
    let id = cgroup.rsplit(['/', ':']).next()?;
    let mut mounts = spec.mounts().iter().flatten();
    let hostname = mounts.find(|mount| mount.destination() == Path::new("/etc/hostname"))?;
    Some(hostname.source().as_ref()?.parent()?.with_file_name(id)).filter(|it| it.is_dir())
}

impl Details {
    pub fn read(directory: &Path) -> Self {
        let container: Container = read_or_default(&directory.join("config.v2.json"));
        let host: HostConfig = read_or_default(&directory.join("hostconfig.json"));
        let exposed = container
            .config
            .exposed_ports
            .filter(|_| host.publish_all_ports);
        let published = exposed.into_iter().chain(host.port_bindings).flatten();
        let mut published_ports: Vec<_> = published
            .filter_map(|(port, _)| port.strip_suffix("/tcp")?.parse().ok())
            .collect();
        published_ports.sort_unstable();
        published_ports.dedup();
        Self {
            name: container
                .name
                .map(|name| name.trim_start_matches('/').into()),
            published_ports,
        }
    }
}

fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}
