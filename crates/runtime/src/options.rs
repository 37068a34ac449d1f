//! What the caller of `create` or `exec` chooses for the new process.

use std::path::{Path, PathBuf};

use agentrt_backend::Streams;
use agentrt_linux::{Context, file};

use crate::error::Result;

#[derive(Default)]
pub struct Options {
    pub streams: Streams,
    pub pid_file: Option<PathBuf>,
    pub keep_keyring: bool,
    /// Whether its terminal leaves a line's end as it is.
    pub plain_newlines: bool,
    /// For an exec: a cgroup beneath the container's, as `[CONTROLLER,...:]PATH`.
    pub sub_cgroup: Option<String>,
}

/// An engine may be polling for the file, so it appears whole.
pub(crate) fn write_pid_file(path: Option<&Path>, pid: i32) -> Result<()> {
    if let Some(path) = path {
        file::replace(path, pid.to_string().as_bytes(), 0o644).at("write", path)?;
    }
    Ok(())
}
