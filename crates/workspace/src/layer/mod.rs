//! How one workspace's changes are stored, in a directory of its own:
//!
//! - `layer.json`: the format's version, the source, and where the workload saw it;
//! - `baseline`: what the source held when the workload was given it;
//! - `upper`, `work`: overlayfs's;
//! - `refs`: the changes to refs that an `apply` held back;
//! - `only-ignored`: there if the latest `apply` left nothing but what git ignores;
//! - `undo`: the [journal](crate::apply::journal) of each `apply`.

pub mod base;
pub mod baseline;
pub mod catch_up;
mod flatten;
mod glance;
pub mod release;
mod restart;
mod upper;
pub mod view;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde::{Deserialize, Serialize};

use crate::Parser;
use crate::apply::journal::Journal;
use crate::error::{Error, Result, if_present};
use crate::fs::remove_tree;
use crate::fs::{Tree, path, write_durably};
use crate::git::Worktree;
use crate::hide::Patterns;
use crate::lower::Staging;
use base::Bases;
use baseline::Baseline;
use view::View;

const VERSION: u32 = 2;
const DESCRIPTION: &str = "layer.json";
pub const UPPER: &str = "upper";
const WORK: &str = "work";
const HELD_REFS: &str = "refs";
const ONLY_IGNORED: &str = "only-ignored";

/// Without CAP_SYS_ADMIN, `trusted.` attributes seem absent, and a renamed directory would seem
/// empty. Whoever can read this one can read them all.
const WITNESS: &str = "trusted.agentrt";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Description {
    version: u32,
    source: PathBuf,
    destination: PathBuf,
    /// Whether overlayfs's attributes are `user.overlay.*` and not `trusted.overlay.*`.
    user_attributes: bool,
    hide: Vec<String>,
    /// Where the directory was at the start, if `source` is where it went, so perhaps a copy of it.
    #[serde(default)]
    moved_from: Option<PathBuf>,
    /// The repository that stands at `.git`, if the source is a linked worktree and was shown so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worktree: Option<Worktree>,
}

/// One workspace of a session.
#[derive(Clone, Debug)]
pub struct Layer {
    dir: PathBuf,
    description: Description,
}

impl Layer {
    /// The workspaces under a session's `workspace_dir`, by destination.
    pub fn all(workspace_dir: &Path) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(workspace_dir) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(Error::at("list", workspace_dir))?,
        };
        let mut layers = Vec::new();
        for entry in entries {
            let entry = entry.map_err(Error::at("list", workspace_dir))?;
            layers.extend(Self::open(entry.path())?);
        }
        layers.sort_by(|one, other| one.destination().cmp(other.destination()));
        Ok(layers)
    }

    /// `None` for a directory whose making was cut short, and so holds nothing of use.
    fn open(dir: PathBuf) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = dir.join(DESCRIPTION);
        let Some(text) = if_present(fs::read(&path).map_err(Error::at("read", &path)))? else {
            return Ok(None);
        };
        if let Ok(Versioned { version }) = serde_json::from_slice(&text)
            && !(1..=VERSION).contains(&version)
        {
            return Err(Error::Version { path, version });
        }
        let description: Description =
            serde_json::from_slice(&text).map_err(|_| Error::Damaged(path))?;
        if !description.user_attributes && getxattr(&dir, WITNESS, &mut [0; 1]).is_err() {
            return Err(Error::NeedsRoot(dir));
        }
        Ok(Some(Self { dir, description }))
    }

    /// Makes the layer, or readies an earlier start's for a new mount. Also returns the part of
    /// the old baseline that the changes so far were made against.
    pub(crate) fn resume(
        workspace_dir: &Path,
        source: &Path,
        destination: &Path,
        staging: &Staging,
    ) -> Result<(Self, Option<baseline::Kept>)> {
        let key = [path::bytes(source), path::bytes(destination)].join(&0);
        let dir = workspace_dir.join(hex::encode(&digest(&SHA256, &key).as_ref()[..8]));
        let mut layer = Self {
            dir: dir.clone(),
            description: Description {
                version: VERSION,
                source: source.into(),
                destination: destination.into(),
                user_attributes: staging.rootless,
                hide: staging.hide.into(),
                moved_from: None,
                worktree: staging.contents.worktree().cloned(),
            },
        };
        let mut kept = None;
        if let Some(earlier) = Self::open(dir)? {
            // Done later, this would take the workload's new work out of the layer with the old.
            Journal::finish_releasing(&earlier)?;
            earlier.set_only_ignored(false)?;
            if earlier.is_untouched()? {
                remove_tree(&layer.dir.join(UPPER))?;
            } else {
                layer.description.user_attributes = earlier.description.user_attributes;
                layer.description.hide = earlier.description.hide;
                layer.description.worktree = earlier.description.worktree;
                kept = Some(
                    layer
                        .read(HashMap::new())?
                        .ready_for_restart(staging.owner, layer.patterns())?,
                );
            }
        } else {
            remove_tree(&layer.dir)?;
            private_dir(&layer.dir)?;
        }
        if !layer.description.user_attributes {
            setxattr(&layer.dir, WITNESS, b"1", XattrFlags::empty())
                .map_err(Error::at("store extended attributes in", &layer.dir))?;
        }
        layer.save_description()?;
        Ok((layer, kept))
    }

    /// The host directory.
    pub fn source(&self) -> &Path {
        &self.description.source
    }

    /// Where the workload saw it.
    pub fn destination(&self) -> &Path {
        &self.description.destination
    }

    /// The repository that it shows at `.git`, if the source is a linked worktree.
    pub fn worktree(&self) -> Option<&Worktree> {
        self.description.worktree.as_ref()
    }

    /// Takes `dir` for the host directory, which has moved there. An `apply` makes that last.
    pub fn relocate(&mut self, dir: &Path) -> Result<()> {
        let dir = fs::canonicalize(dir).map_err(Error::at("open", dir))?;
        Tree::open(&dir)?;
        let description = &mut self.description;
        let earlier = std::mem::replace(&mut description.source, dir);
        let first = description.moved_from.take().unwrap_or(earlier);
        description.moved_from = Some(first).filter(|first| *first != description.source);
        Ok(())
    }

    /// Takes back a [`Self::relocate`], unless the first directory really is gone.
    pub(crate) fn move_back(&self) -> Result<()> {
        let mut layer = self.clone();
        match &self.description.moved_from {
            Some(first) if layer.relocate(first).is_ok() => layer.save_description(),
            _ => Ok(()),
        }
    }

    /// Whether the workload wrote nothing, or all of it has left the layer. This takes no comparison.
    pub fn is_untouched(&self) -> Result<bool> {
        let upper = self.dir.join(UPPER);
        let entries = if_present(fs::read_dir(&upper).map_err(Error::at("list", &upper)))?;
        Ok(entries.is_none_or(|mut entries| entries.next().is_none())
            && !self.dir.join(HELD_REFS).exists())
    }

    /// Deletes every change. What `apply` replaced on the host stays, for `undo`.
    pub(crate) fn clear(&self) -> Result<()> {
        // In one step, so that half a layer is never taken for a whole one.
        let upper = self.dir.join(UPPER);
        let work = self.dir.join(WORK);
        remove_tree(&work)?;
        if_present(fs::rename(&upper, &work).map_err(Error::at("remove", &upper)))?;
        self.set_held_refs(b"")?;
        remove_tree(&work)
    }

    pub(crate) fn patterns(&self) -> Patterns {
        Patterns::new(self.source(), &self.description.hide)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether nobody was ever told that ignored files expire with the session. Under version 1 they
    /// were changes like any other, which retention never removes.
    pub(crate) fn holds_ignored_files(&self) -> bool {
        self.description.version == 1
    }

    pub(crate) fn has_only_ignored(&self) -> bool {
        self.dir.join(ONLY_IGNORED).exists()
    }

    pub(crate) fn set_only_ignored(&self, is_so: bool) -> Result<()> {
        self.write_or_remove(ONLY_IGNORED, if is_so { b"\n" } else { b"" })
    }

    pub(crate) fn held_refs(&self) -> Result<Vec<u8>> {
        let file = self.dir.join(HELD_REFS);
        Ok(if_present(fs::read(&file).map_err(Error::at("read", &file)))?.unwrap_or_default())
    }

    pub(crate) fn set_held_refs(&self, encoded: &[u8]) -> Result<()> {
        self.write_or_remove(HELD_REFS, encoded)
    }

    pub(crate) fn baseline(&self) -> Result<Baseline> {
        Baseline::load(&self.dir.join(baseline::FILE))
    }

    /// Keeps other commands from changing the host through this layer, for as long as the file is open.
    pub(crate) fn lock(&self) -> Result<File> {
        let dir = File::open(&self.dir).map_err(Error::at("open", &self.dir))?;
        dir.lock().map_err(Error::at("lock", &self.dir))?;
        Ok(dir)
    }

    /// Stores the description, as this release's version.
    pub(crate) fn save_description(&self) -> Result<()> {
        let description = Description {
            version: VERSION,
            ..self.description.clone()
        };
        let text = serde_json::to_vec_pretty(&description);
        let text = text.map_err(Error::at("record the name", self.source()))?;
        let is_saved = fs::read(self.dir.join(DESCRIPTION)).is_ok_and(|stored| stored == text);
        match is_saved {
            true => Ok(()),
            false => self.write(DESCRIPTION, &text),
        }
    }

    /// The store and the source, with nothing read yet.
    pub(crate) fn unread_view(&self) -> Result<View> {
        let host = match (Tree::reopen(self.source())?, self.worktree()) {
            (Some(host), Some(worktree)) => Some(host.grafted(worktree)?),
            (host, _) => host,
        };
        Ok(View::empty(Tree::open(&self.dir)?, host, &self.description))
    }

    /// What the workload left.
    pub(crate) fn view(&self, parser: Parser) -> Result<View> {
        let view = self.read(HashMap::new())?;
        if view.wanted.is_empty() {
            return Ok(view);
        }
        let recovered = parser.run(&view, || {
            let bases = Bases::default();
            let recover = |at: &Vec<u8>| Some((at.clone(), bases.recover(&view, at)?));
            Ok(view.wanted.iter().filter_map(recover).collect())
        })?;
        self.read(recovered)
    }

    fn read(&self, recovered: HashMap<Vec<u8>, Vec<u8>>) -> Result<View> {
        let mut view = self.unread_view()?;
        if !self.is_untouched()? {
            view.held_refs = self.held_refs()?;
            view.read(self.baseline()?, recovered)?;
        }
        Ok(view)
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        write_durably(&self.dir, name, content)
    }

    fn write_or_remove(&self, name: &str, content: &[u8]) -> Result<()> {
        if !content.is_empty() {
            return self.write(name, content);
        }
        let file = self.dir.join(name);
        if_present(fs::remove_file(&file).map_err(Error::at("remove", &file))).map(drop)
    }
}

/// Opens an upper directory and an empty work directory under `store`.
pub fn upper_and_work(store: &Path, mode: u32, owner: (u32, u32)) -> Result<[Tree; 2]> {
    let upper = store.join(UPPER);
    let work = store.join(WORK);
    remove_tree(&work)?;
    private_dir(&work)?;
    // The root of an overlay takes its owner and mode from the upper layer.
    private_dir(&upper)?;
    chown(&upper, Some(owner.0), Some(owner.1))
        .and_then(|()| fs::set_permissions(&upper, Permissions::from_mode(mode | 0o700)))
        .map_err(Error::at("hand over", &upper))?;
    Ok([Tree::open(&upper)?, Tree::open(&work)?])
}

/// The workload's files, setuid ones too, lie beneath this, out of other users' reach.
pub(crate) fn private_dir(dir: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    let made = builder.recursive(true).mode(0o700).create(dir);
    made.map_err(Error::at("create", dir))
}
