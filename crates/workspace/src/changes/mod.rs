//! The changes that a workspace holds: what they are, and what stands in the way of each.

mod compare;
mod summary;

use crate::error::Result;
use crate::fs::Stamp;
use crate::layer::Layer;
use crate::layer::view::{Node, View};

pub use summary::{Summary, holds_changes, summary};

/// One path at which the workload left something other than what the host has.
#[derive(Debug)]
struct Change {
    path: Vec<u8>,
    /// What the host has now.
    old: Option<Stamp>,
    new: Option<Node>,
    /// What the host did here meanwhile.
    conflict: Option<&'static str>,
}

/// A workspace, compared with its host directory.
pub struct Changes {
    view: View,
    /// Sorted by path.
    list: Vec<Change>,
    /// The workload's writes to paths that were hidden from it.
    over_hidden: Vec<Vec<u8>>,
}

impl Changes {
    /// Compares. This only reads, so the container may be running.
    pub fn of(layer: &Layer) -> Result<Self> {
        compare::compare(layer.view()?)
    }

    /// Whether the workspace holds nothing that the host lacks.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.over_hidden.is_empty() && self.view.unusable.is_empty()
    }
}

impl Change {
    /// Whether this is about a file or a link, and not a directory alone.
    fn has_content(&self) -> bool {
        self.old.is_some_and(|old| !old.is_dir())
            || self.new.as_ref().is_some_and(|new| !new.stamp.is_dir())
    }
}
