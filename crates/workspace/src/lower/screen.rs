//! Reading the files that git does not have, to find the credentials in them.

use std::cmp::Reverse;
use std::collections::VecDeque;

use agentrt_policy::credential::{Detector, Likelihood, Screened, is_a_login_file};
use gix_hash::ObjectId;

use super::budget::{Budget, LARGEST_LIKELY};
use super::scan::{Entry, Listing, Scan, listings};
use super::{Contents, Reason, Survey};
use crate::fs::content::read_bounded;
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::{self, layout};
use crate::hide::Verdict;
use crate::layer::base::Bases;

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
    /// Whether it was too long for its first turn.
    is_long: bool,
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
        let mut repositories = self.repositories(tree, base, scan);
        let mut budget = Budget::default();
        for repository in &mut repositories {
            self.unstage_credentials(repository, detector, &mut budget);
            self.drop_stashes(repository, detector, &mut budget, scan);
        }
        self.screen_files(detector, (tree, base), scan);
        for repository in repositories {
            self.show_indexes(&repository, (tree, base), scan);
            self.hide_objects(repository, (tree, base), scan);
        }
    }

    fn screen_files(&mut self, detector: &Detector, (tree, base): (&Tree, &[u8]), scan: &mut Scan) {
        let bases = Bases::default();
        let mut budget = Budget::default();
        let mut withheld = Vec::new();
        let mut queue = VecDeque::from(self.suspects(tree, base, scan));
        while let Some(mut suspect) = queue.pop_front() {
            let entry = &scan.entries[suspect.position];
            let is_named = entry.verdict == Verdict::Tracked;
            let largest = match suspect.is_long {
                _ if is_named => Some(LARGEST_LIKELY),
                false => budget.largest(suspect.likelihood),
                true => budget.room(suspect.likelihood),
            };
            let Some(largest) = largest else {
                self.unread += 1;
                continue;
            };
            let content = match self.read(tree, entry, largest) {
                Some(None) if suspect.is_long => {
                    self.unread += 1;
                    continue;
                }
                Some(None) if !is_named && !self.staging.contents.is_installed() => {
                    suspect.is_long = true;
                    queue.push_back(suspect);
                    continue;
                }
                content => content.flatten(),
            };
            budget.spend(content.as_deref());
            let whole = self.patterns.on_the_host(&path::join(base, &entry.path));
            let committed = || bases.blob_at(&whole, suspect.blob?);
            let outcome = match &content {
                _ if is_named => only_history(content.as_deref(), suspect.blob, committed),
                Some(content) => redact(detector, path::name(&entry.path), content, committed),
                None => None,
            };
            match outcome {
                Some(outcome) => withheld.push((suspect.position, outcome)),
                None if suspect.blob.is_none()
                    && !entry.stamp.linked
                    && is_a_login_file(&whole) =>
                {
                    scan.frozen
                        .extend(content.map(|it| (entry.path.clone(), it)));
                }
                None => {}
            }
        }
        withheld.sort_by_key(|(position, _)| Reverse(*position));
        for (position, (reason, shown)) in withheld {
            let at = scan.entries.remove(position).path;
            scan.withhold(at, reason, shown);
        }
    }

    fn suspects(&mut self, tree: &Tree, base: &[u8], scan: &Scan) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        for Listing { dir, files } in listings(&scan.entries) {
            let run = files.clone().zip(&scan.entries[files]);
            let mut run = run.filter(|(_, entry)| may_hold_one(entry)).peekable();
            let Some(&(_, first)) = run.peek() else {
                continue;
            };
            let depth = path::components(dir).count() + 1;
            let first = self.patterns.on_the_host(&path::join(base, &first.path));
            let is_gits = git::split_git_dir(path::bytes(&first)).is_some();
            let repository = self.patterns.repositories.of(&first).filter(|_| !is_gits);
            let mut index = repository.and_then(|(location, index)| {
                let index = index.as_ref()?;
                Some((
                    index,
                    index.in_directory(path::parent(location.relative(&first))),
                ))
            });
            let first_of_the_run = suspects.len();
            for (position, entry) in run {
                let name = path::name(&entry.path);
                let staged = index
                    .as_mut()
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
                        is_long: false,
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

    /// `None` if the workload could not read the file either, and `Some(None)` if it is too long.
    fn read(&self, tree: &Tree, entry: &Entry, largest: u64) -> Option<Option<Vec<u8>>> {
        let file = tree.file(&entry.path).ok()?;
        if matches!(self.staging.contents, Contents::System) && !self.staging.rootless {
            let stamp = Stamp::from(&rustix::fs::fstat(&file).ok()?);
            (stamp.mode & 0o004 != 0).then_some(())?;
        }
        read_bounded(&file, largest).ok()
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
pub(super) type Outcome = Option<(Reason, Option<Vec<u8>>)>;

/// For a file that only git's history keeps from being hidden.
fn only_history(
    content: Option<&[u8]>,
    blob: Option<ObjectId>,
    committed: impl FnOnce() -> Option<Vec<u8>>,
) -> Outcome {
    let is_blob = |text: &[u8]| blob.is_some_and(|id| git::blob_id(id.kind(), text) == Some(id));
    let is_committed = content.is_some_and(|content| {
        // The checkout may have given it the line ends of Windows.
        let without_returns = content.iter().copied().filter(|&byte| byte != b'\r');
        is_blob(content) || is_blob(&Vec::from_iter(without_returns))
    });
    let reason = blob.map_or(Reason::Name, |_| Reason::Uncommitted);
    (!is_committed).then(|| (reason, committed()))
}

/// What a workload gets of `content`, unless that is all of it. What is `committed` is no secret.
pub(super) fn redact(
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
