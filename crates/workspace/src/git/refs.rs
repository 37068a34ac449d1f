//! git's refs, as loose files and in `packed-refs`, and the list of stashes.

use std::collections::BTreeMap;

use gix_hash::ObjectId;
use gix_ref::Target;
use serde::{Deserialize, Serialize};

use super::layout::HEAD;
use crate::error::{Error, Result};

/// Bounds `packed-refs`, and a reflog.
pub const MAX_BYTES: u64 = 128 << 20;
pub const MAX_LOOSE_BYTES: u64 = 1 << 20;
pub const MAX_STASHES: usize = 1000;
pub const MAX_LOOSE: usize = 100_000;

/// Where a ref points. It is stored as the text of a loose ref.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<u8>", from = "Vec<u8>")]
pub enum Value {
    Object(ObjectId),
    Symbolic(Vec<u8>),
    /// The ref is damaged, or the file that had it at the start is no longer there to read.
    Unknown,
}

impl Value {
    pub fn parse(text: &[u8]) -> Self {
        let parse = |&hash: &gix_hash::Kind| {
            let name = gix_ref::FullName::try_from("HEAD").ok()?;
            let loose = gix_ref::file::loose::Reference::try_from_path(name, text, hash).ok()?;
            Some(loose.target)
        };
        // The longer hash first, as its start would pass for the shorter.
        match gix_hash::Kind::all().iter().rev().find_map(parse) {
            Some(Target::Object(id)) => Self::Object(id),
            Some(Target::Symbolic(name)) if is_valid_name(name.as_bstr()) => {
                Self::Symbolic(name.as_bstr().to_vec())
            }
            _ => Self::Unknown,
        }
    }

    pub fn object(&self) -> Option<ObjectId> {
        match self {
            Self::Object(id) => Some(*id),
            _ => None,
        }
    }
}

impl From<Vec<u8>> for Value {
    fn from(text: Vec<u8>) -> Self {
        Self::parse(&text)
    }
}

impl From<Value> for Vec<u8> {
    fn from(value: Value) -> Self {
        match value {
            Value::Object(id) => format!("{id}\n").into(),
            Value::Symbolic(name) => [b"ref: ", &name[..], b"\n"].concat(),
            Value::Unknown => Vec::new(),
        }
    }
}

/// Whether git takes `name` for a ref, and a file can be called so.
pub fn is_valid_name(name: &[u8]) -> bool {
    name.starts_with(b"refs/")
        && name.len() <= 1024
        && crate::fs::path::components(name).all(|part| part.len() <= 200)
        && gix_validate::reference::name(name.into()).is_ok()
}

/// One version of a repository's refs, HEAD among them, by full name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refs {
    pub values: BTreeMap<Vec<u8>, Value>,
    /// Whether `packed-refs` could not be had, so that a name which is absent may have been there.
    pub is_incomplete: bool,
}

/// What is checked out.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    /// `None` if HEAD is detached.
    pub branch: Option<Vec<u8>>,
    /// `None` on a branch that has no commit yet.
    pub commit: Option<ObjectId>,
}

impl Refs {
    pub fn from_packed(text: &[u8], hash: gix_hash::Kind) -> Result<Self> {
        let mut refs = Self::default();
        for packed in packed(text, hash)? {
            let value = Value::Object(packed.target());
            refs.values.insert(packed.name.as_bstr().to_vec(), value);
        }
        Ok(refs)
    }

    pub fn get(&self, name: &[u8]) -> Option<&Value> {
        let unknown = self.is_incomplete.then_some(&Value::Unknown);
        self.values.get(name).or(unknown)
    }

    /// `None` if that is unknown.
    pub fn head(&self) -> Option<Head> {
        let (branch, value) = match self.get(HEAD)? {
            Value::Symbolic(branch) => (Some(branch.clone()), self.get(branch)),
            detached => (None, Some(detached)),
        };
        let commit = match value {
            Some(value) => Some(value.object()?),
            None => None,
        };
        Some(Head { branch, commit })
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.values.values().filter_map(Value::object)
    }
}

fn packed(text: &[u8], hash: gix_hash::Kind) -> Result<Vec<gix_ref::packed::Reference<'_>>> {
    let refs = gix_ref::packed::Iter::new(text, hash).and_then(Iterator::collect);
    refs.map_err(|_| Error::Limit("a damaged `packed-refs`"))
}

/// `packed-refs` without the refs that `is_deleted`. `None` if it has none of them.
pub fn packed_without(
    text: &[u8],
    hash: gix_hash::Kind,
    is_deleted: impl Fn(&[u8]) -> bool,
) -> Result<Option<Vec<u8>>> {
    let mut refs = packed(text, hash)?;
    let before = refs.len();
    refs.retain(|it| !is_deleted(it.name.as_bstr()));
    if refs.len() == before {
        return Ok(None);
    }
    let first_line = text.split_inclusive(|&byte| byte == b'\n').next();
    let header = first_line.filter(|line| line.starts_with(b"#"));
    let mut rewritten = header.unwrap_or_default().to_vec();
    for kept in refs {
        rewritten.extend([kept.target, &b" "[..], kept.name.as_bstr(), b"\n"].concat());
        if let Some(peeled) = kept.object {
            rewritten.extend([&b"^"[..], peeled, b"\n"].concat());
        }
    }
    Ok(Some(rewritten))
}

/// One stash. git keeps the list as the reflog of `refs/stash`, the oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stash {
    pub commit: Value,
    /// The rest of its line: who, when, and the message.
    description: Vec<u8>,
}

/// The stashes in `log`. A line that git could not read is left out.
pub fn stashes(log: &[u8]) -> Vec<Stash> {
    let parse = |line: &[u8]| {
        let parsed = gix_ref::file::log::LineRef::from_bytes(line).ok()?;
        let ids = parsed.previous_oid.len() + parsed.new_oid.len() + 2;
        Some(Stash {
            commit: Value::Object(parsed.new_oid()),
            description: line.get(ids..)?.into(),
        })
    };
    log.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// The reflog that lists `stashes`.
pub fn stash_log(stashes: &[Stash], hash: gix_hash::Kind) -> Vec<u8> {
    let mut log = Vec::new();
    let mut previous = hash.null();
    for stash in stashes {
        let commit = stash.commit.object().unwrap_or(hash.null());
        log.extend(format!("{previous} {commit} ").bytes());
        log.extend([&stash.description[..], b"\n"].concat());
        previous = commit;
    }
    log
}
