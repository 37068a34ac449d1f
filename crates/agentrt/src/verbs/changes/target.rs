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
    /// The same, where a wrong guess could not be taken back.
    ToDiscard,
    LatestApply,
}

/// A session, and what was asked of it.
pub struct Found<'a> {
    pub session: Session,
    asked: Asked<'a>,
}

#[derive(Clone)]
struct Asked<'a> {
    workspace: Option<&'a Path>,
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
        let query = self.id.as_deref().and_then(Path::to_str);
        let asked = Asked {
            workspace: self.workspace.as_deref(),
            query,
            paths: paths.to_vec(),
            moved_to,
        };
        let Some(word) = self.id.as_ref().filter(|_| query != Some(LAST)) else {
            let here = asked.session_here(&store, seeking)?;
            return asked.or_last(globals, here);
        };

        let text = word.to_string_lossy();
        let by_id = store.find(&text);
        let is_long_id = |session: &Session| {
            session.meta().name.as_deref() != query && text.len() >= session.short_id().len()
        };
        if seeking == Seeking::LatestApply || by_id.as_ref().is_ok_and(is_long_id) {
            return Ok(asked.of(by_id?));
        }
        // With no id, the first argument is a path, which only the workload may have so far.
        let mut as_path = asked.clone();
        as_path.query = None;
        as_path.paths.insert(0, word.clone());
        let here = as_path.session_here(&store, seeking)?;
        let has_path = |session: &&Session| as_path.has_paths_in(session);
        let changed_in = here.as_ref().filter(has_path);
        let is_path = changed_in.is_some() || word.symlink_metadata().is_ok();
        // A container is often named after a directory of its own workspace. That does harm only if
        // all of its changes would be dropped.
        let is_ambiguous = |session: &Session| match session.meta().name.as_deref() == query {
            true => changed_in
                .is_some_and(|it| it.dir() != session.dir() || seeking == Seeking::ToDiscard),
            false => is_path,
        };
        match by_id {
            Ok(session) if is_ambiguous(&session) => {
                let id = session.short_id();
                bail!("{text:?} could be a path or session {id}: write ./{text} or that id")
            }
            Err(Error::Unknown { .. }) if is_path || text.contains(['/', '.']) => {
                as_path.or_last(globals, here)
            }
            by_id => Ok(asked.of(by_id?)),
        }
    }
}

impl<'a> Asked<'a> {
    fn of(self, session: Session) -> Found<'a> {
        Found {
            session,
            asked: self,
        }
    }

    fn or_last(self, globals: &Globals, here: Option<Session>) -> Result<Found<'a>> {
        let is_last = self.query.is_some();
        let session = lookup::here_or_last(globals, here, &self.directory()?, is_last)?;
        Ok(self.of(session))
    }

    /// The directory whose session is meant when no id is given.
    fn directory(&self) -> Result<PathBuf> {
        match (self.moved_to, self.workspace) {
            (Some(dir), _) => {
                let canonical = dir.canonicalize();
                canonical.with_context(|| format!("cannot open {}", shown(dir)))
            }
            (_, Some(dir)) if self.query.is_none() && dir.is_dir() => Ok(dir.into()),
            // A directory that has been deleted is no workspace's.
            _ => Ok(std::env::current_dir().unwrap_or_default()),
        }
    }

    fn session_here(&self, store: &Store, seeking: Seeking) -> Result<Option<Session>> {
        let dir = self.directory()?;
        let is_meant = |layer: &Layer| {
            dir.starts_with(layer.source()) || self.moved_to.is_some() && !layer.source().exists()
        };
        let candidates = lookup::sessions_with(store, is_meant)?;
        if seeking == Seeking::LatestApply {
            let latest = candidates.min_by_key(|(_, layer)| std::cmp::Reverse(last_applied(layer)));
            return Ok(latest.map(|(session, _)| session));
        }
        if seeking == Seeking::ToDiscard && self.paths.is_empty() {
            return Ok(lookup::to_discard(candidates, self.query.is_some()));
        }
        let holds = |session: &Session, layer: &Layer| match seeking {
            _ if !self.paths.is_empty() => self.has_paths_in(session),
            Seeking::Changes => layer.holds_changes(Parser::Confined),
            _ => layer.holds_anything(Parser::Confined),
        };
        Ok(lookup::latest_holding(candidates, holds))
    }

    fn has_paths_in(&self, session: &Session) -> bool {
        let has = |(layer, paths): &Chosen| {
            !layer.is_untouched().unwrap_or(false)
                && layer
                    .review(Parser::Confined, |changes| changes.named(paths))
                    .is_ok()
        };
        let chosen = self.workspaces(session);
        chosen.is_ok_and(|chosen| chosen.iter().any(has))
    }

    /// A path is relative to the workspace, or else absolute, on the host or in the container.
    fn workspaces(&self, session: &Session) -> Result<Vec<Chosen>> {
        let mut layers = Layer::all(&session.workspace_dir())?;
        let known = names(&layers);
        if let Some(dir) = self.workspace {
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

impl Found<'_> {
    pub fn id(&self) -> &str {
        self.session.short_id()
    }

    pub fn is_whole_session(&self) -> bool {
        self.asked.workspace.is_none() && self.asked.paths.is_empty()
    }

    pub fn suggest_another(&self, globals: &Globals) {
        if self.is_whole_session() {
            lookup::suggest_another(globals, self.asked.query, &self.session);
        }
    }

    pub fn workspaces(&self) -> Result<Vec<Chosen>> {
        self.asked.workspaces(&self.session)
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
