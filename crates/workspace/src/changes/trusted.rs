//! The ordinary paths to which the host has handed a held-back file's job: by a symlink, such as
//! `.git/hooks/pre-commit` to `scripts/check`, or in git's configuration.

use std::collections::HashSet;

use super::hold::Holds;
use crate::error::Result;
use crate::fs::{Kind, Tree, path};
use crate::git::config::Config;
use crate::git::{Location, open_regular};

/// The kernel follows no longer chain.
const MAX_LINKS: usize = 40;

impl Holds<'_> {
    pub(super) fn find_trusted(&self, host: &Tree) -> Result<HashSet<Vec<u8>>> {
        let view = self.changes.view;
        let root = host.root();
        let mut named = Vec::new();
        let repositories = view.repositories();
        for site in &repositories {
            let git_dir = host.on_the_host(&site.git_dir);
            let config = Config::load(&git_dir, |name| host.file(&site.own(name)).ok())?;
            named.extend(config.trusted_paths(&root.join(path::native(&site.top))));
        }
        // The workspace may be a subdirectory of a repository, or a linked worktree.
        if (host.graft().is_some() || repositories.first().is_none_or(|site| !site.top.is_empty()))
            && let Some(location) = Location::around(root)
        {
            let common = location.common_dir();
            let open = |name: &[u8]| open_regular(&common.join(path::native(name)));
            named.extend(Config::load(&common, open)?.trusted_paths(&location.top));
            let hooks = std::fs::read_dir(common.join("hooks"))
                .into_iter()
                .flatten();
            named.extend(hooks.flatten().flat_map(|hook| hook.path().canonicalize()));
        }
        // git may have been told of a path by way of a link to the workspace, or within it.
        let canonical: Vec<_> = named.iter().flat_map(|it| it.canonicalize()).collect();
        let named = named.iter().chain(&canonical);
        let mut trusted: HashSet<_> = named.filter_map(|it| path::within(root, it)).collect();

        let records = view.baseline.records.iter();
        let mut links: Vec<_> = (records.filter(|(_, it)| it.stamp.kind == Kind::Symlink))
            .map(|(at, _)| at)
            .collect();
        for _ in 0..MAX_LINKS {
            let in_force: Vec<_> = (links.extract_if(.., |at| {
                self.by_name(at, None).is_some() || path::lineage(at).any(|it| trusted.contains(it))
            }))
            .collect();
            for at in &in_force {
                let from = root.join(path::native(path::parent(at)));
                let target = host.link_target(at).map(|it| from.join(path::native(&it)));
                trusted.extend(target.ok().and_then(|it| path::within(root, &it)));
            }
            if in_force.is_empty() {
                break;
            }
        }
        Ok(trusted)
    }
}
