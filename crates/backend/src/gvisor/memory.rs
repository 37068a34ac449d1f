//! The limit on memory, where no cgroup keeps it.
//!
//! No resource limit of the host's covers gVisor's memory, which is mostly one file in memory. So it is measured.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use agentrt_linux::fd::wait_readable;
use agentrt_linux::proc;
use agentrt_linux::processes::Processes;
use agentrt_policy::format_size;
use agentrt_protocol::Limit;

use crate::Supervisor;

const INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Gauge {
    /// gVisor's own, which exist from its start.
    processes: Vec<i32>,
    /// Their files in memory, by inode.
    files: BTreeMap<u64, File>,
}

impl Gauge {
    /// Before the workload runs.
    pub fn new(container: &Processes) -> io::Result<Self> {
        let processes = container.list();
        let mut files = BTreeMap::new();
        let lists = processes
            .iter()
            .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
        for link in lists.flatten().flatten().map(|entry| entry.path()) {
            let name = fs::read_link(&link).unwrap_or_default();
            if name.to_string_lossy().starts_with("/memfd:runsc") {
                let file = File::open(link)?;
                files.insert(file.metadata()?.ino(), file);
            }
        }
        if files.is_empty() {
            return Err(io::Error::other(
                "this runsc keeps it where agentrt does not look; run as root",
            ));
        }
        Ok(Self { processes, files })
    }

    /// Until the container ends.
    pub fn keep_within(self, limit: u64, warden: &dyn Supervisor) -> io::Result<()> {
        while !wait_readable(warden.processes().init(), Some(Instant::now() + INTERVAL)) {
            if self.bytes()? > limit {
                warden.end(
                    Limit::Memory,
                    format!("the container used more than {}", format_size(limit)),
                );
            }
        }
        Ok(())
    }

    fn bytes(&self) -> io::Result<u64> {
        let heaps = self
            .processes
            .iter()
            .filter_map(|pid| proc::status(*pid).ok()?.rssanon);
        let mut total = heaps.sum::<u64>() * 1024;
        for file in self.files.values() {
            total += file.metadata()?.blocks() * 512;
        }
        Ok(total)
    }
}
