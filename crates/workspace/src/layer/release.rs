//! Taking entries out of an upper layer, once they are applied or discarded, and putting them back.
//!
//! Each entry moves by one `rename`, a directory with all that it holds, so all of this can be cut
//! short anywhere and done again.

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, RenameFlags, Uid, chmodat, chownat, mkdirat, mknodat, renameat,
    renameat_with,
};
use rustix::io::Errno;

use super::view::View;
use crate::error::{Error, Result};
use crate::fs::remove_tree;
use crate::fs::{Kind, Tree, path};

/// The name, in the store, of what is about to enter the upper layer or has just left it.
const PASSING: &str = "passing";

/// Moves the entry `at` of one layer to the same path in another, if it is still there.
pub fn move_entry(from: &Tree, to: &Tree, at: &[u8]) -> Result<()> {
    let (from_dir, name) = match from.entry(at) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
        entry => entry.map_err(from.failed("move", at))?,
    };
    let (to_dir, _) = match to.entry(at) {
        Err(Errno::NOENT) => make_alike(from, to, path::parent(at)).and_then(|()| to.entry(at)),
        entry => entry,
    }
    .map_err(to.failed("store", at))?;
    match renameat(from_dir, name, to_dir, name) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(from.failed("move", at)(errno)),
    }
}

/// Makes `dir` and the directories above it in `to`, with the owners and modes that `from` has.
fn make_alike(from: &Tree, to: &Tree, dir: &[u8]) -> rustix::io::Result<()> {
    for at in path::lineage(dir).collect::<Vec<_>>().into_iter().rev() {
        let (parent, name) = to.entry(at)?;
        match mkdirat(&parent, name, Mode::RWXU) {
            Err(Errno::EXIST) => continue,
            made => made?,
        }
        let model = from.stat(at)?;
        let uid = Uid::from_raw(model.st_uid);
        let gid = Gid::from_raw(model.st_gid);
        chownat(&parent, name, Some(uid), Some(gid), AtFlags::empty())?;
        chmodat(
            &parent,
            name,
            Mode::from_raw_mode(model.st_mode),
            AtFlags::empty(),
        )?;
    }
    Ok(())
}

/// Moves all of `from` into `upper`. Where that has an entry too, the workload made it later, and
/// it stays.
pub fn move_back(from: &Tree, upper: &Tree) -> Result<()> {
    let mut pending = vec![Vec::new()];
    while let Some(dir) = pending.pop() {
        for (name, kind) in from.names(&dir)? {
            let at = path::join(&dir, &name);
            match upper.stamp(&at)? {
                None => move_entry(from, upper, &at)?,
                Some(there) if there.is_dir() && kind == Kind::Directory => pending.push(at),
                Some(_) => {}
            }
        }
    }
    Ok(())
}

impl View {
    /// Whether `at` lies within a renamed directory that could not be flattened. What is taken out
    /// of one shows the file from before the rename, and not the host's.
    pub fn is_in_renamed_dir(&self, at: &[u8]) -> bool {
        let mut above = self.detached.iter();
        above.any(|dir| dir != at && path::below(at, dir).is_some())
    }

    /// Makes the workload see the host's `at` again. The layer has been flattened.
    pub fn drop_entry(&self, at: &[u8]) -> Result<()> {
        let upper = self.upper()?;
        let mut above: Vec<_> = path::lineage(path::parent(at)).collect();
        above.reverse();
        for dir in above {
            match upper.stamp(dir)?.map(|stamp| stamp.kind) {
                None | Some(Kind::Directory) => {}
                Some(Kind::Other) => self.spell_out_deletion(dir)?,
                Some(_) => return Err(part_of(at, dir)),
            }
        }
        let is_in_renamed_dir = self.is_in_renamed_dir(at);
        if is_in_renamed_dir && self.baseline.records.contains_key(at) {
            return Err(part_of(at, path::parent(at)));
        }
        let passing = self.store.root().join(PASSING);
        remove_tree(&passing)?;
        let take_out = || {
            let (dir, name) = upper.entry(at)?;
            match renameat(&dir, name, &self.store, PASSING) {
                Ok(()) | Err(Errno::NOENT) if is_in_renamed_dir => whiteout(&dir, name),
                moved => moved,
            }
        };
        match take_out() {
            Ok(()) | Err(Errno::NOENT) => remove_tree(&passing),
            Err(errno) => Err(upper.failed("discard", at)(errno)),
        }
    }

    /// Replaces the whiteout of the directory `dir` by one for each thing that it held.
    fn spell_out_deletion(&self, dir: &[u8]) -> Result<()> {
        let upper = self.upper()?;
        let passing = self.store.root().join(PASSING);
        remove_tree(&passing)?;
        let mode = self.baseline.stamp(dir).map_or(0o755, |stamp| stamp.mode);
        let inside = path::beneath(&self.baseline.records, dir).map(|(at, _)| path::split(at));
        let names = inside.filter(|(parent, _)| *parent == dir);
        let replace = || {
            mkdirat(&self.store, PASSING, Mode::RWXU)?;
            let made = self.store.dir(PASSING.as_bytes())?;
            for (_, name) in names {
                whiteout(&made, name)?;
            }
            rustix::fs::fchmod(&made, Mode::from_raw_mode(mode))?;
            let (parent, name) = upper.entry(dir)?;
            renameat_with(&self.store, PASSING, parent, name, RenameFlags::EXCHANGE)
        };
        replace().map_err(upper.failed("discard", dir))?;
        remove_tree(&passing)
    }
}

/// A whiteout is the character device 0:0, which any user may make.
pub(super) fn whiteout(dir: impl std::os::fd::AsFd, name: &[u8]) -> rustix::io::Result<()> {
    mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)
}

fn part_of(at: &[u8], whole: &[u8]) -> Error {
    Error::PartOfAWhole {
        path: path::native(at).into(),
        whole: path::native(whole).into(),
    }
}
