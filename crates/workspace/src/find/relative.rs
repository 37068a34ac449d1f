//! What a relative path means to someone who stands in a subdirectory of the workspace.

use std::path::{Component, Path, PathBuf};
use std::slice;

use super::{Error, Result};
use crate::fs::path;
use crate::{Layer, Parser};

/// Each of `typed` as a path of the workspace.
///
/// People copy paths from a diff, which start at the workspace's top, and they complete them in the
/// shell, which starts at `here`. Whichever reading names a change is meant. If both do, a guess
/// could apply or discard the wrong file.
pub fn in_workspace(layer: &Layer, here: &Path, typed: &[&Path]) -> Result<Vec<PathBuf>> {
    let is_in_a_subdirectory = here != layer.source() && here.starts_with(layer.source());
    let mut meant = Vec::new();
    // Each with its reading from the top, and the one from here.
    let mut doubtful = Vec::new();
    for &typed in typed {
        let from_here =
            path::within(layer.source(), &here.join(typed)).filter(|_| is_in_a_subdirectory);
        let from_here = from_here.map(|at| PathBuf::from(path::native(&at)));
        match (from_here, typed.components().next()) {
            (None, _) => meant.push(typed.into()),
            (Some(from_here), Some(Component::CurDir | Component::ParentDir)) => {
                meant.push(from_here)
            }
            (Some(from_here), _) => doubtful.push([typed.into(), from_here]),
        }
    }
    let have_changed = match doubtful.is_empty() || layer.is_untouched()? {
        true => vec![[false; 2]; doubtful.len()],
        false => layer.review(Parser::Confined, |changes| {
            let has_changed = |at: &PathBuf| changes.named(slice::from_ref(at)).is_ok();
            Ok(Vec::from_iter(
                doubtful.iter().map(|both| both.each_ref().map(has_changed)),
            ))
        })?,
    };
    for ([from_the_top, from_here], has_changed) in doubtful.into_iter().zip(have_changed) {
        meant.push(match has_changed {
            [true, true] => {
                return Err(Error::TwoPaths {
                    here: Path::new(".").join(&from_the_top),
                    top: layer.source().join(from_the_top),
                });
            }
            [false, true] => from_here,
            [_, false] => from_the_top,
        });
    }
    Ok(meant)
}
