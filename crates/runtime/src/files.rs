//! Writes the files that the container gets from agentrt.

use std::fs;
use std::path::{Path, PathBuf};

use agentrt_harden::SYSTEM_ROOTS;
use agentrt_protocol::inside;
use oci_spec::runtime::Spec;

use crate::error::{Context, Result};
use crate::host::image::Root;
use crate::prepare::Prepared;

/// By which an image names roots of its own.
const ROOT_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];

/// What the container sees as [`inside::DIRECTORY`].
pub(crate) fn directory(own_dir: &Path) -> PathBuf {
    own_dir.join(inside::DIRECTORY.trim_start_matches('/'))
}

pub(crate) fn write(own_dir: &Path, prepared: &Prepared, policy: &str) -> Result<()> {
    put(&directory(own_dir).join(inside::POLICY), policy.as_bytes())?;
    let mut files = prepared.hardened.mounts().files.iter();
    files.try_for_each(|(path, text)| put(&own_dir.join(path), text.as_bytes()))
}

/// The session's authority, alone and beside the roots that the `original` spec's image trusts.
pub(crate) fn write_trust(
    own_dir: &Path,
    prepared: &Prepared,
    original: &Spec,
    authority: &str,
) -> Result<()> {
    let system = |root: &Root| {
        SYSTEM_ROOTS
            .iter()
            .find_map(|path| root.read(path.as_ref()))
    };
    let image = prepared.files.as_ref();
    // An image without roots has clients that bring their own, which the variables will displace.
    let hosts = || system(&Root::open("/".as_ref()).ok()?);
    let mut roots = image.and_then(system).or_else(hosts).unwrap_or_default();
    let env = original
        .process()
        .iter()
        .flat_map(|process| process.env())
        .flatten();
    let mut paths: Vec<_> = env
        .filter_map(|it| it.split_once('='))
        .filter(|it| ROOT_VARIABLES.contains(&it.0))
        .map(|it| it.1)
        .collect();
    paths.sort_unstable();
    paths.dedup();
    for more in paths
        .iter()
        .filter(|path| !SYSTEM_ROOTS.contains(path))
        .filter_map(|path| image?.read(path.as_ref()))
    {
        roots.push(b'\n');
        roots.extend(more);
    }
    for (name, bytes) in agentrt_gate::trust::files(&roots, authority) {
        put(&directory(own_dir).join(name), &bytes)?;
        // In place, as it is mounted already.
        if let (inside::TRUST_BUNDLE, Some(file)) = (name, &prepared.hardened.mounts().system_roots)
        {
            put(&own_dir.join(file), &bytes)?;
        }
    }
    Ok(())
}

fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .at("write", path)
}
