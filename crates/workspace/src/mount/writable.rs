//! Overlays that take a workload's writes and leave the source as it is.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::kernel::{self, Attached};
use super::mask::Mask;
use super::pin::{Shown, exclude_redacted};
use super::scan::{Detail, Entry, Scan};
use super::snapshot::Snapshot;
use super::{Job, Reason, Staged, Staging, owners};
use crate::error::{Error, Result};
use crate::fs::{Kind, Tree, path};
use crate::layer::baseline::{Fingerprint, Kept, Record, Writer};
use crate::layer::{self, Layer};

/// Without root, other owners' files become writable only by copying. This bounds that.
const COPY_BUDGET: u64 = 64 << 20;

/// Stages `source` as a workspace, whose changes are kept under `workspace_dir`. A later call with
/// the same `source` and `destination` shows them again.
pub fn copy_on_write(
    source: &Path,
    destination: &Path,
    workspace_dir: &Path,
    staging: &Staging,
) -> Result<Staged> {
    let mut job = Job::new(source, staging)?;
    job.note_linked_worktree();
    let (layer, kept) = Layer::resume(workspace_dir, &job.source, destination, staging)?;
    let lower = Lower::prepare(&mut job, Purpose::Workspace(kept.as_ref()))?;
    let lower = lower.record(Writer::new(kept.as_ref()), &layer)?;
    let options: &[_] = match staging.rootless {
        true => &["userxattr", "index=off"],
        // Renaming a directory needs redirects, and keeping hard links together the index.
        false => &["redirect_dir=on", "index=on", "nfs_export=off"],
    };
    let mount = lower.mount(&job, layer.dir(), options)?;
    let mount = job.with_submounts(mount, b"")?;
    job.note_submounts();
    Ok(job.finish(mount, Some(layer.dir().join(layer::UPPER))))
}

/// Stages `source` writable, with its layers under `store`, which the caller deletes. Nothing ever
/// carries those changes to the source.
pub fn private_layer(source: &Path, store: &Path, staging: &Staging) -> Result<Staged> {
    let mut job = Job::new(source, staging)?;
    let lower = Lower::prepare(&mut job, Purpose::Private)?;
    let options: &[_] = match staging.rootless {
        true => &["userxattr", "index=off"],
        // An index would tie the layer to this start's mask, and the next start would be refused.
        false => &["redirect_dir=on", "index=off", "nfs_export=off"],
    };
    let mount = lower.mount(&job, store, options)?;
    let mount = job.with_submounts(mount, b"")?;
    Ok(job.finish(mount, Some(store.join(layer::UPPER))))
}

impl Job<'_> {
    pub(super) fn note_submounts(&mut self) {
        if let Some(point) = self.submounts.iter().find(|it| !self.is_withheld(it)) {
            let point = path::quoted(path::bytes(&self.host_path(point)));
            let note =
                format!("mounts beneath a writable directory are read-only, such as {point}");
            self.notes.push(note);
        }
    }
}

enum Purpose<'a> {
    /// With what an earlier start's baseline still counts for.
    Workspace(Option<&'a Kept>),
    Private,
}

/// The two lower layers, in which all belongs to the sandbox user.
struct Lower {
    source: Attached,
    mask: Tree,
    scan: Scan,
    has_stand_ins: bool,
    snapshot: Snapshot,
}

impl Lower {
    fn prepare(job: &mut Job, purpose: Purpose) -> Result<Self> {
        let Staging {
            rootless, owner, ..
        } = *job.staging;
        let bind = kernel::bind(&job.source)?.ok_or_else(|| job.locked())?;
        let unmapped = bind.try_clone().map_err(Error::at("open", &job.source))?;
        let unmapped = Tree::new(unmapped, &job.source);
        let mut scan = job.scan(&unmapped, b"", Detail::Inodes)?;
        drop(unmapped);
        // One owner's files come free, through an idmap. Each of the others needs a stand-in.
        let free = owners::commonest(&scan.entries)
            .filter(|&commonest| !rootless && owners::trade(&bind, commonest, owner))
            .unwrap_or(owner);
        let is_foreign = |entry: &&Entry| match rootless {
            // A group without a mapping stops a copy-up just as such an owner does.
            true => entry.owner != free,
            false => entry.owner.0 != free.0,
        };
        let source = Attached::new(bind, job.scratch()?, &job.source)?;
        let mut mask = Mask::new(&job.scratch()?, &source.tree, Some(owner), rootless)?;
        let (mut budget, mut left_out, mut has_stand_ins) = (COPY_BUDGET, 0, false);
        for entry in scan.entries.iter().filter(is_foreign) {
            if rootless && entry.stamp.kind == Kind::File {
                if entry.stamp.size > budget || source.tree.file(&entry.path).is_err() {
                    left_out += 1;
                    continue;
                }
                budget -= entry.stamp.size;
            }
            mask.stand_in(entry)?;
            has_stand_ins |= entry.stamp.kind == Kind::File;
        }
        if left_out > 0 {
            job.notes.push(format!(
                "{left_out} of the files in {} belong to another user or group, and without root \
                 can be replaced but not edited",
                path::quoted(path::bytes(&job.source))
            ));
        }
        let mut snapshot = Snapshot::default();
        if let Purpose::Workspace(kept) = purpose {
            let repositories;
            (snapshot, repositories) =
                Snapshot::take(&source.tree, &scan.entries, &mut job.patterns.repositories);
            for repository in &repositories {
                exclude_redacted(repository, &source.tree, &mut scan.withheld);
            }
            let shown = Shown {
                entries: &scan.entries,
                snapshot: &snapshot,
                mapped_owner: free,
                user: job.staging.user,
            };
            for repository in repositories {
                shown.pin(repository, kept, &mut mask)?;
            }
        }
        mask.cover(&scan.withheld, &job.mount_points(b""))?;
        job.forestall(&mut mask, &source.tree, b"", &scan)?;
        Ok(Self {
            mask: mask.finish()?,
            source,
            scan,
            has_stand_ins,
            snapshot,
        })
    }

    /// Adds what the source holds now to the baseline, and stores that.
    fn record(mut self, mut baseline: Writer, layer: &Layer) -> Result<Self> {
        let mut names = HashMap::new();
        for entry in self.scan.entries.iter().filter(|entry| entry.stamp.linked) {
            *names.entry((entry.device, entry.stamp.inode)).or_insert(0) += 1;
        }
        let contents = std::mem::take(&mut self.snapshot.contents);
        for (entry, content) in self.scan.entries.iter().zip(contents) {
            let (at, stamp) = (entry.path.as_slice(), entry.stamp);
            let identity = if stamp.kind != Kind::File {
                None
            } else if let Some(digest) = self.snapshot.index_digests.remove(at) {
                Some(digest)
            } else if stamp.linked && names[&(entry.device, stamp.inode)] > 1 {
                let file = self.mask.file(at).or_else(|_| self.source.tree.file(at));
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
            baseline.add(at, &record);
        }
        // A redacted copy counts as hidden too, so that it can never replace the real file.
        for withheld in &self.scan.withheld {
            let shown = withheld.shown.as_deref();
            let redacted = shown.filter(|_| withheld.reason == Reason::Redacted);
            baseline.add_hidden(&withheld.path, redacted.map(Fingerprint::of));
        }
        baseline.save(layer)?;
        Ok(self)
    }

    fn mount(&self, job: &Job, store: &Path, options: &[&str]) -> Result<OwnedFd> {
        let top = self.source.tree.stat(b"");
        let mode = top.map_err(Error::at("examine", &job.source))?.st_mode;
        let upper_and_work = layer::upper_and_work(store, mode, job.staging.owner)?;
        let metacopy = match self.has_stand_ins && !job.staging.rootless {
            true => "metacopy=on",
            false => "metacopy=off",
        };
        let options = [options, &[metacopy, "xino=auto"]].concat();
        let layers = [&self.mask, &self.source.tree];
        kernel::overlay(layers, Some(&upper_and_work), &options)
    }
}
