//! What `git add` would do to a file's bytes before it stores them (gitattributes(5)).

use std::fs::File;
use std::path::Path;

use gix_attributes::glob::pattern::Case;
use gix_attributes::search::{MetadataCollection, Outcome};
use gix_attributes::{Search, StateRef};
use gix_filter::eol::{self, AttributesDigest};

use crate::fs::content::read_bounded;
use crate::fs::path;

const MAX_BYTES: u64 = 1 << 20;

/// The one macro that git has built in.
const BUILT_IN: &[u8] = b"[attr]binary -diff -merge -text";

pub enum Conversion {
    /// A filter, such as LFS or git-crypt, which only git may run.
    Filtered,
    LineEnds(AttributesDigest),
}

/// The attributes of the files in one directory of a working tree.
pub struct Attributes {
    search: Search,
    names: MetadataCollection,
}

impl Attributes {
    /// `open` opens a file of the working tree, and `own` is the repository's `info/attributes`.
    pub fn of(dir: &[u8], open: impl Fn(&[u8]) -> Option<File>, own: Option<File>) -> Self {
        let mut attributes = Self {
            search: Search::default(),
            names: MetadataCollection::default(),
        };
        attributes.add(b"", BUILT_IN);
        let read = |file: Option<File>| read_bounded(&file?, MAX_BYTES).ok()?;
        let dirs: Vec<_> = path::lineage(dir).chain([&b""[..]]).collect();
        for dir in dirs.into_iter().rev() {
            if let Some(text) = read(open(&path::join(dir, b".gitattributes"))) {
                attributes.add(dir, &text);
            }
        }
        attributes.add(b"", &read(own).unwrap_or_default());
        attributes
    }

    fn add(&mut self, dir: &[u8], text: &[u8]) {
        let top = Path::new("/");
        let source = top.join(path::native(dir)).join(".gitattributes");
        let may_define_macros = dir.is_empty();
        // This fails only for a source with no directory.
        let _ = (self.search).add_patterns_buffer(
            text,
            source,
            Some(top),
            &mut self.names,
            may_define_macros,
        );
    }

    /// `by_default` says whether the configuration converts the line ends of text.
    pub fn conversion(&self, at: &[u8], by_default: bool) -> Conversion {
        let mut outcome = Outcome::default();
        let asked = ["filter", "working-tree-encoding", "text", "eol"];
        outcome.initialize_with_selection(&self.names, asked);
        (self.search).pattern_matching_relative_path(
            at.into(),
            Case::Sensitive,
            Some(false),
            &mut outcome,
        );
        let states: Vec<_> = outcome
            .iter_selected()
            .map(|it| it.assignment.state)
            .collect();
        Conversion::LineEnds(match states[..] {
            [StateRef::Value(_), ..] | [_, StateRef::Value(_), ..] => return Conversion::Filtered,
            [_, _, StateRef::Unset, _] => AttributesDigest::Binary,
            [_, _, StateRef::Value(_), _] => AttributesDigest::TextAutoInput,
            [_, _, StateRef::Set, _] | [.., StateRef::Value(_)] => AttributesDigest::TextInput,
            _ if by_default => AttributesDigest::TextAutoInput,
            _ => AttributesDigest::Binary,
        })
    }
}

/// `content` as git would store it. `stored` gives the version that git has, whose CRLFs it keeps.
pub fn with_gits_line_ends(
    content: Vec<u8>,
    digest: AttributesDigest,
    stored: impl Fn() -> Option<Vec<u8>>,
) -> Vec<u8> {
    let mut converted = Vec::new();
    let mut fetch = |buffer: &mut Vec<u8>| Ok(stored().map(|stored| *buffer = stored));
    let options = Default::default();
    match eol::convert_to_git(&content, digest, &mut converted, &mut fetch, options) {
        Ok(true) => converted,
        _ => content,
    }
}
