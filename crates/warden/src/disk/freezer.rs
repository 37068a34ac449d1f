//! Holds a container still while it is measured, without getting in the way of an engine's `pause`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use agentrt_linux::cgroup::Cgroup;
use agentrt_linux::processes::Processes;
use agentrt_protocol::warden::MEASURING;

/// Dropping it thaws the container.
pub(super) struct Frozen {
    cgroup: Cgroup,
    mark: PathBuf,
    /// On the state directory. `pause` waits for it.
    _lock: File,
}

impl Frozen {
    /// `None` if the container has no cgroup, is paused, or is being paused or deleted.
    pub fn new(processes: &Processes, state_dir: &Path) -> Option<Self> {
        let cgroup = processes.cgroup()?;
        let lock = File::open(state_dir).ok()?;
        if lock.try_lock().is_err() || cgroup.is_frozen() {
            return None;
        }
        let mark = state_dir.join(MEASURING);
        File::create(&mark).ok()?;
        let frozen = Self {
            cgroup,
            mark,
            _lock: lock,
        };
        frozen.cgroup.begin_freezing().ok()?;
        Some(frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // These fail only once the container is gone.
        let _ = self.cgroup.thaw();
        let _ = fs::remove_file(&self.mark);
    }
}
