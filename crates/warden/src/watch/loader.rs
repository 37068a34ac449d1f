//! Which programs need no question of their own, because the one about their loader is sure to come.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd};

use agentrt_sys::fd::proc_path;
use rustix::fs::{
    FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstat, fstatvfs, open, openat2,
};

use super::elf;

/// Whether every run of `program` in the container of `init` opens a loader that is asked about.
pub(super) fn is_certain(program: BorrowedFd<'_>, init: i32) -> bool {
    let check = || {
        let path = is_fixed(program).then(|| named_by(program))??;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = open(format!("/proc/{init}/root"), flags, Mode::empty()).ok()?;
        // The whole way lies on the read-only root, so no link can come to lead elsewhere.
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV;
        let loader = openat2(root, path, flags, Mode::empty(), resolve).ok()?;
        is_fixed(loader.as_fd()).then_some(())?;
        // One that names a loader too could be passed over itself.
        let loader = std::fs::File::open(proc_path(&loader)).ok()?;
        Some(named_by(loader.as_fd()).is_none())
    };
    check() == Some(true)
}

/// Whether `file` is one that the workload cannot rewrite, under this name or another. A write
/// through a mapping would not bring the questions back.
fn is_fixed(file: BorrowedFd<'_>) -> bool {
    fstat(file).is_ok_and(|it| {
        FileType::from_raw_mode(it.st_mode) == FileType::RegularFile
            && (it.st_uid, it.st_nlink, it.st_mode & 0o022) == (0, 1, 0)
    }) && fstatvfs(file).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

fn named_by(file: BorrowedFd<'_>) -> Option<CString> {
    let mut start = [0; 4096];
    let length = rustix::io::pread(file, &mut start, 0).ok()?;
    elf::loader(&start[..length]).map(Into::into)
}
