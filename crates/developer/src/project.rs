//! Which directory is the workspace, and whether it starts from a session's held changes.

use std::path::{Path, PathBuf};

use agentrt_harden::{SYSTEM_DIRECTORIES, is_system_directory};
use agentrt_runtime::sandbox::Workspace;
use agentrt_session::text::shown;
use agentrt_session::{Session, Store};
use agentrt_workspace::find::{self, Search};
use agentrt_workspace::{Layer, Location, Parser, Worktree};
use anyhow::{Result, bail};

/// What a sandbox starts from.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// The directory as the host has it.
    Fresh,
    /// The held changes of the session that `diff` would show.
    Latest,
    /// Those of the session with this id or name.
    Session(String),
    /// Those of its home's last run, if that has left any.
    WhereItLeftOff,
}

/// A session whose held changes are shown again.
pub(crate) struct Resumed {
    pub session: Session,
    pub layer: Layer,
}

/// The whole working tree that `cwd` is in, as git needs that, or else `cwd`. `None` if it must not be shown.
pub(crate) fn around(cwd: &Path, home: &Path) -> Option<Workspace> {
    let may_be_shown = |dir: &&Path| {
        let shared = ["/home", "/root", "/tmp", "/var/tmp"]
            .iter()
            .chain(SYSTEM_DIRECTORIES);
        !home.starts_with(dir) && !is_system_directory(dir) && { shared }
            .all(|it| *dir != Path::new(it))
    };
    let top = working_tree(cwd);
    let top = top
        .as_deref()
        .filter(may_be_shown)
        .or(Some(cwd).filter(may_be_shown))?;
    Some(Workspace {
        source: top.into(),
        destination: top.into(),
        worktree: Worktree::at(top),
    })
}

/// For a submodule it is the superproject's, which holds the submodule's repository.
fn working_tree(cwd: &Path) -> Option<PathBuf> {
    let nearest = Location::around(cwd)?;
    let git_dir = nearest.git_dir.canonicalize().ok()?;
    let holds_it = |dir: &&Path| git_dir.starts_with(dir.join(".git/modules"));
    let superproject = nearest.top.ancestors().find(holds_it);
    let is_a_repository = git_dir.join("HEAD").exists();
    is_a_repository.then(|| superproject.unwrap_or(&nearest.top).into())
}

impl Start {
    /// `last_run` is the id of the session that last had the sandbox's home.
    pub(crate) fn resume(
        &self,
        cwd: &Path,
        last_run: Option<&str>,
        search: &Search,
    ) -> Result<Option<Resumed>> {
        let store = Store::new(&search.data_dir);
        let session = match self {
            Self::Fresh => None,
            Self::Latest => search.here()?,
            Self::Session(query) => Some(store.find(query)?),
            Self::WhereItLeftOff => last_run.and_then(|id| store.session(id).ok()),
        };
        let Some(session) = session else {
            if *self == Self::Latest {
                (search.remark)("no session has worked on this directory, so there are no changes to start from".into());
            }
            return Ok(None);
        };
        let id = session.short_id();
        let layers = Layer::all(&session.workspace_dir())?;
        let Some(layer) = layers.iter().rfind(|it| cwd.starts_with(it.source())) else {
            match (self, layers.first()) {
                (Self::WhereItLeftOff, _) => return Ok(None),
                (_, Some(layer)) => bail!(
                    "session {id} worked on {}; run this there",
                    shown(layer.source())
                ),
                (_, None) => bail!(
                    "session {id} has no workspace to go on from; it holds {}",
                    find::names(&layers)
                ),
            }
        };
        if session.is_running() {
            bail!(
                "session {id} is still running, and only one sandbox at a time can have its changes; wait for it, or \
                 start from the directory as it is{}",
                if *self == Self::WhereItLeftOff {
                    " with --fresh"
                } else {
                    ", without --continue"
                }
            );
        }
        if layer.holds_changes(Parser::Confined) {
            let cure = if *self == Self::WhereItLeftOff {
                "; --fresh starts without them"
            } else {
                ""
            };
            (search.remark)(format!(
                "going on from the changes that session {id} holds{cure}"
            ));
        } else if !matches!(self, Self::Session(_)) && !layer.holds_anything(Parser::Confined) {
            if *self == Self::Latest {
                (search.remark)(
                    "no session holds changes to this directory, so this starts from it as it is"
                        .into(),
                );
            }
            return Ok(None);
        }
        let layer = layer.clone();
        Ok(Some(Resumed { session, layer }))
    }
}

impl Resumed {
    /// A container may have had it at another path, which the files that it made may name.
    pub fn workspace(&self) -> Result<Workspace> {
        let source = self.layer.source();
        let worktree = match self.layer.is_untouched()? {
            true => Worktree::at(source),
            false => self.layer.worktree().cloned(),
        };
        Ok(Workspace {
            source: source.into(),
            destination: self.layer.destination().into(),
            worktree,
        })
    }
}
