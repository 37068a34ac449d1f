//! The three-way comparison of the baseline, the workload's tree and the host's.

use std::collections::HashSet;

use super::{Change, Changes};
use crate::error::Result;
use crate::fs::{Kind, Stamp, path};
use crate::git::{self, Index};
use crate::hide::Patterns;
use crate::layer::baseline::Record;
use crate::layer::view::{Node, View};

pub const CHANGED: &str = "the host changed it meanwhile";
pub const CREATED: &str = "the host created it meanwhile";
pub const DELETED: &str = "the host deleted it meanwhile";
pub const NO_DIRECTORY: &str = "the host deleted or replaced its directory meanwhile";
pub const NOT_EMPTY: &str = "the host has other files in it";

pub fn compare(view: View, mut patterns: Patterns) -> Result<Changes> {
    let baseline = &view.baseline;
    // Hidden files, sockets and devices stay, and so must the directories that hold them.
    let specials = baseline.records.iter();
    let specials = specials.filter(|(_, record)| record.stamp.kind == Kind::Other);
    let pinned: HashSet<&[u8]> = (baseline.hidden.iter().chain(specials.map(|(at, _)| at)))
        .flat_map(|at| path::lineage(at))
        .collect();

    let (mut list, mut over_hidden) = (Vec::new(), Vec::new());
    let mut lost_dirs = HashSet::new();
    for (at, node) in &view.nodes {
        if baseline.hides(at) || pinned.contains(at.as_slice()) && !node.stamp.is_dir() {
            over_hidden.push(at.clone());
            continue;
        }
        let (base, host) = (baseline.records.get(at), view.host_stamp(at)?);
        let mut change = written(&view, at, node, base, host)?;
        if let Some(change) = &mut change
            && (lost_dirs.contains(path::parent(at)) || view.host.is_none())
        {
            change.conflict = Some(NO_DIRECTORY);
        }
        let will_be_made = change
            .as_ref()
            .is_some_and(|change| change.conflict.is_none());
        if node.stamp.is_dir() && !host.is_some_and(|host| host.is_dir()) && !will_be_made {
            lost_dirs.insert(at.as_slice());
        }
        list.extend(change);
    }
    for at in &view.removed {
        if pinned.contains(at.as_slice()) || baseline.hides(at) {
            continue;
        }
        if let Some(host) = view.host_stamp(at)? {
            list.push(Change {
                path: at.clone(),
                old: Some(host),
                new: None,
                conflict: meanwhile(&view, at, baseline.records.get(at), Some(host)),
            });
        }
    }
    // A secret that the host made after the start is in no baseline, and must not reach a patch.
    let mut visible = Vec::with_capacity(list.len());
    for change in list {
        let is_new_file = change.conflict == Some(CREATED) && change.old_file().is_some();
        if is_new_file && patterns.would_hide(&change.path)? {
            over_hidden.extend(change.new.map(|_| change.path));
        } else {
            visible.push(change);
        }
    }
    let mut list = visible;
    over_hidden.sort();
    list.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(Changes {
        view,
        list,
        over_hidden,
    })
}

/// The change that `node` makes, unless the host has it already or the workload left it alone.
fn written(
    view: &View,
    at: &[u8],
    node: &Node,
    base: Option<&Record>,
    host: Option<Stamp>,
) -> Result<Option<Change>> {
    let mut conflict = meanwhile(view, at, base, host);
    let (new, was) = (&node.stamp, base.map(|base| base.stamp));
    let is_settled = if new.is_dir() {
        let base_mode = was.filter(Stamp::is_dir).map(|was| was.mode);
        let host_mode = host.filter(Stamp::is_dir).map(|host| host.mode);
        if host_mode.is_some() && host_mode != base_mode {
            conflict = Some(CHANGED);
        }
        // A directory that both sides made is one directory.
        [base_mode, host_mode].contains(&Some(new.mode))
            || base_mode.is_none() && host_mode.is_some()
    } else {
        // Opening a file for writing copies it up, with its times, though nothing be written.
        conflict.is_some() && was.is_some_and(|was| was.looks_like(new))
            || node.borrowed.as_deref() == Some(at) && was.is_some_and(|was| was.mode == new.mode)
            || view.host_has(at, node, host)?
            || stages_the_same(view, at, node, base)
    };
    // An `apply` that was cut short may have removed a file to make way for a directory, or the
    // reverse. With nothing there, nothing can be overwritten.
    if host.is_none() && was.is_some_and(|was| was.is_dir() != new.is_dir()) {
        conflict = None;
    }
    Ok((!is_settled).then(|| Change {
        path: at.into(),
        old: host,
        new: Some(node.clone()),
        conflict,
    }))
}

/// What the host has done at `at` since the baseline.
fn meanwhile(
    view: &View,
    at: &[u8],
    base: Option<&Record>,
    host: Option<Stamp>,
) -> Option<&'static str> {
    match (base, host) {
        (None, None) => None,
        (None, Some(_)) => Some(CREATED),
        (Some(_), None) => Some(DELETED),
        (Some(base), Some(host)) if base.stamp.still(&host) => None,
        (Some(base), Some(host)) => {
            let only_refreshed = host.kind == Kind::File
                && git::is_index(at)
                && (view.host.as_ref())
                    .and_then(|host| Index::read(&host.file(at).ok()?))
                    .is_some_and(|index| index.digest() == base.identity);
            (!only_refreshed).then_some(CHANGED)
        }
    }
}

/// `git status` rewrites the index, and that alone is no change.
fn stages_the_same(view: &View, at: &[u8], node: &Node, base: Option<&Record>) -> bool {
    base.is_some_and(|base| {
        node.stamp.kind == Kind::File
            && git::is_index(at)
            && (view.file(at, node).ok().as_ref())
                .and_then(Index::read)
                .is_some_and(|index| index.digest() == base.identity)
    })
}
