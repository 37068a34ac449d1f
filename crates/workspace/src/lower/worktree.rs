//! Giving a [linked worktree](crate::git::worktree) a `.git` directory, in the mask.

use super::mask::Mask;
use super::scan::Scan;
use super::{Reason, Survey};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, path};
use crate::git::worktree::LEFT_OUT;

const ALTERNATES: &[u8] = b".git/objects/info/alternates";
const CONFIG: &[u8] = b".git/config";
/// The copy is in memory.
const MOST_BYTES: u64 = 512 << 20;

impl Survey<'_> {
    /// `source` as the workload will see it.
    pub fn with_repository(&self, source: Tree) -> Result<Tree> {
        match self.staging.contents.worktree() {
            Some(worktree) => source.grafted(worktree),
            None => Ok(source),
        }
    }

    /// Copies the repository but for its objects, which git then borrows from where they are. Adds to `scan`
    /// what the copy does not have as the host does, so that `apply` never writes it.
    pub(super) fn copy_repository(
        &self,
        mask: &mut Mask,
        source: &Tree,
        scan: &mut Scan,
    ) -> Result<()> {
        let Some(worktree) = self
            .staging
            .contents
            .worktree()
            .filter(|_| source.graft().is_some())
        else {
            return Ok(());
        };
        let mut room = MOST_BYTES;
        for entry in scan
            .entries
            .iter()
            .filter(|it| source.is_grafted_at(&it.path))
        {
            if entry.stamp.kind != Kind::File {
                mask.stand_in(entry)?;
                continue;
            }
            room = room.checked_sub(entry.stamp.size).ok_or(Error::Limit(
                "a linked worktree whose repository has more than 512 MiB besides its objects",
            ))?;
            // git on the host may have removed it since the scan.
            if let Some(content) = source.read(&entry.path, MOST_BYTES)? {
                mask.pin(&entry.path, &content, &entry.stamp)?;
            }
        }

        let objects = worktree.objects();
        let readable = Stamp {
            mode: 0o644,
            ..Stamp::bare(Kind::File)
        };
        mask.pin(
            ALTERNATES,
            &[path::bytes(&objects), b"\n"].concat(),
            &readable,
        )?;
        for at in LEFT_OUT.into_iter().chain([ALTERNATES]) {
            scan.withhold(at.into(), Reason::Name, None);
        }
        if worktree.is_bare() {
            let redacted = scan.withheld.extract_if(.., |it| it.path == CONFIG).next();
            let mut config = match redacted {
                Some(redacted) => redacted.shown,
                None => source.read(CONFIG, MOST_BYTES)?,
            };
            config
                .get_or_insert_default()
                .extend(b"\n[core]\n\tbare = false\n");
            scan.withhold(CONFIG.into(), Reason::Redacted, config);
        }
        Ok(())
    }
}
