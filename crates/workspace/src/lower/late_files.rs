//! Readying a mask for the hidden files that the host has not made yet.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use agentrt_policy::credential::login_files;
use agentrt_policy::hide::template_for;

use super::mask::Mask;
use super::scan::Scan;
use super::{MaskedDirectory, Survey};
use crate::error::{Error, Result};
use crate::fs::{Tree, path};
use crate::git::split_git_dir;
use crate::hide::Verdict;

/// So many directories, the shallowest first, can get a whiteout while the container runs.
const WATCHED_DIRS: usize = 2000;
const TEMPLATES: usize = 100;

impl Survey<'_> {
    /// Whites out the likeliest names now, and leaves a [`MaskedDirectory`] for the rest. `source` is at `base`.
    pub(super) fn guard_against_late_files(
        &mut self,
        mask: &mut Mask,
        source: &Tree,
        base: &[u8],
        scan: &Scan,
    ) -> Result<()> {
        if self.staging.detector.is_none() || self.staging.contents.is_installed() {
            return Ok(());
        }
        let shown = scan.entries.iter().filter(|it| it.verdict == Verdict::Show);
        let likely: Vec<Vec<u8>> = self.patterns.hide.likely_paths().map(Vec::from).collect();
        let mut absent = BTreeSet::from_iter(likely.iter().cloned());
        let templates = shown.clone().filter_map(|entry| {
            let (dir, name) = path::split(&entry.path);
            Some((dir, template_for(name)?))
        });
        for (dir, copy) in templates.take(TEMPLATES) {
            let kin = likely
                .iter()
                .filter(|name| name.starts_with(copy) && !copy.is_empty());
            let names = kin.map(Vec::as_slice).chain([copy]);
            absent.extend(names.map(|name| path::join(dir, name)));
        }
        let logins: BTreeSet<_> = login_files().map(Vec::from).collect();
        for at in absent.union(&logins) {
            let has_dir = || {
                source
                    .stamp(path::parent(at))
                    .ok()
                    .flatten()
                    .is_some_and(|it| it.is_dir())
            };
            if !matches!(source.stamp(at), Ok(None)) || !has_dir() {
                continue;
            }
            let verdict = self
                .patterns
                .judge_from_the_top(&path::join(base, at), false);
            if verdict == Verdict::Hide || verdict == Verdict::Show && logins.contains(at) {
                mask.white_out_if_free(at)?;
            }
        }

        // overlayfs notes which layers have a directory when it first looks it up. A whiteout that is
        // added later counts only if the mask had the directory by then.
        let dirs = shown.filter(|it| it.stamp.is_dir() && split_git_dir(&it.path).is_none());
        let mut dirs: Vec<_> = dirs.map(|entry| entry.path.as_slice()).collect();
        dirs.sort_by_cached_key(|at| path::components(at).count());
        for at in dirs.into_iter().take(WATCHED_DIRS) {
            mask.dir(at)?;
        }
        let keep = |tree: &Tree| {
            let fd = tree.as_fd().try_clone_to_owned();
            fd.map_err(Error::at("watch", &self.source))
        };
        self.masked.push(MaskedDirectory {
            at: path::native(base).into(),
            source: keep(source)?,
            mask: keep(mask.layer())?,
        });
        Ok(())
    }
}
