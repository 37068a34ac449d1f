//! Putting into the journal each file that an `apply` will replace or delete.

use std::os::fd::AsFd;

use rustix::fs::{AtFlags, statat};

use super::entry;
use crate::error::{Error, Result};
use crate::fs::{Stamp, Tree, path};
use crate::plan::step::Step;

/// Each goes into `kept_dir` of `store`, named by its step's number. Returns what must be flushed there.
pub fn keep(host: &Tree, steps: &[Step], store: &Tree, kept_dir: &[u8]) -> Result<Vec<Vec<u8>>> {
    let to = store
        .dir(kept_dir)
        .map_err(store.failed("open", kept_dir))?;
    let displacing = steps.iter().enumerate();
    let displacing: Vec<_> = displacing.filter(|(_, it)| it.displaces_a_file()).collect();
    let mut kept = vec![kept_dir.to_vec()];
    for run in displacing.chunk_by(|(_, a), (_, b)| host.are_siblings(&a.path, &b.path)) {
        let from = host.entry(&run[0].1.path).map(|(dir, _)| dir);
        for (number, step) in run {
            let at = step.path.as_slice();
            let is_as_planned = |from: &&_| {
                let now = statat(from, path::name(at), AtFlags::SYMLINK_NOFOLLOW);
                Stamp::is_unchanged(step.old, now.ok().as_ref().map(Stamp::from))
            };
            let Some(from) = from.as_ref().ok().filter(is_as_planned) else {
                return Err(Error::ChangedMeanwhile(host.on_the_host(at)));
            };
            let name = number.to_string();
            entry::duplicate(host, (from.as_fd(), at), to.as_fd(), name.as_bytes())
                .map_err(host.failed("keep a copy of", at))?;
            kept.push(path::join(kept_dir, name.as_bytes()));
        }
    }
    Ok(kept)
}
