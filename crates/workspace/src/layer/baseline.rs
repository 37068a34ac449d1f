//! What the source held when the workload was given it. Against this, a difference between the two
//! is known to be the workload's doing, or the host's, or both.
//!
//! The file is a run of records, each followed by its path and its identity. Numbers are
//! little-endian. `layer.json` has the version.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use super::Layer;
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, path};

const FILE: &str = "baseline";
const KINDS: [Kind; 5] = [
    Kind::File,
    Kind::Directory,
    Kind::Symlink,
    Kind::Fifo,
    Kind::Other,
];
const HIDDEN: u8 = 0xff;
const END: &[u8] = b"\xfeend";

#[derive(Clone, Debug)]
pub struct Record {
    pub stamp: Stamp,
    /// For a file with several names here, its file handle. For a git index, its digest.
    pub identity: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Baseline {
    pub records: BTreeMap<Vec<u8>, Record>,
    pub hidden: HashSet<Vec<u8>>,
}

impl Baseline {
    pub fn load(layer: &Layer) -> Result<Self> {
        let file = layer.dir.join(FILE);
        let bytes = fs::read(&file).map_err(Error::at("read", &file))?;
        Self::parse(&bytes).ok_or(Error::Damaged(file))
    }

    fn parse(mut rest: &[u8]) -> Option<Self> {
        fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            rest.split_off(..N)?.try_into().ok()
        }
        let (mut records, mut hidden) = (Vec::new(), HashSet::new());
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
            let identity = rest.split_off(..identity_length.into())?.to_vec();
            if kind == HIDDEN {
                hidden.insert(at);
            } else {
                records.push((at, Record { stamp, identity }));
            }
        }
        let mut baseline = Self {
            records: BTreeMap::new(),
            hidden,
        };
        records.retain(|(at, _)| !baseline.hides(at));
        baseline.records = records.into_iter().collect();
        Some(baseline)
    }

    /// Whether `at` is hidden, or lies in a directory that is.
    pub fn hides(&self, at: &[u8]) -> bool {
        !self.hidden.is_empty() && path::lineage(at).any(|at| self.hidden.contains(at))
    }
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
}

impl Kept {
    fn keeps(&self, at: &[u8], is_dir_now: bool) -> bool {
        let was_dir = || {
            self.old
                .records
                .get(at)
                .is_some_and(|old| old.stamp.is_dir())
        };
        let is_touched = path::lineage(at).any(|at| self.covered.contains(at))
            || self.merged.contains(at) && (!is_dir_now || was_dir());
        is_touched && !self.agreed.contains(at)
    }
}

pub struct Writer {
    bytes: Vec<u8>,
    kept: Option<Kept>,
}

impl Writer {
    pub fn new(kept: Option<Kept>) -> Self {
        let mut bytes = Vec::new();
        if let Some(kept) = &kept {
            let records = kept.old.records.iter();
            for (at, record) in records.filter(|(at, _)| kept.keeps(at, false)) {
                let Record { stamp, identity } = record;
                encode(&mut bytes, code(stamp), at, stamp, identity);
            }
        }
        Self { bytes, kept }
    }

    /// Of two records for one path, the later counts.
    pub fn add(&mut self, at: &[u8], stamp: &Stamp, identity: &[u8]) {
        if (self.kept.as_ref()).is_none_or(|kept| !kept.keeps(at, stamp.is_dir())) {
            encode(&mut self.bytes, code(stamp), at, stamp, identity);
        }
    }

    pub fn add_hidden(&mut self, at: &[u8]) {
        encode(&mut self.bytes, HIDDEN, at, &Stamp::bare(Kind::Other), b"");
    }

    pub fn save(mut self, layer: &Layer) -> Result<()> {
        self.bytes.extend(END);
        layer.write(FILE, &self.bytes)
    }
}

fn code(stamp: &Stamp) -> u8 {
    KINDS.iter().take_while(|&&kind| kind != stamp.kind).count() as u8
}

/// A path is at most PATH_MAX long, and an identity 128 bytes.
fn encode(bytes: &mut Vec<u8>, kind: u8, at: &[u8], stamp: &Stamp, identity: &[u8]) {
    for part in [
        &[kind, stamp.linked.into(), identity.len() as u8][..],
        &(at.len() as u16).to_le_bytes(),
        &stamp.mode.to_le_bytes(),
        &stamp.size.to_le_bytes(),
        &stamp.inode.to_le_bytes(),
        &stamp.modified.to_le_bytes(),
        &stamp.changed.to_le_bytes(),
        at,
        identity,
    ] {
        bytes.extend_from_slice(part);
    }
}
