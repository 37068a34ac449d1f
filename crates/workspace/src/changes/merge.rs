//! Bringing together what both sides did to one path.

use agentrt_linux::child::memory_file;
use std::fs::File;

use gix_imara_diff::InternedInput;
use gix_merge::blob::Resolution;
use gix_merge::blob::builtin_driver::{self, text::Labels};

use super::compare::{CHANGED, CREATED, DELETED};
use super::{Change, Changes, Outcome};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, content, path};

/// A longer file counts as binary.
pub const MAX_TEXT: u64 = 16 << 20;

pub const OVERLAP: &str = "the host changed it meanwhile, in the same lines";
pub const NO_BASE: &str = "the host changed it meanwhile, and what it held at the start is unknown";

#[derive(Debug)]
pub struct Merged {
    pub mode: u32,
    pub content: MergedContent,
}

#[derive(Debug)]
pub enum MergedContent {
    /// The host changed only the mode.
    Workloads,
    /// The workload changed only the mode.
    Hosts,
    Text(Vec<u8>),
}

impl Changes<'_> {
    /// For a path at which `stat` says that the host did something. `None` if nothing is left to do.
    pub(super) fn merge(&self, change: &Change) -> Result<Option<Outcome>> {
        let conflict = |reason| Ok(Some(Outcome::Conflict(reason)));
        let Some(base) = change.base else {
            return conflict(CREATED);
        };
        let Some(base_content) = self.bases.recover(self.view, &change.path) else {
            return match change.host {
                None => conflict(DELETED),
                Some(_) if base.is_dir() || change.new.is_none() => conflict(CHANGED),
                Some(_) => conflict(NO_BASE),
            };
        };
        let new = change.new.as_ref().map(|new| new.stamp);
        let has_base = |side: Option<Stamp>, open: &dyn Fn() -> Result<File>| match side {
            Some(side) if (side.kind, side.size) == (base.kind, base.size) => {
                Ok(read(&open()?, base.size, change)?.as_ref() == Some(&base_content))
            }
            _ => Ok::<_, Error>(false),
        };
        let workload_kept_content = has_base(new, &|| self.workloads_content(change))?;
        let host_kept_content = has_base(change.host, &|| self.hosts_content(change))?;
        let has_base_mode = |side: Option<Stamp>| side.is_some_and(|side| side.mode == base.mode);
        if workload_kept_content && has_base_mode(new) {
            return Ok(None);
        } else if host_kept_content && has_base_mode(change.host) {
            return Ok(Some(Outcome::Clean));
        }
        let Some(host) = change.host else {
            return conflict(DELETED);
        };
        let Some(new) = new.filter(|new| [base.kind, host.kind, new.kind] == [Kind::File; 3])
        else {
            return conflict(CHANGED);
        };
        // Each bit that either side flipped is flipped. One that gives privileges is never carried over
        // to content for which it was not given.
        let mode = base.mode ^ ((base.mode ^ host.mode) | (base.mode ^ new.mode));
        let content = if mode & 0o6000 != 0 {
            return conflict(CHANGED);
        } else if workload_kept_content {
            MergedContent::Hosts
        } else if host_kept_content {
            MergedContent::Workloads
        } else {
            let Some([hosts, workloads]) = self.texts(change)?.filter(|_| is_text(&base_content))
            else {
                return conflict(CHANGED);
            };
            match merge_texts(&hosts, &base_content, &workloads) {
                (_, Resolution::Conflict) => return conflict(OVERLAP),
                (text, _) if text == hosts => MergedContent::Hosts,
                (text, _) => MergedContent::Text(text),
            }
        };
        let host_has_it = matches!(content, MergedContent::Hosts) && mode == host.mode;
        Ok((!host_has_it).then_some(Outcome::Merged(Merged { mode, content })))
    }

    /// Both sides of a conflict in one text, with git's markers. `None` unless both are text.
    pub(crate) fn with_markers(&self, change: &Change) -> Result<Option<Vec<u8>>> {
        let kinds = [change.host, change.new.as_ref().map(|new| new.stamp)];
        if kinds.map(|side| side.map(|side| side.kind)) != [Some(Kind::File); 2] {
            return Ok(None);
        }
        let base = self.bases.recover(self.view, &change.path);
        let base = base.unwrap_or_default();
        let texts = self.texts(change)?;
        // With no base, an empty side would lose to the other unmarked.
        let texts = texts.filter(|texts| !base.is_empty() || !texts.contains(&Vec::new()));
        Ok(texts.map(|[hosts, workloads]| merge_texts(&hosts, &base, &workloads).0))
    }

    /// The workload's edits to `at` alone, laid over `committed`, if the host had uncommitted ones in
    /// that file at the start. `None` if it had none, or if the two cannot be told apart.
    pub(crate) fn without_earlier_edits(
        &self,
        at: &[u8],
        committed: impl FnOnce() -> Option<Vec<u8>>,
        workloads: &[u8],
    ) -> Option<Vec<u8>> {
        let base = self.view.baseline.copy_of(at).filter(|it| is_text(it))?;
        let committed = committed().filter(|it| is_text(it) && is_text(workloads))?;
        let (text, resolution) = merge_texts(&committed, base, workloads);
        (resolution != Resolution::Conflict).then_some(text)
    }

    /// The host's text and the workload's.
    fn texts(&self, change: &Change) -> Result<Option<[Vec<u8>; 2]>> {
        let text = |file| Ok::<_, Error>(read(&file, MAX_TEXT, change)?.filter(|it| is_text(it)));
        let hosts = text(self.hosts_content(change)?)?;
        let workloads = text(self.workloads_content(change)?)?;
        Ok(hosts.zip(workloads).map(Into::into))
    }

    /// The host's file, or the target of its link as a file.
    pub(crate) fn hosts_content(&self, change: &Change) -> Result<File> {
        let host = self.view.host()?;
        match change.host.map(|host| host.kind) {
            Some(Kind::Symlink) => as_file(&host.link_target(&change.path)?, change),
            _ => host.file(&change.path),
        }
    }

    /// The workload's file, or the target of its link as a file.
    pub(crate) fn workloads_content(&self, change: &Change) -> Result<File> {
        match &change.new {
            Some(node) => self.view.content(&change.path, node),
            None => as_file(b"", change),
        }
    }

    /// The base's file, or the target of its link as a file. `None` if that cannot be had.
    pub(crate) fn bases_content(&self, change: &Change) -> Result<Option<File>> {
        if self.view.is_untouched(change.base, change.host) {
            return self.hosts_content(change).map(Some);
        }
        match self.bases.recover(self.view, &change.path) {
            Some(bytes) => as_file(&bytes, change).map(Some),
            None => Ok(None),
        }
    }
}

fn as_file(bytes: &[u8], change: &Change) -> Result<File> {
    memory_file(bytes).map_err(Error::at("read", path::native(&change.path)))
}

fn read(file: &File, limit: u64, change: &Change) -> Result<Option<Vec<u8>>> {
    content::read_bounded(file, limit).map_err(Error::at("read", path::native(&change.path)))
}

fn is_text(bytes: &[u8]) -> bool {
    bytes.len() as u64 <= MAX_TEXT && !bytes.contains(&0)
}

fn merge_texts(hosts: &[u8], base: &[u8], workloads: &[u8]) -> (Vec<u8>, Resolution) {
    let labels = Labels {
        ancestor: None,
        current: Some("host".into()),
        other: Some("workload".into()),
    };
    let mut text = Vec::new();
    let resolution = builtin_driver::text(
        &mut text,
        &mut InternedInput::default(),
        labels,
        hosts,
        base,
        workloads,
        Default::default(),
    );
    (text, resolution)
}
