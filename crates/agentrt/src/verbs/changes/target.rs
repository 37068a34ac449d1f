//! Which session, which of its workspaces, and which paths in them.

use std::path::{Path, PathBuf};

use agentrt_session::text::plain;
use agentrt_session::{Error, Session, Store};
use agentrt_workspace::{Layer, Parser, last_applied};
use anyhow::{Context, Result, bail};
use clap::Args;

use super::lookup::{self, LAST};
use crate::cli::Globals;

#[derive(Args)]
pub struct Target {
    /// The session: its id, a prefix of that, its name, or `last` [default: this directory's]
    id: Option<PathBuf>,
    /// Of several workspaces, the one with this path in the container or on the host
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

/// What a verb looks for, among the current directory's sessions.
#[derive(Clone, Copy, PartialEq)]
pub enum Seeking {
    Changes,
    /// Even if git ignores all of them.
    AnyChanges,
    LatestApply,
}

/// A session, and what was asked of it.
pub struct Found<'a> {
    pub session: Session,
    target: &'a Target,
    /// `None` if no id was given.
    query: Option<&'a str>,
    paths: Vec<PathBuf>,
    moved_to: Option<&'a Path>,
}

/// A workspace, and the paths asked for, relative to it. No paths mean all.
pub type Chosen = (Layer, Vec<PathBuf>);

impl Target {
    pub fn find<'a>(
        &'a self,
        globals: &Globals,
        seeking: Seeking,
        paths: &[PathBuf],
        moved_to: Option<&'a Path>,
    ) -> Result<Found<'a>> {
        agentrt_workspace::gain_access()?;
        let store = Store::new(&globals.data_dir());
        let mut query = self.id.as_deref().and_then(Path::to_str);
        let mut paths = paths.to_vec();
        let mut session = None;
        if let Some(word) = self.id.as_ref().filter(|_| query != Some(LAST)) {
            session = by_word(&store, word, seeking != Seeking::LatestApply)?;
            if session.is_none() {
                paths.insert(0, word.clone());
                query = None;
            }
        }
        let found = |session| Found {
            session,
            target: self,
            query,
            paths: paths.clone(),
            moved_to,
        };
        if let Some(session) = session {
            return Ok(found(session));
        }

        let dir = match (moved_to, &self.workspace) {
            (Some(dir), _) => dir
                .canonicalize()
                .with_context(|| format!("cannot open {}", shown(dir)))?,
            (_, Some(dir)) if query.is_none() && dir.is_dir() => dir.clone(),
            // A directory that has been deleted is no workspace's.
            _ => std::env::current_dir().unwrap_or_default(),
        };
        let is_meant = |layer: &Layer| {
            dir.starts_with(layer.source()) || moved_to.is_some() && !layer.source().exists()
        };
        let candidates = lookup::sessions_with(&store, is_meant)?;
        let here = if seeking == Seeking::LatestApply {
            let latest = candidates.min_by_key(|(_, layer)| std::cmp::Reverse(last_applied(layer)));
            latest.map(|(session, _)| session)
        } else {
            lookup::latest_holding(candidates, |session, layer| match seeking {
                _ if !paths.is_empty() => found(session.clone()).has_its_paths(),
                Seeking::Changes => layer.holds_changes(Parser::Confined),
                _ => layer.holds_anything(Parser::Confined),
            })
        };
        Ok(found(lookup::here_or_last(
            globals,
            here,
            &dir,
            query.is_some(),
        )?))
    }
}

/// The session that the first argument names. `None` if that is a path, and no id was given.
fn by_word(store: &Store, word: &Path, may_be_a_path: bool) -> Result<Option<Session>> {
    let text = word.to_string_lossy();
    let exists = may_be_a_path && word.symlink_metadata().is_ok();
    match store.find(&text) {
        Ok(session) => {
            let (meta, id) = (session.meta(), session.short_id());
            let is_exact = meta.name.as_deref() == Some(&text) || text.len() >= id.len();
            if exists && !is_exact {
                bail!("{text:?} could be a path or session {id}: write ./{text} or the longer id");
            }
            Ok(Some(session))
        }
        Err(Error::Unknown { .. }) if exists || may_be_a_path && text.contains(['/', '.']) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

impl Found<'_> {
    pub fn id(&self) -> &str {
        self.session.short_id()
    }

    pub fn is_whole_session(&self) -> bool {
        self.target.workspace.is_none() && self.paths.is_empty()
    }

    pub fn suggest_another(&self, globals: &Globals) {
        if self.is_whole_session() {
            lookup::suggest_another(globals, self.query, &self.session);
        }
    }

    fn has_its_paths(&self) -> bool {
        let has = |(layer, paths): &Chosen| {
            !layer.is_untouched().unwrap_or(false)
                && layer
                    .review(Parser::Confined, |changes| changes.named(paths))
                    .is_ok()
        };
        self.workspaces().is_ok_and(|chosen| chosen.iter().any(has))
    }

    /// A path is relative to the workspace, or else absolute, on the host or in the container.
    pub fn workspaces(&self) -> Result<Vec<Chosen>> {
        let mut layers = Layer::all(&self.session.workspace_dir())?;
        let known = names(&layers);
        if let Some(dir) = &self.target.workspace {
            layers.retain(|layer| layer.destination() == dir || layer.source() == dir);
            if layers.is_empty() {
                bail!(
                    "the session holds no workspace at {}; it holds {known}",
                    shown(dir)
                );
            }
        }
        if let Some(dir) = self.moved_to {
            let [layer] = &mut layers[..] else {
                bail!("--to is for one workspace: pick one of {known} with --workspace");
            };
            layer.relocate(dir)?;
        }
        let mut chosen: Vec<Chosen> = layers
            .into_iter()
            .map(|layer| (layer, Vec::new()))
            .collect();
        if self.paths.is_empty() || chosen.is_empty() {
            return Ok(chosen);
        }
        for path in &self.paths {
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
