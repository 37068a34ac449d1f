//! Which session, which of its workspaces, and which paths in them.

use std::path::{Path, PathBuf};

use agentrt_session::text::plain;
use agentrt_session::{Lock, Session, Store};
use agentrt_workspace::{Layer, holds_changes};
use anyhow::{Result, bail};
use clap::Args;

use super::output::warn;
use crate::cli::Globals;

#[derive(Args)]
pub struct Target {
    /// The session: its id, a prefix of that, its name, or `last`
    id: String,
    /// Of several workspaces, the one with this path in the container or on the host
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

/// A workspace, and the paths asked for, relative to it. No paths mean all.
pub type Chosen = (Layer, Vec<PathBuf>);

impl Target {
    pub fn session(&self, globals: &Globals) -> Result<Session> {
        agentrt_workspace::gain_access()?;
        Ok(Store::new(&globals.data_dir()).find(&self.id)?)
    }

    /// The session, which cannot start while the lock lives.
    pub fn stopped_session(&self, globals: &Globals) -> Result<(Session, Lock)> {
        let session = self.session(globals)?;
        let lock = session.exclusive()?;
        Ok((session, lock))
    }

    /// For when there were no changes: `last` may have moved on to a container that made none.
    pub fn suggest_another(&self, globals: &Globals) {
        if self.id != "last" || !self.is_whole_session() {
            return;
        }
        let sessions = Store::new(&globals.data_dir()).list().unwrap_or_default();
        if let Some(other) = sessions
            .iter()
            .find(|it| holds_changes(&it.workspace_dir()))
        {
            let id = other.short_id();
            warn(format_args!(
                "the latest session that holds changes is {id}"
            ));
        }
    }

    pub fn is_whole_session(&self) -> bool {
        self.workspace.is_none()
    }

    /// A path is relative to the workspace, or else absolute, on the host or in the container.
    pub fn choose(&self, session: &Session, paths: &[PathBuf]) -> Result<Vec<Chosen>> {
        let mut layers = Layer::all(&session.workspace_dir())?;
        let known = names(&layers);
        if let Some(dir) = &self.workspace {
            layers.retain(|layer| layer.destination() == dir || layer.source() == dir);
            if layers.is_empty() {
                bail!(
                    "the session holds no workspace at {}; it holds {known}",
                    shown(dir)
                );
            }
        }
        let mut chosen: Vec<Chosen> = layers
            .into_iter()
            .map(|layer| (layer, Vec::new()))
            .collect();
        if paths.is_empty() || chosen.is_empty() {
            return Ok(chosen);
        }
        for path in paths {
            let within = |(index, (layer, _)): (usize, &Chosen)| {
                let rest = (path.strip_prefix(layer.source()))
                    .or_else(|_| path.strip_prefix(layer.destination()));
                Some((index, rest.ok()?))
            };
            let innermost = chosen.iter().enumerate().filter_map(within);
            let (index, rest) = match innermost.min_by_key(|(_, rest)| rest.as_os_str().len()) {
                Some(found) => found,
                None if path.is_absolute() => bail!("{} is outside {known}", shown(path)),
                None if chosen.len() == 1 => (0, path.as_path()),
                None => bail!(
                    "give {} in full, or pick one of {known} with --workspace",
                    shown(path)
                ),
            };
            chosen[index].1.push(rest.into());
        }
        chosen.retain(|(_, paths)| !paths.is_empty());
        Ok(chosen)
    }
}

pub fn names<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> String {
    let names: Vec<_> = (layers.into_iter().map(|layer| shown(layer.destination()))).collect();
    if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    }
}

pub fn shown(path: &Path) -> String {
    plain(&path.to_string_lossy()).into_owned()
}
