//! Reading the files that git does not have, to find the credentials in them.

use std::cmp::Reverse;

use agentrt_policy::credential::{Detector, Likelihood, Screened};
use gix_hash::ObjectId;

use super::scan::{Entry, Scan};
use super::{Contents, Reason, Survey};
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::{self, layout};
use crate::hide::Verdict;
use crate::layer::base::Bases;

/// How much one mount's search may read. The likeliest files come first, and then the shallowest.
const MOST_FILES: usize = 5000;
const MOST_BYTES: u64 = 4 << 20;
/// A file whose name makes it likely is read even past those limits, up to these.
const MOST_LIKELY_FILES: usize = 20_000;
const MOST_LIKELY_BYTES: u64 = 32 << 20;
const LARGEST_LIKELY: u64 = 1 << 20;
const LARGEST: u64 = 128 << 10;
/// A directory with more suspects than this holds data, whose rest comes after other directories' files.
const FAIR_SHARE: usize = 32;
/// No credential fits into less.
const SMALLEST: u64 = 8;

/// A file that may hold what git's history does not.
struct Suspect {
    likelihood: Likelihood,
    /// Its place in the scan.
    position: usize,
    /// Whether its directory has had its share of the search.
    is_bulk: bool,
    depth: usize,
    /// What git has at its path.
    blob: Option<ObjectId>,
}

impl Survey<'_> {
    /// Withholds the files of `scan` that hold a credential. `tree` is at `base` within the source.
    pub(super) fn screen(&mut self, tree: &Tree, base: &[u8], scan: &mut Scan) {
        let Some(detector) = self.staging.detector else {
            return;
        };
        let bases = Bases::default();
        let mut files = 0;
        let mut bytes = 0;
        let mut withheld = Vec::new();
        for suspect in self.suspects(tree, base, scan) {
            let entry = &scan.entries[suspect.position];
            let (most_files, most_bytes, largest) = match suspect.likelihood {
                Likelihood::High => (MOST_LIKELY_FILES, MOST_LIKELY_BYTES, LARGEST_LIKELY),
                _ => (MOST_FILES, MOST_BYTES, LARGEST),
            };
            let is_named = entry.verdict == Verdict::Tracked;
            if !is_named && (files >= most_files || bytes >= most_bytes) {
                self.unread += 1;
                continue;
            }
            let content = self.read(tree, entry, largest);
            files += 1;
            bytes += content.as_ref().map_or(0, |content| content.len() as u64);
            let whole = self.patterns.on_the_host(&path::join(base, &entry.path));
            let committed = || bases.blob_at(&whole, suspect.blob?);
            let outcome = match content {
                _ if is_named => only_history(content, suspect.blob, committed),
                Some(content) => redact(detector, path::name(&entry.path), &content, committed),
                None => None,
            };
            withheld.extend(outcome.map(|outcome| (suspect.position, outcome)));
        }
        withheld.sort_by_key(|(position, _)| Reverse(*position));
        for (position, (reason, shown)) in withheld {
            let at = scan.entries.remove(position).path;
            scan.withhold(at, reason, shown);
        }
    }

    fn suspects(&mut self, tree: &Tree, base: &[u8], scan: &Scan) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        let files = scan.entries.iter().enumerate();
        let files: Vec<_> = files.filter(|(_, entry)| may_hold_one(entry)).collect();
        for run in files.chunk_by(|(_, a), (_, b)| path::parent(&a.path) == path::parent(&b.path)) {
            let first = self.patterns.on_the_host(&path::join(base, &run[0].1.path));
            let is_gits = git::split_git_dir(path::bytes(&first)).is_some();
            let repository = self.patterns.repositories.of(&first).filter(|_| !is_gits);
            let index = repository.and_then(|(location, index)| {
                let index = index.as_ref()?;
                Some((
                    index,
                    index.in_directory(path::parent(location.relative(&first))),
                ))
            });
            let depth = path::components(&run[0].1.path).count();
            let first_of_the_run = suspects.len();
            for &(position, entry) in run {
                let name = path::name(&entry.path);
                let staged = index
                    .as_ref()
                    .and_then(|(index, find)| Some((*index, find(name)?)));
                let is_clean = staged.is_some_and(|(index, staged)| {
                    let stamp = entry.is_examined().then_some(entry.stamp);
                    let stamp = stamp.or_else(|| tree.stamp(&entry.path).ok()?);
                    stamp.is_some_and(|stamp| index.vouches_for(staged, &stamp))
                });
                if is_clean {
                    continue;
                }
                let likelihood = match entry.verdict {
                    Verdict::Tracked => Likelihood::High,
                    _ => Likelihood::of(name),
                };
                let is_read = match self.staging.contents {
                    Contents::System => likelihood != Likelihood::Low,
                    // People keep scripts of their own in a directory on PATH.
                    Contents::Toolchain => likelihood != Likelihood::Low || depth == 1,
                    _ => true,
                };
                if is_read {
                    let blob = staged.map(|(_, staged)| staged.id);
                    suspects.push(Suspect {
                        likelihood,
                        position,
                        is_bulk: suspects.len() - first_of_the_run >= FAIR_SHARE,
                        depth,
                        blob,
                    });
                }
            }
        }
        suspects.sort_by_key(|it| {
            let is_likely = it.likelihood == Likelihood::High;
            (
                it.is_bulk && !is_likely,
                it.likelihood,
                it.blob.is_some(),
                it.depth,
            )
        });
        suspects
    }

    /// `None` if the file is too long, or if the workload could not read it either.
    fn read(&self, tree: &Tree, entry: &Entry, largest: u64) -> Option<Vec<u8>> {
        let file = tree.file(&entry.path).ok()?;
        if matches!(self.staging.contents, Contents::System) && !self.staging.rootless {
            let stamp = Stamp::from(&rustix::fs::fstat(&file).ok()?);
            (stamp.mode & 0o004 != 0).then_some(())?;
        }
        read_bounded(&file, largest).ok()?
    }
}

fn may_hold_one(entry: &Entry) -> bool {
    let is_too_small = entry.is_examined() && entry.stamp.size < SMALLEST;
    match entry.verdict {
        _ if entry.stamp.kind != Kind::File => false,
        Verdict::Tracked => true,
        Verdict::Show => {
            !is_too_small
                && git::split_git_dir(&entry.path).is_none_or(|(_, inner)| may_name_a_remote(inner))
        }
        _ => false,
    }
}

/// Of a git directory's files, these can hold a URL with its password.
fn may_name_a_remote(inner: &[u8]) -> bool {
    let name = path::name(inner);
    let is_in = |dir: &[u8]| path::components(path::parent(inner)).any(|it| it == dir);
    match is_in(b"logs") {
        true => !inner.ends_with(layout::STASH_LOG),
        false if is_in(b"objects") || is_in(b"refs") || is_in(b"reftable") => false,
        false => {
            !name.ends_with(b".sample") && layout::part(name) == layout::Part::Plain
                || name == b"FETCH_HEAD"
        }
    }
}

/// Why a file is withheld, and what is shown in its place.
type Outcome = Option<(Reason, Option<Vec<u8>>)>;

/// For a file that only git's history keeps from being hidden.
fn only_history(
    content: Option<Vec<u8>>,
    blob: Option<ObjectId>,
    committed: impl FnOnce() -> Option<Vec<u8>>,
) -> Outcome {
    let is_blob = |text: &[u8]| blob.is_some_and(|id| git::blob_id(id.kind(), text) == Some(id));
    let is_committed = content.is_some_and(|mut content| {
        is_blob(&content) || {
            // The checkout may have given it the line ends of Windows.
            content.retain(|&byte| byte != b'\r');
            is_blob(&content)
        }
    });
    (!is_committed).then(|| (Reason::Uncommitted, committed()))
}

fn redact(
    detector: &Detector,
    name: &[u8],
    content: &[u8],
    committed: impl FnOnce() -> Option<Vec<u8>>,
) -> Outcome {
    let mut screened = detector.screen(name, content, b"");
    if screened != Screened::Whole
        && let Some(public) = committed()
    {
        screened = detector.screen(name, content, &public);
    }
    match screened {
        Screened::Whole => None,
        Screened::Redacted(shown) => Some((Reason::Redacted, Some(shown))),
        Screened::Nothing => Some((Reason::Credential, None)),
    }
}
