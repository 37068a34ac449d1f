//! What a relative path means to someone who stands in a subdirectory of the workspace.

use std::path::{Component, Path, PathBuf};

use super::{Error, Result};
use crate::fs::path;
use crate::{Layer, Parser};

/// `typed` as a path of the workspace.
///
/// People copy paths from a diff, which start at the workspace's top, and they complete them in the
/// shell, which starts at `here`. Whichever reading names a change is meant. If both do, a guess
/// could apply or discard the wrong file.
pub fn in_workspace(layer: &Layer, here: &Path, typed: &Path) -> Result<PathBuf> {
    if here == layer.source() || !here.starts_with(layer.source()) {
        return Ok(typed.into());
    }
    let Some(from_here) = path::within(layer.source(), &here.join(typed)) else {
        return Ok(typed.into());
    };
    let from_here = path::native(&from_here);
    let first = typed.components().next();
    if matches!(first, Some(Component::CurDir | Component::ParentDir)) {
        return Ok(from_here.into());
    }
    if layer.is_untouched()? {
        return Ok(typed.into());
    }
    let has_changed = layer.review(Parser::Confined, |changes| {
        Ok([from_here, typed].map(|at| changes.named(&[at.into()]).is_ok()))
    })?;
    match has_changed {
        [true, true] => Err(Error::TwoPaths {
            here: Path::new(".").join(typed),
            top: layer.source().join(typed),
        }),
        [true, false] => Ok(from_here.into()),
        [false, _] => Ok(typed.into()),
    }
}
