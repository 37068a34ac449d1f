//! Writes the files that the container gets from agentrt.

use std::fs;
use std::path::{Path, PathBuf};

use agentrt_harden::HardenedSpec;
use agentrt_linux::{Context, Error, file, selinux};
use agentrt_protocol::inside;

/// What the container sees as [`inside::DIRECTORY`].
pub(crate) fn directory(own_dir: &Path) -> PathBuf {
    own_dir.join(inside::DIRECTORY.trim_start_matches('/'))
}

/// Writes the policy file, and those that the mount plan shows in place of the image's.
pub(crate) fn write(own_dir: &Path, hardened: &HardenedSpec, policy: &str) -> Result<(), Error> {
    if let Some(label) = hardened.mount_label() {
        // What is made in it, now or later, takes its type from there.
        fs::create_dir_all(own_dir)
            .and_then(|()| selinux::set_label(own_dir, label))
            .at("label", own_dir)?;
    }
    put(&directory(own_dir).join(inside::POLICY), policy.as_bytes())?;
    // The mount that shows that directory is read-only, so this mount point is made here.
    let programs = own_dir.join(agentrt_inside::DIRECTORY.trim_start_matches('/'));
    fs::create_dir_all(&programs).at("create", &programs)?;
    for (path, text) in &hardened.mounts().files {
        put(&own_dir.join(path), text.as_bytes())?;
    }
    Ok(())
}

/// Whatever our umask, the workload can read it, and sees the old file or the new.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    file::replace(path, bytes, 0o644).at("write", path)
}

/// Writes in place, so that a mount of the file shows the new content.
pub(crate) fn put(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .at("write", path)
}
