//! Giving the workload its own copy of each repository's index, HEAD and current branch.
//!
//! The index caches each file's owner and inode, and inside those are not the host's. git's plumbing
//! would call every file modified, and `git add` would store again what a missing filter cannot clean.
//! HEAD and its branch are pinned with it: if the host's next commit showed through beside an older
//! index, the workload's next commit would revert it.

use super::Reason;
use super::mask::Mask;
use super::scan::{Entry, Withheld};
use super::snapshot::{Repository, Snapshot};
use crate::error::Result;
use crate::fs::content::read_bounded;
use crate::fs::{Stamp, Tree, path};
use crate::git::layout::{self, HEAD, PACKED_REFS};
use crate::git::refs::{Refs, Value};
use crate::git::{self, Index};
use crate::layer::baseline::{Content, Kept};

/// The source's files, and how the workload will see them.
pub struct Shown<'a> {
    pub entries: &'a [Entry],
    pub snapshot: &'a Snapshot,
    /// The owner whose files appear as the sandbox user's without a stand-in.
    pub mapped_owner: (u32, u32),
    /// The sandbox user, as the workload numbers it.
    pub user: (u32, u32),
}

impl Shown<'_> {
    /// Returns the index as it is shown, with its position in the scan.
    pub fn pin(
        &self,
        repository: Repository,
        kept: Option<&Kept>,
        mask: &mut Mask,
    ) -> Result<Option<(usize, Vec<u8>)>> {
        let Repository {
            site,
            index,
            files,
            own,
        } = repository;
        let (Some(mut index), Some(&position)) = (index, own.get(layout::INDEX)) else {
            return Ok(None);
        };
        // The index keeps its time, by which git tells which entries it must not trust.
        let stamp = self.entries[position].stamp;
        let index_path = site.own(layout::INDEX);
        // After a restart the workload may have an index of its own, which goes with the earlier HEAD.
        let earlier = kept.filter(|kept| kept.covered.contains(&index_path));
        let content = |inner: &[u8]| match earlier {
            Some(kept) => kept.old.copy_of(&site.own(inner)),
            None => match &self.snapshot.contents[*own.get(inner)?] {
                Content::Copy(copy) => Some(copy.as_slice()),
                _ => None,
            },
        };
        if let Some(head) = content(HEAD) {
            let writable = Stamp {
                mode: 0o644,
                ..stamp
            };
            mask.pin(&site.own(HEAD), head, &writable)?;
            if let Value::Symbolic(branch) = Value::parse(head) {
                let packed = || {
                    let refs = Refs::from_packed(content(PACKED_REFS)?, index.state.object_hash());
                    Some(refs.ok()?.values.remove(&branch)?.into())
                };
                if let Some(tip) = content(&branch).map(Vec::from).or_else(packed) {
                    mask.pin(&site.own(&branch), &tip, &writable)?;
                }
            }
        }
        self.refresh(&mut index, &files, mask);
        let Some(bytes) = index.into_bytes(true) else {
            return Ok(None);
        };
        mask.pin(&index_path, &bytes, &stamp)?;
        Ok(Some((position, bytes)))
    }

    /// Gives each entry that is up to date on the host the `stat` that the workload will find.
    fn refresh(&self, index: &mut Index, files: &[Option<usize>], mask: &Mask) {
        for (cached, &position) in index.state.entries_mut().iter_mut().zip(files) {
            let Some(position) = position else {
                continue;
            };
            let file = &self.entries[position];
            let is_checked = matches!(self.snapshot.contents[position], Content::Blob(_));
            if !is_checked && !Index::has_seen(cached, &file.stamp) {
                continue;
            }
            cached.stat = if file.owner == self.mapped_owner {
                git::stat_of(&file.stamp, self.user)
            } else if let Some(stand_in) = mask.stand_in_stamp(&file.path) {
                git::stat_of(&stand_in, self.user)
            } else {
                git::stat_of(&file.stamp, (self.user.0, file.owner.1))
            };
        }
    }
}

/// Has git inside ignore the untracked files that are shown redacted. `git add -A` would otherwise
/// commit those copies, and `apply` would have to hold back all the work.
pub fn exclude_redacted(repository: &Repository, source: &Tree, withheld: &mut Vec<Withheld>) {
    let redacted = withheld.iter().filter(|it| it.reason == Reason::Redacted);
    let mut rules = Vec::new();
    for at in redacted.filter_map(|it| path::below(&it.path, &repository.site.top)) {
        let is_untracked = (repository.index.as_ref()).is_none_or(|index| !index.tracks(at));
        if is_untracked && git::split_git_dir(at).is_none() && !at.contains(&b'\n') {
            rules.extend(b"\n/");
            for &byte in at {
                rules.extend(b"\\*?[ ".contains(&byte).then_some(b'\\'));
                rules.push(byte);
            }
        }
    }
    let path = repository.site.own(b"info/exclude");
    let own = || read_bounded(&source.file(&path).ok()?, 1 << 20).ok()?;
    if !rules.is_empty()
        && withheld.iter().all(|it| it.path != path)
        && let Some(own) = own()
    {
        withheld.push(Withheld {
            path,
            reason: Reason::Redacted,
            shown: Some([&own, &rules, &b"\n"[..]].concat()),
        });
    }
}
