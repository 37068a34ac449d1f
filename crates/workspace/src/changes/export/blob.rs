//! One side of a changed file, as git sees it.

use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::Compression;
use flate2::read::ZlibEncoder;

use super::{Line, Sink, emit};
use crate::changes::merge::{MAX_TEXT, MergedContent};
use crate::changes::{Change, Changes, Outcome};
use crate::error::{Error, Result, if_present};
use agentrt_linux::child::memory_file;

use crate::fs::content::read_bounded;
use crate::fs::{Stamp, path};
use crate::git;

/// `git apply` refuses a patch of a gibibyte.
const MAX_EXPORTED: u64 = 768 << 20;

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub struct Blob<'a> {
    pub path: &'a [u8],
    /// 100644, 100755 or 120000.
    pub mode: u32,
    pub size: u64,
    content: Content,
}

enum Content {
    Small(Vec<u8>),
    Large(File),
}

impl<'a> Blob<'a> {
    /// The base's side. `None` also if its content cannot be had.
    pub fn before(changes: &Changes, change: &'a Change) -> Result<Option<Self>> {
        Self::load(change, change.base, || changes.bases_content(change))
    }

    pub fn after(changes: &Changes, change: &'a Change) -> Result<Option<Self>> {
        let stamp = change.new.as_ref().map(|new| new.stamp);
        Self::load(change, stamp, || {
            changes.workloads_content(change).map(Some)
        })
    }

    /// The host's side and the result, if the two sides merge. `git apply` takes a patch between these
    /// however near the host's edit is.
    pub fn merged(changes: &Changes, change: &'a Change) -> Result<Option<[Option<Self>; 2]>> {
        let (Outcome::Merged(merged), Some(host)) = (&change.outcome, change.host) else {
            return Ok(None);
        };
        let result = || match &merged.content {
            MergedContent::Workloads => changes.workloads_content(change),
            MergedContent::Hosts => changes.hosts_content(change),
            MergedContent::Text(text) => {
                memory_file(text).map_err(Error::at("merge", path::native(&change.path)))
            }
        };
        let mode = merged.mode;
        Ok(Some([
            Self::load(change, Some(host), || {
                changes.hosts_content(change).map(Some)
            })?,
            Self::load(change, Some(Stamp { mode, ..host }), || result().map(Some))?,
        ]))
    }

    fn load(
        change: &'a Change,
        stamp: Option<Stamp>,
        open: impl FnOnce() -> Result<Option<File>>,
    ) -> Result<Option<Self>> {
        let Some(mode) = stamp.as_ref().and_then(git::mode_of) else {
            return Ok(None);
        };
        // A running workload may have removed it since.
        let Some(file) = if_present(open())?.flatten() else {
            return Ok(None);
        };
        let read = || match read_bounded(&file, MAX_TEXT)? {
            Some(bytes) => Ok((bytes.len() as u64, Content::Small(bytes))),
            None => Ok::<_, io::Error>((file.metadata()?.len(), Content::Large(file))),
        };
        let (size, content) = read().map_err(Error::at("read", path::native(&change.path)))?;
        Ok(Some(Self {
            path: &change.path,
            mode,
            size,
            content,
        }))
    }

    /// The content, unless it is large.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Small(bytes) => Some(bytes),
            Content::Large(_) => None,
        }
    }

    /// The content, unless it is binary.
    pub fn text(&self) -> Option<&[u8]> {
        self.bytes().filter(|bytes| !bytes.contains(&0))
    }

    pub fn equals(&self, other: &Self) -> Result<bool> {
        match (&self.content, &other.content) {
            (Content::Large(one), Content::Large(other)) => {
                crate::fs::content::equal(one, other).map_err(self.unreadable())
            }
            _ => Ok(self.bytes() == other.bytes()),
        }
    }

    fn unreadable(&self) -> impl FnOnce(io::Error) -> Error {
        Error::at("read", path::native(self.path))
    }

    fn reader(&self) -> Result<Box<dyn Read + '_>> {
        match &self.content {
            Content::Small(bytes) => Ok(Box::new(bytes.as_slice())),
            Content::Large(_) if self.size > MAX_EXPORTED => {
                Err(Error::TooLarge(path::native(self.path).into()))
            }
            Content::Large(file) => {
                (&*file).rewind().map_err(self.unreadable())?;
                Ok(Box::new(file.take(self.size)))
            }
        }
    }

    /// git's name for the content.
    pub fn id(&self, hash: gix_hash::Kind) -> Result<gix_hash::ObjectId> {
        let mut hashing = gix_hash::io::Write::new(io::sink(), hash);
        let header = gix_object::encode::loose_header(gix_object::Kind::Blob, self.size);
        let mut object = header.as_slice().chain(self.reader()?);
        io::copy(&mut object, &mut hashing).map_err(self.unreadable())?;
        let id = hashing.hash.try_finalize().map_err(io::Error::other);
        id.map_err(self.unreadable())
    }
}

/// Writes one side of a binary patch: deflated, in base 85, each line led by a letter for its length.
pub fn write_literal(blob: Option<&Blob>, sink: Sink) -> Result<()> {
    let (at, size) = blob.map_or((&b""[..], 0), |blob| (blob.path, blob.size));
    let plain = blob.map_or(Ok(Box::new(io::empty()) as Box<dyn Read>), Blob::reader)?;
    emit(sink, Line::Context, format!("literal {size}"))?;
    let mut deflated = io::BufReader::new(ZlibEncoder::new(plain, Compression::fast()));
    let mut chunk = Vec::new();
    loop {
        chunk.clear();
        let read = (&mut deflated).take(52).read_to_end(&mut chunk);
        let mut line = match read.map_err(Error::at("read", path::native(at)))? as u8 {
            0 => return emit(sink, Line::Context, ""),
            length @ ..=26 => vec![b'A' + length - 1],
            length => vec![b'a' + length - 27],
        };
        chunk.resize(chunk.len().next_multiple_of(4), 0);
        for word in chunk.as_chunks().0.iter().copied().map(u32::from_be_bytes) {
            let digit = |place| BASE85[(word / 85u32.pow(place) % 85) as usize];
            line.extend([4, 3, 2, 1, 0].map(digit));
        }
        emit(sink, Line::Context, line)?;
    }
}
