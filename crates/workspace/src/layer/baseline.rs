//! What the source held when the workload was given it. Against this, a difference between the two
//! is known to be the workload's doing, or the host's, or both.
//!
//! The file is a run of records, each followed by its path and its identity, and then perhaps by its
//! content. Numbers are little-endian. `layer.json` has the version; version 1 has no contents.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use agentrt_linux::file::Draft;
use gix_hash::ObjectId;
use ring::digest::{SHA256, digest};

use super::Layer;
use super::catch_up::Earlier;
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, path};
use crate::git::Index;
use crate::git::layout::{self, Site};

pub const FILE: &str = "baseline";
const KINDS: [Kind; 5] = [
    Kind::File,
    Kind::Directory,
    Kind::Symlink,
    Kind::Fifo,
    Kind::Other,
];
const HIDDEN: u8 = 0xff;
const END: &[u8] = b"\xfeend";
const BLOB: u8 = 0xfd;
const COPY: u8 = 0xfc;

#[derive(Clone, Debug)]
pub struct Record {
    pub stamp: Stamp,
    /// For a file with several names here, its file handle. For a git index or a redacted copy, its digest.
    pub identity: Vec<u8>,
    pub content: Content,
}

/// How to learn what a file or a link held, once the host has changed it.
#[derive(Clone, Debug, Default)]
pub enum Content {
    #[default]
    Unknown,
    /// git has it under this name.
    Blob(ObjectId),
    Copy(Vec<u8>),
}

/// What a redacted copy is known by, wherever the workload moves it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint {
    pub size: u64,
    digest: Vec<u8>,
}

impl Fingerprint {
    pub fn of(content: &[u8]) -> Self {
        Self {
            size: content.len() as u64,
            digest: digest(&SHA256, content).as_ref().into(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Baseline {
    pub records: BTreeMap<Vec<u8>, Record>,
    pub hidden: HashSet<Vec<u8>>,
    /// The hidden files in whose place a redacted copy was shown.
    pub redacted: BTreeMap<Vec<u8>, Fingerprint>,
}

impl Baseline {
    pub fn load(file: &Path) -> Result<Self> {
        let bytes = fs::read(file).map_err(Error::at("read", file))?;
        Self::parse(&bytes).ok_or_else(|| Error::Damaged(file.into()))
    }

    fn parse(mut rest: &[u8]) -> Option<Self> {
        let mut baseline = Self::default();
        let mut records = Vec::new();
        while rest != END {
            let [kind, linked, identity_length] = take(&mut rest)?;
            let path_length = u16::from_le_bytes(take(&mut rest)?);
            let stamp = Stamp {
                kind: *KINDS
                    .get(usize::from(kind))
                    .or((kind == HIDDEN).then_some(&Kind::Other))?,
                linked: linked != 0,
                mode: u32::from_le_bytes(take(&mut rest)?),
                size: u64::from_le_bytes(take(&mut rest)?),
                inode: u64::from_le_bytes(take(&mut rest)?),
                modified: i64::from_le_bytes(take(&mut rest)?),
                changed: i64::from_le_bytes(take(&mut rest)?),
            };
            let at = rest.split_off(..path_length.into())?.to_vec();
            let record = Record {
                stamp,
                identity: rest.split_off(..identity_length.into())?.to_vec(),
                content: parse_content(&mut rest)?,
            };
            if kind == HIDDEN {
                if !record.identity.is_empty() {
                    let size = record.stamp.size;
                    let digest = record.identity;
                    baseline
                        .redacted
                        .insert(at.clone(), Fingerprint { size, digest });
                }
                baseline.hidden.insert(at);
            } else {
                records.push((at, record));
            }
        }
        records.retain(|(at, _)| !baseline.hides(at));
        baseline.records = records.into_iter().collect();
        Some(baseline)
    }

    pub fn save(&self, layer: &Layer) -> Result<()> {
        let mut writer = Writer::new(layer, None)?;
        for (at, record) in &self.records {
            writer.add(at, record)?;
        }
        for at in &self.hidden {
            writer.add_hidden(at, self.redacted.get(at).cloned())?;
        }
        writer.save()
    }

    /// Whether `at` is hidden, or lies in a directory that is.
    pub fn hides(&self, at: &[u8]) -> bool {
        !self.hidden.is_empty() && path::lineage(at).any(|at| self.hidden.contains(at))
    }

    pub fn stamp(&self, at: &[u8]) -> Option<Stamp> {
        Some(self.records.get(at)?.stamp)
    }

    /// The index that the workload was given. It lacks the credentials that the host had only staged.
    pub fn shown_index(&self, site: &Site) -> Option<Index> {
        let at = site.own(layout::INDEX);
        let index = Index::parse(self.copy_of(&at)?)?;
        (index.digest() == self.records[&at].identity).then_some(index)
    }

    pub fn copy_of(&self, at: &[u8]) -> Option<&[u8]> {
        match &self.records.get(at)?.content {
            Content::Copy(bytes) => Some(bytes),
            _ => None,
        }
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn parse_content(rest: &mut &[u8]) -> Option<Content> {
    if !matches!(*rest.first()?, BLOB | COPY) {
        return Some(Content::Unknown);
    }
    let [tag] = take(rest)?;
    let length = u32::from_le_bytes(take(rest)?);
    let bytes = rest.split_off(..length as usize)?;
    Some(match tag {
        BLOB => Content::Blob(gix_hash::oid::try_from_bytes(bytes).ok()?.into()),
        _ => Content::Copy(bytes.into()),
    })
}

/// Whether `at` holds the refs or the index of the repository at `git_dir`.
pub fn is_git_state(at: &[u8], git_dir: &[u8]) -> bool {
    path::below(at, git_dir)
        .is_some_and(|inner| inner == layout::INDEX || layout::holds_refs(inner))
}

/// What a restart takes over from the old baseline: the workload's earlier changes were made
/// against that, whatever the host has done since.
pub struct Kept {
    pub old: Baseline,
    /// Where the upper layer has a file or a whiteout, which covers all beneath.
    pub covered: HashSet<Vec<u8>>,
    /// Where it has a directory.
    pub merged: HashSet<Vec<u8>>,
    /// Where the two sides are the same again, as after an `apply`, and so start afresh.
    pub agreed: HashSet<Vec<u8>>,
    /// The git directories in which the workload changed a ref or the index. A ref may move between
    /// its own file and `packed-refs`, so these files are kept all together.
    pub git_dirs: Vec<Vec<u8>>,
    /// If the host has committed since, and the workload has a HEAD of its own: what it must still see.
    pub earlier: Option<Vec<Earlier>>,
    /// The files into which the host's edits could not be merged.
    pub conflicts: Vec<Vec<u8>>,
}

impl Kept {
    fn keeps(&self, at: &[u8], is_dir_now: bool) -> bool {
        if self.git_dirs.iter().any(|dir| is_git_state(at, dir)) {
            return true;
        }
        let was_dir = || self.old.stamp(at).is_some_and(|old| old.is_dir());
        let is_touched = path::lineage(at).any(|at| self.covered.contains(at))
            || self.merged.contains(at) && (!is_dir_now || was_dir());
        is_touched && !self.agreed.contains(at)
    }
}

/// Replaces a layer's baseline, in one step, when it is saved.
pub struct Writer<'a> {
    path: PathBuf,
    file: BufWriter<Draft>,
    kept: Option<&'a Kept>,
}

impl<'a> Writer<'a> {
    pub fn new(layer: &Layer, kept: Option<&'a Kept>) -> Result<Self> {
        let path = layer.dir().join(FILE);
        let draft = Draft::new(&path, 0o666).map_err(Error::at("write", &path))?;
        let file = BufWriter::with_capacity(256 << 10, draft);
        let mut writer = Self { path, file, kept };
        if let Some(kept) = kept {
            let records = kept.old.records.iter();
            for (at, record) in records.filter(|(at, _)| kept.keeps(at, false)) {
                writer.write(code(&record.stamp), at, record)?;
            }
        }
        Ok(writer)
    }

    /// Of two records for one path, the later counts.
    pub fn add(&mut self, at: &[u8], record: &Record) -> Result<()> {
        if (self.kept).is_some_and(|kept| kept.keeps(at, record.stamp.is_dir())) {
            return Ok(());
        }
        self.write(code(&record.stamp), at, record)
    }

    pub fn add_hidden(&mut self, at: &[u8], redacted: Option<Fingerprint>) -> Result<()> {
        let Fingerprint { size, digest } = redacted.unwrap_or_default();
        let nothing = Record {
            stamp: Stamp {
                size,
                ..Stamp::bare(Kind::Other)
            },
            identity: digest,
            content: Content::Unknown,
        };
        self.write(HIDDEN, at, &nothing)
    }

    fn write(&mut self, kind: u8, at: &[u8], record: &Record) -> Result<()> {
        encode(&mut self.file, kind, at, record)
            .map_err(|cause| Error::at("write", &self.path)(cause))
    }

    pub fn save(mut self) -> Result<()> {
        let save = || {
            self.file.write_all(END)?;
            self.file.into_inner()?.commit_durably()
        };
        save().map_err(Error::at("write", &self.path))
    }
}

fn code(stamp: &Stamp) -> u8 {
    KINDS.iter().take_while(|&&kind| kind != stamp.kind).count() as u8
}

/// A path is at most PATH_MAX long, an identity 128 bytes, and a copy some megabytes.
fn encode(out: &mut impl Write, kind: u8, at: &[u8], record: &Record) -> io::Result<()> {
    let stamp = &record.stamp;
    for part in [
        &[kind, stamp.linked.into(), record.identity.len() as u8][..],
        &(at.len() as u16).to_le_bytes(),
        &stamp.mode.to_le_bytes(),
        &stamp.size.to_le_bytes(),
        &stamp.inode.to_le_bytes(),
        &stamp.modified.to_le_bytes(),
        &stamp.changed.to_le_bytes(),
        at,
        &record.identity,
    ] {
        out.write_all(part)?;
    }
    let (tag, content) = match &record.content {
        Content::Unknown => return Ok(()),
        Content::Blob(id) => (BLOB, id.as_slice()),
        Content::Copy(copy) => (COPY, copy.as_slice()),
    };
    out.write_all(&[tag])?;
    out.write_all(&(content.len() as u32).to_le_bytes())?;
    out.write_all(content)
}
