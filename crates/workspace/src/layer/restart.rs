//! Readying a layer that holds changes for the container's next start.

use std::collections::HashSet;

use super::baseline::{Kept, is_git_state};
use super::view::View;
use crate::error::Result;
use crate::fs::path;
use crate::git::layout;

impl View {
    /// Flattens the layer, gives it to `owner`, and says what the new baseline must keep of the old.
    pub(super) fn ready_for_restart(mut self, owner: (u32, u32)) -> Result<Kept> {
        self.flatten()?;
        let repositories = self.repositories();
        for repository in &repositories {
            // An index that `git status` only refreshed would hide what the host has staged or
            // committed since, and the workload's next commit would revert that.
            let index = path::join(&repository.git_dir, layout::INDEX);
            if self.nodes.contains_key(&index) && self.stages_the_same(&index) {
                self.drop_entry(&index)?;
                self.nodes.remove(&index);
            }
        }
        self.hand_to(owner)?;

        let mut agreed = HashSet::new();
        for at in &self.removed {
            if self.host_stamp(at)?.is_none() {
                agreed.insert(at.clone());
            }
        }
        for (at, node) in &self.nodes {
            if self.host_has(at, node, self.host_stamp(at)?)? {
                agreed.insert(at.clone());
            }
        }
        let mut git_dirs: Vec<_> = repositories.into_iter().map(|it| it.git_dir).collect();
        git_dirs.retain(|git_dir| {
            let mut changed = self.touched_beneath(git_dir);
            changed.any(|at| is_git_state(at, git_dir) && !agreed.contains(at))
        });
        let (dirs, files): (Vec<_>, Vec<_>) =
            (self.nodes.into_iter()).partition(|(_, node)| node.stamp.is_dir());
        let files = files.into_iter().map(|(at, _)| at);
        Ok(Kept {
            old: self.baseline,
            covered: files.chain(self.whiteouts).chain(self.detached).collect(),
            merged: dirs.into_iter().map(|(at, _)| at).collect(),
            agreed,
            git_dirs,
        })
    }
}
