//! What Docker knows of a container and leaves out of its spec. It is in Docker's private files, so no
//! guard may depend on finding it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::bundle::Bundle;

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
pub(crate) fn directory(bundle: &Bundle) -> Option<PathBuf> {
    // The bundle is named by the id. A container that shares a network has the other's `hostname`.
    let id = bundle.dir.file_name()?;
    let mut mounts = bundle.spec.mounts().iter().flatten();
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

/// Docker takes a `daemon.json` with a byte order mark.
pub(crate) fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> T {
    let text = fs::read_to_string(path).unwrap_or_default();
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}
