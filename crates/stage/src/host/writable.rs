//! Overlays that take a workload's writes and leave the source as it is.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use agentrt_linux::idmap::Swaps;
use agentrt_workspace::fs::Tree;
use agentrt_workspace::lower::{Detail, HeldChanges, Staging};
use agentrt_workspace::{Error as FileError, UPPER, upper_and_work};

use super::{Source, Staged, overlay};
use crate::Result;

/// Stages `source` as a workspace, whose changes are kept under `workspace_dir`. A later call with
/// the same `source` and `destination` shows them again.
pub fn copy_on_write(
    source: &Path,
    destination: &Path,
    workspace_dir: &Path,
    staging: &Staging,
) -> Result<Staged> {
    let mut source = Source::new(source, staging)?;
    let held = source.survey.hold_changes(workspace_dir, destination)?;
    let options: &[_] = match staging.rootless {
        true => &["userxattr", "index=off"],
        // Renaming a directory needs redirects, and keeping hard links together the index.
        false => &["redirect_dir=on", "index=on", "nfs_export=off"],
    };
    let mount = source.writable_overlay(held.store(), Some(&held), options)?;
    source.note_submounts();
    Ok(source.finish(mount, Some(held.store().join(UPPER))))
}

/// Stages `source` writable, with its layers under `store`, which the caller deletes. Nothing ever
/// carries those changes to the source.
pub fn private_layer(source: &Path, store: &Path, staging: &Staging) -> Result<Staged> {
    let mut source = Source::new(source, staging)?;
    let options: &[_] = match staging.rootless {
        true => &["userxattr", "index=off"],
        // An index would tie the layer to this start's mask, and the next start would be refused.
        false => &["redirect_dir=on", "index=off", "nfs_export=off"],
    };
    let mount = source.writable_overlay(store, None, options)?;
    Ok(source.finish(mount, Some(store.join(UPPER))))
}

impl Source<'_> {
    /// An overlay in which all belongs to the sandbox user, with its upper layer under `store`.
    fn writable_overlay(
        &mut self,
        store: &Path,
        held: Option<&HeldChanges>,
        options: &[&str],
    ) -> Result<OwnedFd> {
        let Staging {
            rootless, owner, ..
        } = *self.survey.staging;
        let path = self.survey.source.clone();
        let bind = self.bind()?;
        let unmapped = Tree::new(
            bind.try_clone().map_err(FileError::at("open", &path))?,
            &path,
        );
        let unmapped = self.survey.with_repository(unmapped)?;
        let scan = self.survey.scan(&unmapped, b"", Detail::Inodes)?;
        drop(unmapped);

        // One owner's files come free, through an idmap. Each of the others needs a stand-in.
        let mapped_owner = match scan.commonest_owner() {
            Some(commonest)
                if !rootless && Swaps::default().apply(&bind, commonest, owner).is_ok() =>
            {
                commonest
            }
            _ => owner,
        };
        let lower = self.attach(bind, b"")?;
        let shown = lower.tree.as_fd().try_clone_to_owned();
        let shown = Tree::new(shown.map_err(FileError::at("open", &path))?, &path);
        let shown = self.survey.with_repository(shown)?;
        let mask = self
            .survey
            .writable_mask(&shown, scan, mapped_owner, held)?;

        let top = lower
            .tree
            .stat(b"")
            .map_err(FileError::at("examine", &path))?;
        let upper_and_work = upper_and_work(store, top.st_mode, owner)?;
        let metacopy = if mask.needs_metacopy {
            "metacopy=on"
        } else {
            "metacopy=off"
        };
        let options = [options, &[metacopy, "xino=auto"]].concat();
        let mount = overlay(
            &mask.tree,
            &lower.tree,
            Some(&upper_and_work),
            &options,
            self.survey.staging,
        )?;
        self.with_submounts(mount, b"")
    }
}
