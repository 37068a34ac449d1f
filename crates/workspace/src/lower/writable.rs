//! What is shown of a directory beneath a writable layer. All of it must belong to the sandbox user.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::Path;

use agentrt_session::text::counted;

use super::mask::Mask;
use super::pin::{Shown, exclude_redacted};
use super::scan::{Entry, Scan};
use super::snapshot::Snapshot;
use super::{Reason, Survey};
use crate::error::Result;
use crate::fs::{Kind, Tree, path};
use crate::layer::Layer;
use crate::layer::baseline::{Content, Fingerprint, Kept, Record, Writer};

/// Without root, other owners' files become writable only by copying. This bounds that.
const COPY_BUDGET: u64 = 64 << 20;

/// The store of a workspace's changes, ready for a container's start.
pub struct HeldChanges {
    layer: Layer,
    /// What an earlier start's baseline still counts for.
    kept: Option<Kept>,
}

impl HeldChanges {
    /// Where the overlay's upper and work directories go.
    pub fn store(&self) -> &Path {
        self.layer.dir()
    }
}

pub struct WritableMask {
    pub tree: Tree,
    /// Whether any of its files leaves its data in the source, which takes overlayfs's `metacopy`.
    pub needs_metacopy: bool,
}

impl Survey<'_> {
    /// Makes or reopens, under `workspace_dir`, the store for the source as seen at `destination`.
    pub fn hold_changes(
        &mut self,
        workspace_dir: &Path,
        destination: &Path,
    ) -> Result<HeldChanges> {
        self.note_linked_worktree();
        let (layer, kept) = Layer::resume(workspace_dir, &self.source, destination, self.staging)?;
        Ok(HeldChanges { layer, kept })
    }

    /// The mask for `source`, in which the files of `mapped_owner` appear as the sandbox user's already.
    /// For a workspace, this also records the baseline that its `held` changes will be judged against.
    pub fn writable_mask(
        &mut self,
        source: &Tree,
        mut scan: Scan,
        mapped_owner: (u32, u32),
        held: Option<&HeldChanges>,
    ) -> Result<WritableMask> {
        let staging = self.staging;
        let mut mask = Mask::new(
            &self.scratch()?,
            source,
            Some(staging.owner),
            staging.rootless,
        )?;
        let has_stand_ins = self.add_stand_ins(&mut mask, source, &scan, mapped_owner)?;
        self.copy_repository(&mut mask, source, &mut scan)?;
        mask.freeze(&scan)?;
        let mut snapshot = Snapshot::default();
        if let Some(held) = held {
            let repositories;
            (snapshot, repositories) =
                Snapshot::take(source, &scan.entries, &mut self.patterns.repositories);
            for repository in &repositories {
                exclude_redacted(repository, source, &mut scan.withheld);
                snapshot.take_frozen(repository, &scan.frozen);
            }
            let shown = Shown {
                entries: &scan.entries,
                snapshot: &snapshot,
                mapped_owner,
                user: staging.user,
            };
            let mut indexes = Vec::new();
            for repository in repositories {
                indexes.extend(shown.pin(repository, held.kept.as_ref(), &mut mask)?);
            }
            // A workload can switch branches without writing the index, and needs this one again at its next start.
            for (position, bytes) in indexes {
                snapshot.contents[position] = Content::Copy(bytes);
            }
        }
        mask.cover(&scan.withheld, &self.mount_points(b""))?;
        self.guard_against_late_files(&mut mask, source, b"", &scan)?;
        if let Some(kept) = held.and_then(|held| held.kept.as_ref()) {
            self.keep_to_its_own_history(kept, &scan, &mut mask)?;
        }
        let tree = mask.finish()?;
        if let Some(held) = held {
            record_baseline(held, &scan, snapshot, [&tree, source])?;
        }
        Ok(WritableMask {
            tree,
            needs_metacopy: has_stand_ins && !staging.rootless,
        })
    }

    /// Hides what the host has committed since the first start, and says what the operator should know of that.
    fn keep_to_its_own_history(&mut self, kept: &Kept, scan: &Scan, mask: &mut Mask) -> Result<()> {
        let points = self.mount_points(b"");
        for earlier in kept.earlier.iter().flatten() {
            let at = &earlier.at;
            let is_withheld = scan
                .withheld
                .iter()
                .any(|it| path::below(at, &it.path).is_some());
            if !is_withheld
                && points
                    .iter()
                    .all(|(point, _)| path::below(point, at).is_none())
            {
                mask.turn_back(earlier)?;
            }
        }
        if kept.earlier.is_some() {
            self.notes.push(
                "git on the host has moved on since this session began, and the workload keeps to its own commits: \
                 `agentrt apply` brings the two together"
                    .into(),
            );
        }
        if let Some(first) = kept.conflicts.first() {
            self.notes.push(format!(
                "the host's edits conflict with the workload's in {}, such as {}, so it does not see them: \
                 `agentrt apply --both` writes both sides",
                counted(kept.conflicts.len(), "file"),
                path::quoted(first)
            ));
        }
        Ok(())
    }

    /// Gives the sandbox user each entry of another owner's. Returns whether one is a regular file.
    fn add_stand_ins(
        &mut self,
        mask: &mut Mask,
        source: &Tree,
        scan: &Scan,
        mapped_owner: (u32, u32),
    ) -> Result<bool> {
        let rootless = self.staging.rootless;
        let is_foreign = |entry: &&Entry| match rootless {
            // A group without a mapping stops a copy-up just as such an owner does.
            true => entry.owner != mapped_owner,
            false => entry.owner.0 != mapped_owner.0,
        };
        let mut budget = COPY_BUDGET;
        let mut left_out = 0;
        let mut has_stand_ins = false;
        let entries = scan.entries.iter().filter(is_foreign);
        for entry in entries.filter(|it| !source.is_grafted_at(&it.path)) {
            if rootless && entry.stamp.kind == Kind::File {
                if entry.stamp.size > budget || source.file(&entry.path).is_err() {
                    left_out += 1;
                    continue;
                }
                budget -= entry.stamp.size;
            }
            mask.stand_in(entry)?;
            has_stand_ins |= entry.stamp.kind == Kind::File;
        }
        if left_out > 0 {
            self.notes.push(format!(
                "{left_out} of the files in {} belong to another user or group, and without root \
                 can be replaced but not edited",
                path::quoted(path::bytes(&self.source))
            ));
        }
        Ok(has_stand_ins)
    }
}

/// Adds what the source holds now to the baseline, and stores that.
fn record_baseline(
    held: &HeldChanges,
    scan: &Scan,
    mut snapshot: Snapshot,
    [mask, source]: [&Tree; 2],
) -> Result<()> {
    let mut baseline = Writer::new(&held.layer, held.kept.as_ref())?;
    let mut names = HashMap::new();
    for entry in scan.entries.iter().filter(|entry| entry.stamp.linked) {
        *names.entry((entry.device, entry.stamp.inode)).or_insert(0) += 1;
    }
    let contents = std::mem::take(&mut snapshot.contents);
    for (entry, content) in scan.entries.iter().zip(contents) {
        let at = entry.path.as_slice();
        let stamp = entry.stamp;
        let identity = if stamp.kind != Kind::File {
            None
        } else if let Some(digest) = snapshot.index_digests.remove(at) {
            Some(digest)
        } else if stamp.linked && names[&(entry.device, stamp.inode)] > 1 {
            let file = mask.file(at).or_else(|_| source.file(at));
            file.ok()
                .and_then(|file| agentrt_sys::handle::file_handle(file.as_fd()).ok())
        } else {
            None
        };
        let record = Record {
            stamp,
            identity: identity.unwrap_or_default(),
            content,
        };
        baseline.add(at, &record)?;
    }
    // A redacted copy counts as hidden too, so that it can never replace the real file.
    for withheld in &scan.withheld {
        let shown = withheld.shown.as_deref();
        let redacted = shown.filter(|_| withheld.reason == Reason::Redacted);
        baseline.add_hidden(&withheld.path, redacted.map(Fingerprint::of))?;
    }
    baseline.save()
}
