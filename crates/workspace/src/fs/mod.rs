//! File-system access that is safe on a hostile tree.

pub(crate) mod access;
pub(crate) mod content;
pub mod path;
mod stamp;
mod tree;

use std::io::Write;
use std::path::Path;

pub(crate) use agentrt_linux::fd::proc_path;
use agentrt_linux::file::Draft;
pub(crate) use stamp::timestamps;
pub use stamp::{Kind, Stamp};
pub use tree::Tree;
pub(crate) use tree::list;

use crate::error::{Error, Result};

pub(crate) fn remove_tree(root: &Path) -> Result<()> {
    agentrt_linux::tree::remove(root).map_err(Error::at("remove", root))
}

/// Replaces one of the store's own files, so that a power cut leaves the old or the new.
pub(crate) fn write_durably(dir: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = dir.join(name);
    let write = || {
        let draft = Draft::new(&path, 0o666)?;
        draft.file().write_all(content)?;
        draft.commit_durably()
    };
    write().map_err(Error::at("write", &path))
}
