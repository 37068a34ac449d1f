//! How one workspace's changes are stored, in a directory of its own:
//!
//! - `layer.json`: the format's version, the source, and where the workload saw it;
//! - `baseline`: what the source held when the workload was given it;
//! - `upper`, `work`: overlayfs's.

pub mod baseline;
mod flatten;
mod glance;
mod upper;
pub mod view;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, XattrFlags, getxattr, openat2, setxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::Staging;
use crate::error::{Error, Result};
use crate::fs::remove::remove_tree;
use crate::fs::{Tree, path};
use crate::hide::Patterns;
use baseline::Baseline;
use view::View;

const VERSION: u32 = 1;
const DESCRIPTION: &str = "layer.json";
pub const UPPER: &str = "upper";
const WORK: &str = "work";

/// Without CAP_SYS_ADMIN, `trusted.` attributes seem absent, and a renamed directory would seem
/// empty. Whoever can read this one can read them all.
const WITNESS: &str = "trusted.agentrt";

#[derive(Debug, Serialize, Deserialize)]
struct Description {
    version: u32,
    source: PathBuf,
    destination: PathBuf,
    /// Whether overlayfs's attributes are `user.overlay.*` and not `trusted.overlay.*`.
    user_attributes: bool,
    hide: Vec<String>,
}

/// One workspace of a session.
#[derive(Debug)]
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

    /// `None` for a directory whose making or removal was cut short, and so holds nothing of use.
    fn open(dir: PathBuf) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = dir.join(DESCRIPTION);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::at("read", &path))?,
        };
        if let Ok(Versioned { version }) = serde_json::from_slice(&text)
            && version != VERSION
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
        let dir = workspace_dir.join(crate::hex(&digest(&SHA256, &key).as_ref()[..8]));
        if let Some(layer) = Self::open(dir.clone())? {
            if layer.is_untouched()? {
                layer.remove()?;
            } else {
                let mut view = layer.view()?;
                view.flatten()?;
                view.hand_to(staging.owner)?;
                return Ok((layer, Some(view.into_kept()?)));
            }
        }
        remove_tree(&dir)?;
        private_dir(&dir)?;
        if !staging.rootless {
            setxattr(&dir, WITNESS, b"1", XattrFlags::empty())
                .map_err(Error::at("store extended attributes in", &dir))?;
        }
        let description = Description {
            version: VERSION,
            source: source.into(),
            destination: destination.into(),
            user_attributes: staging.rootless,
            hide: staging.hide.into(),
        };
        let text = serde_json::to_vec_pretty(&description);
        let text = text.map_err(Error::at("record the name", source))?;
        let layer = Self { dir, description };
        layer.write(DESCRIPTION, &text)?;
        Ok((layer, None))
    }

    /// The host directory.
    pub fn source(&self) -> &Path {
        &self.description.source
    }

    /// Where the workload saw it.
    pub fn destination(&self) -> &Path {
        &self.description.destination
    }

    /// Deletes the changes.
    pub fn remove(&self) -> Result<()> {
        // First, so that half a layer is never taken for a whole one.
        let description = self.dir.join(DESCRIPTION);
        fs::remove_file(&description).map_err(Error::at("remove", &description))?;
        remove_tree(&self.dir)
    }

    pub(crate) fn patterns(&self) -> Patterns {
        Patterns::new(self.source(), &self.description.hide)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether nothing at all was written, which takes no baseline to tell.
    fn is_untouched(&self) -> Result<bool> {
        let upper = self.dir.join(UPPER);
        match fs::read_dir(&upper) {
            Ok(mut entries) => Ok(entries.next().is_none()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(true),
            Err(cause) => Err(Error::at("list", &upper)(cause)),
        }
    }

    /// `None` if the source is gone.
    fn host(&self) -> Result<Option<Tree>> {
        // The path was canonical when it was recorded, so a link on it now leads somewhere else.
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        match openat2(CWD, self.source(), flags, Mode::empty(), resolve) {
            Ok(fd) => Ok(Some(Tree::new(fd, self.source()))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(errno) => Err(Error::at("open", self.source())(errno)),
        }
    }

    /// What the workload left.
    pub(crate) fn view(&self) -> Result<View> {
        let store = Tree::open(&self.dir)?;
        let mut view = View::empty(store, self.host()?, self.description.user_attributes);
        if !self.is_untouched()? {
            view.read(Baseline::load(self)?)?;
        }
        Ok(view)
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let (new, path) = (self.dir.join("new"), self.dir.join(name));
        fs::write(&new, content)
            .and_then(|()| fs::rename(&new, &path))
            .map_err(Error::at("write", &path))
    }
}

/// Opens an upper directory and an empty work directory under `store`.
pub(crate) fn upper_and_work(store: &Path, mode: u32, owner: (u32, u32)) -> Result<[Tree; 2]> {
    let (upper, work) = (store.join(UPPER), store.join(WORK));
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
fn private_dir(dir: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    let made = builder.recursive(true).mode(0o700).create(dir);
    made.map_err(Error::at("create", dir))
}
