//! Which programs need no question of their own, because the one about their loader is sure to come.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use agentrt_linux::Root;
use agentrt_linux::fd::proc_path;
use rustix::fs::{AtFlags, FileType, StatVfsMountFlags, StatxFlags, fstatvfs, statx};
use rustix::time::{ClockId, clock_gettime};

use super::elf;

/// A container's read-only root mount. Files on any other can change beneath an overlay, unheard.
pub(super) struct Image {
    init: i32,
    /// Shortly before the workload began, in seconds, as file times can be that coarse.
    settled: i64,
}

impl Image {
    /// To be called before the first `execve` is answered.
    pub fn of(init: i32) -> Self {
        let settled = clock_gettime(ClockId::RealtimeCoarse).tv_sec - 1;
        Self { init, settled }
    }

    /// Whether every run of `program` opens a loader that is asked about.
    pub fn has_loader_of(&self, program: BorrowedFd<'_>) -> bool {
        let check = || {
            let mount = self.mount_if_fixed(program)?;
            let path = named_by(program)?;
            // Not kept, as that would keep the mount busy after the container's end.
            let root = Root::of_process(self.init).ok()?;
            // The whole way lies on the root mount, so no link can come to lead elsewhere.
            let loader = root.follow_on_this_mount(&path).ok()?;
            (self.mount_if_fixed(loader.as_fd())? == mount).then_some(())?;
            // One that names a loader too could be passed over itself.
            let loader = std::fs::File::open(proc_path(&loader)).ok()?;
            Some(named_by(loader.as_fd()).is_none())
        };
        check() == Some(true)
    }

    /// The mount of `file`, if the workload cannot rewrite it: under this name, under another, or
    /// under one that it has opened and then removed, which shows in the time of the last change.
    /// A write through a mapping would not bring the questions back. The owner says nothing, as root's
    /// files are shown as the sandbox user's. But each writable mount covers the files that it has.
    fn mount_if_fixed(&self, file: BorrowedFd<'_>) -> Option<u64> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        let it = statx(file, c"", AtFlags::EMPTY_PATH, wanted).ok()?;
        let is_fixed = FileType::from_raw_mode(it.stx_mode.into()) == FileType::RegularFile
            && (it.stx_nlink, it.stx_mode & 0o022) == (1, 0)
            && it.stx_ctime.tv_sec < self.settled
            && fstatvfs(file).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY));
        is_fixed.then_some(it.stx_mnt_id)
    }
}

fn named_by(file: BorrowedFd<'_>) -> Option<PathBuf> {
    let mut start = [0; 4096];
    let length = rustix::io::pread(file, &mut start, 0).ok()?;
    elf::loader(&start[..length]).map(|path| OsStr::from_bytes(path.to_bytes()).into())
}
