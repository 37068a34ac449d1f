//! How much a container has written.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_protocol::warden::Disk;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};

/// What an empty file costs, so that inodes are not free.
const INODE: u64 = 256;

pub(crate) struct Usage {
    disk: Disk,
    init: i32,
    since: i64,
}

impl Usage {
    pub fn new(disk: Disk, init: i32) -> Self {
        // The file systems' clock lags ours by a tick, so begin a second early.
        let since = rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_sec - 1;
        Self { disk, init, since }
    }

    /// In bytes.
    pub fn measure(&mut self) -> io::Result<u64> {
        // On first use, as most containers are gone before it.
        if let Some(upper) = self
            .disk
            .rootfs
            .take()
            .and_then(|rootfs| upper_layer(&rootfs))
        {
            self.disk.uppers.push(upper);
            self.disk.writable.clear();
        }
        let mut total = 0;
        for upper in &self.disk.uppers {
            total += size(&open(upper)?, |_| true)?;
        }
        // Without an upper layer, the image's files lie among the workload's, and are older.
        for directory in &self.disk.writable {
            let root = open(format!("/proc/{}/root", self.init).as_ref())?;
            let directory = rustix::fs::openat2(
                root,
                directory,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::IN_ROOT,
            )?;
            total += size(&directory, |status| status.st_ctime >= self.since)?;
        }
        Ok(total)
    }
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?)
}

fn size(top: &OwnedFd, counts: impl Fn(&Stat) -> bool) -> io::Result<u64> {
    let mut total = 0;
    agentrt_sys::tree::walk(top.as_fd(), |_, _, status| {
        let is_directory = FileType::from_raw_mode(status.st_mode) == FileType::Directory;
        #[allow(clippy::useless_conversion, reason = "it has 32 bits on aarch64")]
        let names = if is_directory {
            1
        } else {
            u64::from(status.st_nlink).max(1)
        };
        if counts(status) {
            total += INODE + status.st_blocks as u64 * 512 / names;
        }
        Ok(())
    })?;
    Ok(total)
}

/// The upper directory of the overlay that is mounted at `rootfs`.
fn upper_layer(rootfs: &Path) -> Option<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let mount = agentrt_sys::mountinfo::parse(&table).rfind(|mount| mount.point() == rootfs)?;
    mount
        .path_option("upperdir=")
        .filter(|upper| upper.is_absolute() && upper.is_dir())
}
