//! Writes the files that the container gets from agentrt.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use agentrt_protocol::inside;

use crate::error::{Context, Result};
use crate::prepare::Prepared;

/// What the container sees as [`inside::DIRECTORY`].
pub(crate) fn directory(own_dir: &Path) -> PathBuf {
    own_dir.join(inside::DIRECTORY.trim_start_matches('/'))
}

pub(crate) fn write(own_dir: &Path, prepared: &Prepared, policy: &str) -> Result<()> {
    put(&directory(own_dir).join(inside::POLICY), policy.as_bytes())?;
    let mut files = prepared.hardened.mounts().files.iter();
    files.try_for_each(|(path, text)| put(&own_dir.join(path), text.as_bytes()))
}

/// Whatever our umask, the workload can read it, and sees the old file or the new.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let new = path.with_extension(std::process::id().to_string());
    fs::write(&new, bytes)
        .and_then(|()| fs::set_permissions(&new, fs::Permissions::from_mode(0o644)))
        .and_then(|()| fs::rename(&new, path))
        .at("write", path)
}

pub(crate) fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .at("write", path)
}
