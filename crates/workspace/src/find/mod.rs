//! Which session a user means, which of its workspaces, and which paths in them.

mod directory;
mod relative;

use std::path::{Path, PathBuf};

use agentrt_session::text::shown;
use agentrt_session::{Session, Store};
use jiff::Timestamp;

use crate::{Layer, Parser, last_applied};
use directory::LAST;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Session(#[from] agentrt_session::Error),
    #[error(transparent)]
    Workspace(#[from] crate::Error),
    /// What was asked fits nothing, or several things. The text names the cure.
    #[error("{0}")]
    Unclear(String),
    #[error("that name fits two changes: write {} or {}", shown(.here), shown(.top))]
    TwoPaths { here: PathBuf, top: PathBuf },
}

type Result<T> = std::result::Result<T, Error>;

/// Where to look.
pub struct Search {
    pub data_dir: PathBuf,
    /// For an ordinary user: when a session last began in root's store, which they cannot read.
    pub system_store_changed: Option<Timestamp>,
    /// Takes a line that the user should see, such as that another session would have fitted too.
    pub remark: fn(String),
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

/// What a user has typed.
pub struct Query<'a> {
    /// A session's id, prefix or name, or `last`, or else the first of the paths.
    pub first: Option<&'a Path>,
    pub paths: &'a [PathBuf],
    /// Of several workspaces, the one with this path in the container or on the host.
    pub workspace: Option<&'a Path>,
    /// Where the host directory is now, if it has moved.
    pub moved_to: Option<&'a Path>,
}

/// A workspace, and the paths asked for, relative to it. No paths mean all.
pub type Chosen = (Layer, Vec<PathBuf>);

impl Search {
    fn store(&self) -> Store {
        Store::new(&self.data_dir)
    }

    /// The session that `diff` would show in the current directory, if any has worked on it.
    pub fn here(&self) -> Result<Option<Session>> {
        let asked = Asked {
            workspace: None,
            query: None,
            paths: Vec::new(),
            moved_to: None,
        };
        asked.session_here(self, Seeking::Changes)
    }

    pub fn find<'a>(&self, typed: Query<'a>, seeking: Seeking) -> Result<Found<'a>> {
        let query = typed.first.and_then(Path::to_str);
        let asked = Asked {
            workspace: typed.workspace,
            query,
            paths: typed.paths.to_vec(),
            moved_to: typed.moved_to,
        };
        let Some(word) = typed.first.filter(|_| query != Some(LAST)) else {
            let here = asked.session_here(self, seeking)?;
            return asked.or_last(self, here);
        };

        let text = word.to_string_lossy();
        let by_id = self.store().find(&text);
        let is_long_id = |session: &Session| {
            session.meta().name.as_deref() != query && text.len() >= session.short_id().len()
        };
        if seeking == Seeking::LatestApply || by_id.as_ref().is_ok_and(is_long_id) {
            return Ok(asked.of(by_id?));
        }
        // With no id, the first argument is a path, which only the workload may have so far.
        let mut as_path = asked.clone();
        as_path.query = None;
        as_path.paths.insert(0, word.into());
        let here = as_path.session_here(self, seeking)?;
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
                Err(Error::Unclear(format!(
                    "{text:?} could be a path or session {id}: write ./{text} or that id"
                )))
            }
            Err(agentrt_session::Error::Unknown { .. }) if is_path || text.contains(['/', '.']) => {
                as_path.or_last(self, here)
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

    fn or_last(self, search: &Search, here: Option<Session>) -> Result<Found<'a>> {
        let is_last = self.query.is_some();
        let session = search.here_or_last(here, &self.directory()?, is_last)?;
        Ok(self.of(session))
    }

    /// The directory whose session is meant when no id is given.
    fn directory(&self) -> Result<PathBuf> {
        match (self.moved_to, self.workspace) {
            (Some(dir), _) => dir
                .canonicalize()
                .map_err(|error| Error::Unclear(format!("cannot open {}: {error}", shown(dir)))),
            (_, Some(dir)) if self.query.is_none() && dir.is_dir() => Ok(dir.into()),
            _ => Ok(current_directory()),
        }
    }

    fn session_here(&self, search: &Search, seeking: Seeking) -> Result<Option<Session>> {
        let dir = self.directory()?;
        let is_meant = |layer: &Layer| {
            dir.starts_with(layer.source()) || self.moved_to.is_some() && !layer.source().exists()
        };
        let store = search.store();
        let candidates = directory::sessions_with(&store, is_meant)?;
        if seeking == Seeking::LatestApply {
            let latest = candidates.min_by_key(|(_, layer)| std::cmp::Reverse(last_applied(layer)));
            return Ok(latest.map(|(session, _)| session));
        }
        if seeking == Seeking::ToDiscard && self.paths.is_empty() {
            return Ok(search.to_discard(candidates, self.query.is_some()));
        }
        let holds = |session: &Session, layer: &Layer| match seeking {
            _ if !self.paths.is_empty() => self.has_paths_in(session),
            Seeking::Changes => layer.holds_changes(Parser::Confined),
            _ => layer.holds_anything(Parser::Confined),
        };
        Ok(search.latest_holding(candidates, holds))
    }

    fn has_paths_in(&self, session: &Session) -> bool {
        let has = |(layer, paths): &Chosen| {
            !layer.is_untouched().unwrap_or(false)
                && layer
                    .review(Parser::Confined, |changes| changes.named(paths))
                    .is_ok()
        };
        match self.workspaces(session) {
            Ok(chosen) => chosen.iter().any(has),
            Err(error) => matches!(error, Error::TwoPaths { .. }),
        }
    }

    /// A path is [`relative`], or else absolute, on the host or in the container.
    fn workspaces(&self, session: &Session) -> Result<Vec<Chosen>> {
        let mut layers = Layer::all(&session.workspace_dir())?;
        let known = names(&layers);
        if let Some(dir) = self.workspace {
            layers.retain(|layer| layer.destination() == dir || layer.source() == dir);
            if layers.is_empty() {
                return Err(Error::Unclear(format!(
                    "the session holds no workspace at {}; it holds {known}",
                    shown(dir)
                )));
            }
        }
        if let Some(dir) = self.moved_to {
            let [layer] = &mut layers[..] else {
                return Err(Error::Unclear(format!(
                    "--to is for one workspace: pick one of {known} with --workspace"
                )));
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
        let mut relative = Vec::new();
        for path in &self.paths {
            let within = |(index, (layer, _)): (usize, &Chosen)| {
                let rest = (path.strip_prefix(layer.source()))
                    .or_else(|_| path.strip_prefix(layer.destination()));
                Some((index, rest.ok()?))
            };
            let innermost = chosen.iter().enumerate().filter_map(within);
            let (index, rest) = match innermost.min_by_key(|(_, rest)| rest.as_os_str().len()) {
                Some((index, rest)) => (index, rest.into()),
                None if path.is_absolute() => {
                    return Err(Error::Unclear(format!(
                        "{} is outside {known}",
                        shown(path)
                    )));
                }
                None if chosen.len() == 1 => {
                    relative.push(path.as_path());
                    continue;
                }
                None => {
                    return Err(Error::Unclear(format!(
                        "give {} in full, or pick one of {known} with --workspace",
                        shown(path)
                    )));
                }
            };
            chosen[index].1.push(rest);
        }
        let (layer, paths) = &mut chosen[0];
        paths.extend(relative::in_workspace(
            layer,
            &current_directory(),
            &relative,
        )?);
        chosen.retain(|(_, paths)| !paths.is_empty());
        Ok(chosen)
    }
}

/// One that has been deleted is no workspace's.
fn current_directory() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

impl Found<'_> {
    pub fn id(&self) -> &str {
        self.session.short_id()
    }

    pub fn is_whole_session(&self) -> bool {
        self.asked.workspace.is_none() && self.asked.paths.is_empty()
    }

    pub fn suggest_another(&self, search: &Search) {
        if self.is_whole_session() {
            search.suggest_another(self.asked.query, &self.session);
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
