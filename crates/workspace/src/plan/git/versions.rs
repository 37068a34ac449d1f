//! A repository's refs and stashes as they were at the start, and as the workload left them.

use std::collections::BTreeMap;

use super::host::HostRefs;
use crate::error::{Error, Result, if_present};
use crate::fs::{Kind, content, path};
use crate::git::layout::{self, HEAD, PACKED_REFS, STASH_LOG, Site};
use crate::git::refs::{self, Refs, Stash, Value};
use crate::layer::view::View;

#[derive(Clone, PartialEq)]
pub struct Version {
    pub refs: Refs,
    /// `None` if that cannot be had.
    pub stashes: Option<Vec<Stash>>,
}

/// The files that hold refs, by their paths in the git directory. `None` is one that cannot be had.
type Files = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

impl Version {
    pub fn base_and_workload(view: &View, site: &Site, host: &HostRefs) -> Result<[Self; 2]> {
        let inner = |at: &[u8]| {
            let inner = path::below(at, &site.git_dir).filter(|inner| layout::holds_refs(inner));
            inner.map(Vec::from)
        };
        let mut base = Files::new();
        for (at, record) in path::beneath(&view.baseline.records, &site.git_dir) {
            if let Some(inner) = inner(at).filter(|_| !record.stamp.is_dir()) {
                let mut text = view.baseline.copy_of(at).map(Vec::from);
                if text.is_none() && view.is_untouched(Some(record.stamp), view.host_stamp(at)?) {
                    text = view.host()?.read(at, limit_for(&inner))?;
                }
                base.insert(inner, text);
            }
        }

        let mut workload = base.clone();
        let mut bytes = 0;
        for at in view.touched_beneath(&site.git_dir) {
            let Some(inner) = inner(at) else {
                continue;
            };
            workload.remove(&inner);
            if let Some(node) = view.nodes.get(at).filter(|it| it.stamp.kind == Kind::File) {
                bytes += node.stamp.size;
                if bytes > 2 * refs::MAX_BYTES || node.stamp.size > limit_for(&inner) {
                    return Err(Error::Limit(
                        "more than 128 MiB of refs, or a ref of more than 1 MiB",
                    ));
                } else if workload.len() > refs::MAX_LOOSE {
                    return Err(Error::Limit("more than 100,000 loose refs"));
                }
                let file = if_present(view.file(at, node))?;
                let text = file.and_then(|it| content::read_bounded(&it, refs::MAX_BYTES).ok()?);
                workload.insert(inner, text);
            }
        }

        let has_head = base.contains_key(HEAD);
        let [base, workload] = [Self::of(&base, host)?, Self::of(&workload, host)?];
        if base == workload && (!has_head || base.refs.head().is_none()) {
            // The workload left the refs alone, and where they were is not known. Its files then count
            // as changes to whatever the host has checked out.
            let hosts = Self {
                refs: host.refs.clone(),
                stashes: Some(host.stashes.clone()),
            };
            return Ok([hosts.clone(), hosts]);
        }
        Ok([base, workload])
    }

    fn of(files: &Files, host: &HostRefs) -> Result<Self> {
        let mut refs = Refs::default();
        match files.get(PACKED_REFS) {
            Some(Some(text)) => refs = Refs::from_packed(text, host.hash)?,
            Some(None) => refs.is_incomplete = true,
            None => {}
        }
        for (name, text) in files {
            if name == HEAD || refs::is_valid_name(name) {
                let value = text.as_deref().map_or(Value::Unknown, Value::parse);
                refs.values.insert(name.clone(), value);
            }
        }
        let stashes = match files.get(STASH_LOG) {
            Some(log) => log.as_deref().map(refs::stashes),
            None => Some(Vec::new()),
        };
        Ok(Self { refs, stashes })
    }
}

fn limit_for(inner: &[u8]) -> u64 {
    match inner {
        PACKED_REFS | STASH_LOG => refs::MAX_BYTES,
        _ => refs::MAX_LOOSE_BYTES,
    }
}
