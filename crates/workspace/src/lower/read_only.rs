//! What is shown of a directory or a file that can only be read.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use super::mask::Mask;
use super::scan::{Detail, Entry, Scan};
use super::{Reason, Survey};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, list, path};
use crate::hide::Verdict;

impl Survey<'_> {
    /// The mask for `tree`, which is at `base`.
    pub fn read_only_mask(&mut self, tree: &Tree, base: &[u8]) -> Result<Tree> {
        let scan = self.scan(tree, base, Detail::Names)?;
        let mut mask = Mask::new(&self.scratch()?, tree, None, self.staging.rootless)?;
        mask.freeze(&scan)?;
        mask.cover(&scan.withheld, &self.mount_points(base))?;
        self.guard_against_late_files(&mut mask, tree, base, &scan)?;
        mask.finish()
    }

    /// What to show in place of the regular file at `at`, unless it can be shown as it is.
    pub fn substitute_for(&mut self, at: &[u8]) -> Result<Option<Vec<u8>>> {
        let (dir, name) = path::split(at);
        let entry = Entry {
            path: name.into(),
            stamp: Stamp::bare(Kind::File),
            owner: (0, 0),
            device: 0,
            verdict: self.patterns.judge_from_the_top(at, false),
        };
        let mut scan = Scan {
            entries: vec![entry],
            ..Scan::default()
        };
        self.screen(&Tree::open(&self.host_path(dir))?, dir, &mut scan);
        let Some(withheld) = scan.withheld.pop() else {
            return Ok(None);
        };
        self.withheld.push((at.into(), withheld.reason));
        Ok(Some(withheld.shown.unwrap_or_default()))
    }

    /// Makes a directory like the one at `base`, with its symlinks, and an empty place for each other
    /// entry that may be shown. Also returns the names of all those.
    pub fn skeleton_of(&mut self, base: &[u8]) -> Result<(Tree, Vec<Vec<u8>>)> {
        let source = self.host_path(base);
        let host = Tree::open(&source)?;
        let names = host.dir(b"").and_then(list);
        let skeleton = self.scratch()?;
        let mut shown = Vec::new();
        for (name, kind) in names.map_err(host.failed("list", b""))? {
            let at = path::join(base, name.as_bytes());
            let is_dir = kind == Kind::Directory;
            if let Verdict::Hide | Verdict::Partly = self.patterns.judge_from_the_top(&at, is_dir) {
                self.withheld.push((at, Reason::Name));
                continue;
            }
            let place = skeleton.join(path::native(name.as_bytes()));
            match kind {
                Kind::Directory => fs::create_dir(&place),
                Kind::File => File::create(&place).map(drop),
                Kind::Symlink => symlink(path::native(&host.link_target(name.as_bytes())?), &place),
                Kind::Fifo | Kind::Other => continue,
            }
            .map_err(Error::at("create", &place))?;
            shown.push(name.into_bytes());
        }
        let made = Tree::open(&skeleton)?;
        let mut points = self.mount_points(base);
        points.retain(|(at, _)| {
            let first = path::components(at).next().unwrap_or_default();
            !shown.iter().any(|name| name == first)
        });
        let mut mask = Mask::new(&skeleton, &made, None, self.staging.rootless)?;
        mask.cover(&[], &points)?;
        Ok((mask.finish()?, shown))
    }
}
