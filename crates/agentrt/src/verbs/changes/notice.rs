//! Telling a user with no terminal that a container has left changes.

use std::io;
use std::path::Path;

use agentrt_session::Store;
use agentrt_workspace::{Layer, Parser};

use super::output::warn;
use super::target::shown;

/// The engine waits for this process, which holds the container's standard error.
const PATIENCE_SECONDS: u32 = 2;

/// Runs once the container `id` has ended. It says nothing unless a workspace holds something.
pub fn notice(data_dir: &Path, id: &str) -> io::Result<()> {
    nix::unistd::alarm::set(PATIENCE_SECONDS);
    let session = Store::new(data_dir).session(id).map_err(io::Error::other)?;
    let layers = Layer::all(&session.workspace_dir()).map_err(io::Error::other)?;
    let id = session.short_id();
    for layer in layers {
        let flag = if layer.holds_changes(Parser::Confined) {
            ""
        } else if layer.holds_anything(Parser::Confined) {
            " --ignored"
        } else {
            continue;
        };
        warn(format_args!(
            "changes to {} are held: see `agentrt diff {id}{flag}`, then `agentrt apply {id}{flag}`",
            shown(layer.source())
        ));
    }
    Ok(())
}
