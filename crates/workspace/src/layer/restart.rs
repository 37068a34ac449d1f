//! Readying a layer that holds changes for the container's next start.

use std::collections::HashSet;

use super::baseline::{Kept, is_git_state};
use super::view::View;
use crate::error::Result;
use crate::fs::path;
use crate::git::layout::{self, Site};
use crate::hide::Patterns;

impl View {
    /// Flattens the layer, gives it to `owner`, and says what the new baseline must keep of the old.
    pub(super) fn ready_for_restart(
        mut self,
        owner: (u32, u32),
        patterns: Patterns,
    ) -> Result<Kept> {
        self.flatten()?;
        let repositories = self.repositories();
        for repository in &repositories {
            // An index that `git status` only refreshed would hide what the host has staged or
            // committed since, and the workload's next commit would revert that. But one that goes with
            // a HEAD of the workload's own must stay.
            let index = repository.own(layout::INDEX);
            let has_own_head = self.touched_beneath(&repository.git_dir).any(|at| {
                *at == repository.own(layout::HEAD)
                    || at.starts_with(&repository.own(layout::BRANCHES))
                        && self.nodes.get(at).is_some_and(|it| !it.stamp.is_dir())
            });
            if self.nodes.contains_key(&index) && self.stages_the_same(&index) && !has_own_head {
                self.drop_entry(&index)?;
                self.nodes.remove(&index);
            } else if has_own_head
                && !self.nodes.contains_key(&index)
                && !self.removed.contains(&index)
            {
                self.restore_index(&index)?;
            }
        }
        let has_own_index = |site: &&Site| self.nodes.contains_key(&site.own(layout::INDEX));
        let apart: Vec<_> = repositories.iter().filter(has_own_index).collect();
        let conflicts = self.take_hosts_edits(patterns, &apart)?;
        let mut earlier = None;
        for site in apart {
            if let Some(paths) = self.before_the_hosts_commits(site)? {
                earlier.get_or_insert_with(Vec::new).extend(paths);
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
        let hidden = earlier.iter().flatten().map(|it| it.at.clone());
        let above = earlier
            .iter()
            .flatten()
            .flat_map(|it| path::lineage(path::parent(&it.at)));
        Ok(Kept {
            old: self.baseline,
            covered: files
                .chain(self.whiteouts)
                .chain(self.detached)
                .chain(hidden)
                .collect(),
            merged: dirs
                .into_iter()
                .map(|(at, _)| at)
                .chain(above.map(Vec::from))
                .collect(),
            earlier,
            conflicts,
            agreed,
            git_dirs,
        })
    }
}
