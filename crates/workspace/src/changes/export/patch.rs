//! git's patch format (git-diff(1)), and its `--stat` form.

use std::collections::{HashMap, HashSet};

use super::blob::{Blob, write_literal};
use super::hunks::Hunks;
use super::{Line, Patch, Sink, emit};
use crate::changes::merge::MAX_TEXT;
use crate::changes::{Change, Changes};
use crate::error::Result;
use crate::fs::{Stamp, path};
use crate::git::config::Config;
use crate::git::{self, Location, open_regular};

const FILE_TYPE: u32 = 0o170000;
const WIDEST_NAME: usize = 50;
const WIDEST_GRAPH: usize = 20;

/// How git would name things in the repository that the workspace lies in.
struct Naming {
    /// The way from the top of the repository to the workspace. `git apply` takes a patch's paths
    /// from the top, and silently passes over any that is not beneath the current directory.
    prefix: Vec<u8>,
    hash: gix_hash::Kind,
}

impl Naming {
    fn of(changes: &Changes) -> Self {
        let source = &changes.view.source;
        let location = Location::around(source);
        let config = location.as_ref().and_then(|location| {
            let common = location.common_dir();
            Config::load(&common, |name| {
                open_regular(&common.join(path::native(name)))
            })
            .ok()
        });
        Self {
            prefix: location.map_or(Vec::new(), |it| it.relative(source).into()),
            hash: config.map_or(gix_hash::Kind::Sha1, |config| config.hash()),
        }
    }
}

pub fn write(all: &Changes, changes: &[&Change], options: Patch, sink: Sink) -> Result<()> {
    let Naming { prefix, hash } = Naming::of(all);
    let renames = find_renames(all, changes)?;
    let moved: HashSet<_> = renames.values().copied().collect();
    let mut rows = Vec::new();
    for change in changes {
        let at = change.path.as_slice();
        if moved.contains(at) {
            continue;
        } else if let Some(from) = renames.get(at) {
            if options.stat {
                let source = path::quoted(from);
                let target = path::quoted(at);
                rows.push((format!("{source} => {target}"), Size::Lines(0, 0)));
            } else {
                write_rename(&path::join(&prefix, from), &path::join(&prefix, at), sink)?;
            }
            continue;
        }
        let [old, new] = match Blob::merged(all, change)? {
            Some(merged) if options.to_apply => merged,
            _ => [Blob::before(all, change)?, Blob::after(all, change)?],
        };
        let sections = match (old.as_ref(), new.as_ref()) {
            (None, None) => vec![],
            (Some(old), Some(new)) if old.mode == new.mode && old.equals(new)? => vec![],
            // git has no way to say that a file became a link.
            (Some(old), Some(new)) if (old.mode ^ new.mode) & FILE_TYPE != 0 && !options.stat => {
                vec![[Some(old), None], [None, Some(new)]]
            }
            (old, new) => vec![[old, new]],
        };
        for sides in sections {
            if options.stat {
                rows.push((path::quoted(at), measure(sides)));
            } else {
                write_section(
                    &path::join(&prefix, at),
                    sides,
                    options.to_apply,
                    hash,
                    sink,
                )?;
            }
        }
    }
    write_stat(&rows, sink)
}

/// Pairs each added file with a deleted one of the same content and mode: the new path, to the old.
fn find_renames<'a>(all: &Changes, changes: &[&'a Change]) -> Result<HashMap<&'a [u8], &'a [u8]>> {
    let shape = |stamp: &Stamp| {
        let mode = git::mode_of(stamp).filter(|_| (1..=MAX_TEXT).contains(&stamp.size))?;
        Some((mode, stamp.size))
    };
    let deleted = (changes.iter().filter(|change| change.new.is_none()))
        .filter_map(|change| Some((*change, shape(change.base.as_ref()?)?)));
    let added = (changes.iter().filter(|change| change.base.is_none()))
        .filter_map(|change| Some((*change, shape(&change.new.as_ref()?.stamp)?)));
    let shapes: HashSet<_> = added.clone().map(|(_, shape)| shape).collect();
    let mut sources: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
    for (change, shape) in deleted.rev().filter(|(_, shape)| shapes.contains(shape)) {
        if let Some(blob) = Blob::before(all, change)? {
            let same = sources
                .entry(shape)
                .or_default()
                .entry(blob.id(gix_hash::Kind::Sha1)?);
            same.or_default().push(change);
        }
    }
    let mut renames = HashMap::new();
    for (change, shape) in added {
        if let Some(by_id) = sources.get_mut(&shape)
            && let Some(new) = Blob::after(all, change)?
            && let Some(source) = by_id.get_mut(&new.id(gix_hash::Kind::Sha1)?).and_then(Vec::pop)
            // SHA-1 has known collisions, and a rename shows no content.
            && Blob::before(all, source)?.is_some_and(|old| old.bytes() == new.bytes())
        {
            renames.insert(change.path.as_slice(), source.path.as_slice());
        }
    }
    Ok(renames)
}

fn write_rename(from: &[u8], to: &[u8], sink: Sink) -> Result<()> {
    open_section(from, to, sink)?;
    emit(sink, Line::Header, "similarity index 100%")?;
    emit(
        sink,
        Line::Header,
        format!("rename from {}", path::quoted(from)),
    )?;
    emit(
        sink,
        Line::Header,
        format!("rename to {}", path::quoted(to)),
    )
}

fn open_section(from: &[u8], to: &[u8], sink: Sink) -> Result<()> {
    let from = label(b"a", from);
    let to = label(b"b", to);
    emit(sink, Line::Header, format!("diff --git {from} {to}"))
}

fn label(side: &[u8], at: &[u8]) -> String {
    path::quoted(&path::join(side, at))
}

/// The two texts, unless either side is binary. A side that is absent is empty.
fn texts<'a>([old, new]: [Option<&'a Blob>; 2]) -> Option<[&'a [u8]; 2]> {
    let text = |side: Option<&'a Blob>| side.map_or(Some(&b""[..]), Blob::text);
    Some([text(old)?, text(new)?])
}

fn write_section(
    at: &[u8],
    sides: [Option<&Blob>; 2],
    binary: bool,
    hash: gix_hash::Kind,
    sink: Sink,
) -> Result<()> {
    open_section(at, at, sink)?;
    let mut header = |text: String| emit(sink, Line::Header, text);
    let mut same_mode = String::new();
    match sides {
        [Some(old), Some(new)] if old.mode == new.mode => same_mode = format!(" {:o}", new.mode),
        [Some(old), Some(new)] => {
            header(format!("old mode {:o}", old.mode))?;
            header(format!("new mode {:o}", new.mode))?;
            if old.equals(new)? {
                return Ok(());
            }
        }
        [None, Some(new)] => header(format!("new file mode {:o}", new.mode))?,
        [Some(old), None] => header(format!("deleted file mode {:o}", old.mode))?,
        [None, None] => {}
    }
    let texts = texts(sides);
    if binary || sides.iter().flatten().all(|side| side.bytes().is_some()) {
        let [old, new] = sides.map(|side| side.map_or(Ok(hash.null()), |blob| blob.id(hash)));
        // `git apply` checks a binary patch against the whole ids.
        let digits = if binary && texts.is_none() {
            hash.len_in_hex()
        } else {
            7
        };
        let [old, new] = [old?, new?].map(|id| id.to_hex_with_len(digits).to_string());
        header(format!("index {old}..{new}{same_mode}"))?;
    }
    let name = |side: Option<_>, letter| side.map_or("/dev/null".into(), |_| label(letter, at));
    let old_name = name(sides[0], b"a");
    let new_name = name(sides[1], b"b");
    match texts {
        Some([b"", b""]) => Ok(()),
        Some([old, new]) => {
            for (marks, name) in [("---", old_name), ("+++", new_name)] {
                // So that `patch` does not take the rest of the name for a date.
                let end = if name.contains(' ') { "\t" } else { "" };
                header(format!("{marks} {name}{end}"))?;
            }
            Hunks::new(old, new).write(sink)
        }
        None if binary => {
            header("GIT binary patch".into())?;
            write_literal(sides[1], sink)?;
            write_literal(sides[0], sink)
        }
        None => emit(
            sink,
            Line::Context,
            format!("Binary files {old_name} and {new_name} differ"),
        ),
    }
}

enum Size {
    /// Added, and removed.
    Lines(usize, usize),
    /// Before, and after.
    Bytes([u64; 2]),
}

fn measure(sides: [Option<&Blob>; 2]) -> Size {
    match texts(sides).map(|[old, new]| Hunks::new(old, new).counts()) {
        Some((added, removed)) => Size::Lines(added, removed),
        None => Size::Bytes(sides.map(|side| side.map_or(0, |blob| blob.size))),
    }
}

fn write_stat(rows: &[(String, Size)], sink: Sink) -> Result<()> {
    let Some(width) = rows
        .iter()
        .map(|(name, _)| name.len().min(WIDEST_NAME))
        .max()
    else {
        return Ok(());
    };
    let mut insertions = 0;
    let mut deletions = 0;
    let mut most = 0;
    for (_, size) in rows {
        if let Size::Lines(added, removed) = size {
            (insertions, deletions) = (insertions + added, deletions + removed);
            most = most.max(added + removed);
        }
    }
    let digits = most.to_string().len();
    let bar = |sign: &str, lines: usize| {
        sign.repeat((lines * WIDEST_GRAPH).div_ceil(most.max(WIDEST_GRAPH)))
    };
    for (name, size) in rows {
        let figures = match *size {
            Size::Bytes([old, new]) => format!("Bin {old} -> {new} bytes"),
            Size::Lines(added, removed) => {
                format!(
                    "{:digits$} {}{}",
                    added + removed,
                    bar("+", added),
                    bar("-", removed)
                )
            }
        };
        emit(
            sink,
            Line::Context,
            format!(" {name:width$} | {}", figures.trim_end()),
        )?;
    }
    let mut total = format!(
        " {} changed",
        agentrt_session::text::counted(rows.len(), "file")
    );
    for (lines, noun, sign) in [(insertions, "insertion", '+'), (deletions, "deletion", '-')] {
        if lines > 0 {
            total += &format!(", {}({sign})", agentrt_session::text::counted(lines, noun));
        }
    }
    emit(sink, Line::Context, total)
}
