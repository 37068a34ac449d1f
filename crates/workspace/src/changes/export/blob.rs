//! One side of a changed file, as git sees it.

use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

use super::{Line, Sink, emit};
use crate::changes::Change;
use crate::error::{Error, Result};
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, path};
use crate::layer::view::View;

/// A longer file counts as binary, and is read only to be exported.
pub const MAX_TEXT: u64 = 16 << 20;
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

/// `None` for what git cannot hold.
pub fn git_mode(stamp: &Stamp) -> Option<u32> {
    match stamp.kind {
        Kind::File if stamp.mode & 0o100 != 0 => Some(0o100755),
        Kind::File => Some(0o100644),
        Kind::Symlink => Some(0o120000),
        _ => None,
    }
}

impl<'a> Blob<'a> {
    pub fn before(view: &View, change: &'a Change) -> Result<Option<Self>> {
        let at = &change.path;
        let side = change.old.map(|old| {
            Self::load(
                at,
                &old,
                || view.host()?.file(at),
                || view.host()?.link_target(at),
            )
        });
        side.unwrap_or(Ok(None))
    }

    pub fn after(view: &View, change: &'a Change) -> Result<Option<Self>> {
        let at = &change.path;
        let side = change.new.as_ref().map(|new| {
            Self::load(
                at,
                &new.stamp,
                || view.file(at, new),
                || view.link_target(at, new),
            )
        });
        side.unwrap_or(Ok(None))
    }

    fn load(
        at: &'a [u8],
        stamp: &Stamp,
        open: impl FnOnce() -> Result<File>,
        read_link: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let Some(mode) = git_mode(stamp) else {
            return Ok(None);
        };
        let content = match stamp.kind {
            Kind::Symlink => read_link().map(Content::Small),
            _ => open().and_then(|file| match read_bounded(&file, MAX_TEXT) {
                Ok(bytes) => Ok(bytes.map_or(Content::Large(file), Content::Small)),
                Err(cause) => Err(Error::at("read", path::native(at))(cause)),
            }),
        };
        let (size, content) = match content {
            // A running workload has removed it since.
            Err(error) if error.is_missing() => return Ok(None),
            Ok(Content::Small(bytes)) => (bytes.len() as u64, Content::Small(bytes)),
            large => (stamp.size, large?),
        };
        Ok(Some(Self {
            path: at,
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
    pub fn id(&self) -> Result<String> {
        let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hash.update(format!("blob {}\0", self.size).as_bytes());
        let (mut reader, mut buffer) = (self.reader()?, [0; 8192]);
        loop {
            match reader.read(&mut buffer).map_err(self.unreadable())? {
                0 => return Ok(crate::hex(hash.finish().as_ref())),
                length => hash.update(&buffer[..length]),
            }
        }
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
