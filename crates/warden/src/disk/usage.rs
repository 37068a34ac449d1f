//! How much a container has written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use agentrt_linux::Root;
use agentrt_linux::fd::open_path;
use agentrt_linux::mountinfo::upper_layer;
use agentrt_linux::processes::Processes;
use agentrt_protocol::warden::Disk;
use rustix::fs::{FileType, FsWord, Stat};

/// What is kept there counts as memory.
const TMPFS_MAGIC: FsWord = 0x0102_1994;
/// What an empty file costs, so that inodes are not free.
const INODE: u64 = 256;

pub(super) struct Usage {
    disk: Disk,
    since: i64,
}

/// The file systems that take a container's writes, in bytes.
pub(super) struct Room {
    /// On all of them together.
    pub free: u64,
    /// On the fullest, with its size.
    pub least_free: u64,
    pub size: u64,
}

impl Usage {
    pub fn new(disk: Disk) -> Self {
        // The file systems' clock lags ours by a tick, so begin a second early.
        let since = rustix::time::clock_gettime(rustix::time::ClockId::Realtime).tv_sec - 1;
        Self { disk, since }
    }

    pub fn room(&self) -> io::Result<Room> {
        let mut systems = HashMap::new();
        for place in self.disk.uppers.iter().chain(&self.disk.rootfs) {
            let status = rustix::fs::statvfs(place)?;
            // An overlay has an id of its own, and the figures of its upper layer. Some count no blocks.
            if status.f_blocks > 0 {
                systems.insert(
                    (status.f_blocks * status.f_frsize, status.f_files),
                    status.f_bavail * status.f_frsize,
                );
            }
        }
        let fullest = systems.iter().min_by_key(|(_, free)| **free);
        let (size, least_free) = fullest.map_or((0, u64::MAX), |((size, _), free)| (*size, *free));
        Ok(Room {
            free: systems.values().sum(),
            least_free,
            size,
        })
    }

    /// In bytes. `meanwhile` is called for each file.
    pub fn measure(
        &mut self,
        processes: &Processes,
        mut meanwhile: impl FnMut(),
    ) -> io::Result<u64> {
        // On first use, as most containers are gone before it.
        if let Some(upper) = self.disk.rootfs.as_deref().and_then(upper_layer) {
            self.disk.rootfs = None;
            self.disk.uppers.push(upper);
            self.disk.writable.clear();
        }
        let mut total = deleted_but_open(processes);
        for upper in &self.disk.uppers {
            total += size(&open_path(upper)?, &mut meanwhile, |_| true)?;
        }
        // Without an upper layer, the image's files lie among the workload's, and are older.
        for directory in &self.disk.writable {
            let directory = Root::of_process(processes.init_pid())?.follow(directory)?;
            total += size(&directory, &mut meanwhile, |status| {
                status.st_ctime >= self.since
            })?;
        }
        Ok(total)
    }
}

/// The bytes that the living processes, and the children that they reaped, have sent to a disk. A
/// kernel without I/O accounting gives 0, and `fallocate` is not counted.
pub(super) fn dirtied(processes: &Processes) -> u64 {
    let pids = processes.list().into_iter();
    pids.filter_map(|pid| agentrt_linux::proc::bytes_written(pid).ok())
        .sum()
}

/// The bytes of the files that have no name left, and that a process holds open or has mapped.
fn deleted_but_open(processes: &Processes) -> u64 {
    let mut seen = HashSet::new();
    let mut total = 0;
    let lists = processes
        .list()
        .into_iter()
        .flat_map(|pid| ["fd", "map_files"].map(|list| format!("/proc/{pid}/{list}")));
    for link in lists
        .filter_map(|list| fs::read_dir(list).ok())
        .flatten()
        .flatten()
    {
        let link = link.path();
        if fs::read_link(&link)
            .is_ok_and(|name| name.as_os_str().as_encoded_bytes().ends_with(b" (deleted)"))
            && let Ok(file) = fs::metadata(&link)
            && file.is_file()
            && file.nlink() == 0
            && seen.insert((file.dev(), file.ino()))
            && rustix::fs::statfs(&link).is_ok_and(|it| it.f_type != TMPFS_MAGIC)
        {
            total += file.blocks() * 512;
        }
    }
    total
}

fn size(
    top: &OwnedFd,
    meanwhile: &mut impl FnMut(),
    counts: impl Fn(&Stat) -> bool,
) -> io::Result<u64> {
    let mut total = 0;
    agentrt_linux::tree::walk(top.as_fd(), |_, _, status| {
        meanwhile();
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
