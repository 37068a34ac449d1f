//! A bounded reader for git's index, versions 2 to 4 (gitformat-index(5)).

use std::fs::File;

use ring::digest::{Context, SHA256};

use crate::fs::content::read_bounded;

/// Bounds the file, and also its paths once version 4's shared prefixes are written out.
const MAX_BYTES: usize = 256 << 20;
const EXTENDED_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

/// What a git index lists.
#[derive(Debug, Default)]
pub struct Index {
    /// Sorted.
    paths: Vec<Vec<u8>>,
    digest: Vec<u8>,
    shared: Option<String>,
}

impl Index {
    /// `None` if the file is not an index that can be read.
    pub fn read(file: &File) -> Option<Self> {
        Self::parse(&read_bounded(file, MAX_BYTES as u64).ok()??)
    }

    /// Reads an index of a SHA-1 or a SHA-256 repository. Only the layout tells which it is.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Self::parse_with(bytes, 20).or_else(|| Self::parse_with(bytes, 32))
    }

    fn parse_with(bytes: &[u8], hash_length: usize) -> Option<Self> {
        let mut rest = bytes.get(..bytes.len().checked_sub(hash_length)?)?;
        let (magic, version) = (take(&mut rest, 4)?, number(&mut rest)?);
        if magic != b"DIRC" || !(2..=4).contains(&version) {
            return None;
        }
        let (mut index, mut listed) = (Self::default(), Vec::new());
        for _ in 0..number(&mut rest)? {
            let start = rest.len();
            let stat = take(&mut rest, 40)?;
            let hash = take(&mut rest, hash_length)?;
            let flags = u16::from_be_bytes(take(&mut rest, 2)?.try_into().ok()?);
            let more_flags = take(&mut rest, if flags & EXTENDED_FLAGS == 0 { 0 } else { 2 })?;
            let mut path = Vec::new();
            if version == 4 {
                let previous = index.paths.last().map_or(&[][..], Vec::as_slice);
                path.extend(&previous[..previous.len().checked_sub(varint(&mut rest)?)?]);
            }
            let length = rest.iter().position(|&byte| byte == 0)?;
            path.extend(take(&mut rest, length)?);
            let padding = 8 - (start - rest.len()) % 8;
            take(&mut rest, if version == 4 { 1 } else { padding })?;
            let mode = &stat[24..28];
            for part in [mode, hash, &flags.to_be_bytes(), more_flags, &path, b"\0"] {
                listed.extend_from_slice(part);
            }
            let stated = usize::from(flags & NAME_LENGTH);
            if stated != path.len().min(NAME_LENGTH.into()) || listed.len() > MAX_BYTES {
                return None;
            }
            index.paths.push(path);
        }
        let mut digest = Context::new(&SHA256);
        digest.update(&listed);
        while !rest.is_empty() {
            let (signature, length) = (take(&mut rest, 4)?, number(&mut rest)?);
            let extension = take(&mut rest, length as usize)?;
            if signature == b"link" {
                let hash = crate::hex(extension.get(..hash_length)?);
                index.shared = Some(format!("sharedindex.{hash}"));
                digest.update(extension);
            }
        }
        index.digest = digest.finish().as_ref().into();
        index.paths.sort_unstable();
        Some(index)
    }

    /// A hash of what is staged. It leaves out the `stat` cache, which `git status` rewrites.
    pub fn digest(&self) -> &[u8] {
        &self.digest
    }

    /// Adds the entries that a split index keeps in a second file, which `open` finds by name.
    pub fn with_shared(mut self, open: impl FnOnce(&str) -> Option<File>) -> Self {
        let shared = self.shared.as_deref().and_then(open);
        if let Some(shared) = shared.as_ref().and_then(Self::read) {
            self.paths.extend(shared.paths);
            self.paths.sort_unstable();
        }
        self
    }

    /// Whether `path`, or anything beneath it, is tracked.
    pub fn tracks(&self, path: &[u8]) -> bool {
        let first_from = |from: &[u8]| {
            let position = self.paths.partition_point(|entry| entry.as_slice() < from);
            self.paths.get(position)
        };
        let dir = [path, b"/"].concat();
        first_from(path).is_some_and(|entry| entry == path)
            || first_from(&dir).is_some_and(|entry| entry.starts_with(&dir))
    }
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    rest.split_off(..length)
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(take(rest, 4)?.try_into().ok()?))
}

/// git's offset encoding, in which each further byte also adds one.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_add((byte & 0x7f).into())?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
