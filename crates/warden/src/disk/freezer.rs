//! Holds a container still while it is measured, without getting in the way of an engine's `pause`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::members::Members;

/// While this file is in a container's state directory, being frozen does not mean being paused.
pub const MEASURING: &str = "measuring";

/// Dropping it thaws the container.
pub(super) struct Frozen {
    file: PathBuf,
    thawed: &'static str,
    mark: PathBuf,
    /// On the state directory. `pause` waits for it.
    _lock: File,
}

impl Frozen {
    /// `None` if the container has no cgroup, is paused, or is being paused or deleted.
    pub fn new(members: &Members, state_dir: &Path) -> Option<Self> {
        let cgroup = members.cgroup()?;
        let (file, frozen, thawed) = cgroup.freezer()?;
        let lock = File::open(state_dir).ok()?;
        lock.try_lock().ok()?;
        (fs::read_to_string(&file).ok()?.trim() == thawed).then_some(())?;
        let mark = state_dir.join(MEASURING);
        File::create(&mark).ok()?;
        let held = Self {
            file,
            thawed,
            mark,
            _lock: lock,
        };
        fs::write(&held.file, frozen).ok().map(|()| held)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // These fail only once the container is gone.
        let _ = fs::write(&self.file, self.thawed);
        let _ = fs::remove_file(&self.mark);
    }
}
