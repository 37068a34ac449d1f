//! A cgroup of either version: making, joining, listing, freezing, killing and removing it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::processes::signal_listed;
use crate::{Context, Error, proc, unless_gone};

pub const ROOT: &str = "/sys/fs/cgroup";
/// Where a host with cgroup v1 may have version 2 as well, with no controller. systemd tracks processes in it.
const HYBRID: &str = "unified";
/// The limit on swap alone.
pub const V2_SWAP_FILE: &str = "memory.swap.max";
/// How long its processes get to freeze, or to die.
const PATIENCE: Duration = Duration::from_secs(10);
const POLLING: Duration = Duration::from_micros(500);

/// Whether this host has cgroup v2 alone.
pub fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// A container's state holds this, so its serialised form is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    /// A directory in each hierarchy, by the name of each of its controllers.
    V1(BTreeMap<String, PathBuf>),
    V2(PathBuf),
}

impl Cgroup {
    /// The cgroup at this path from the root of each of the host's hierarchies. It need not exist.
    pub fn at(relative: &Path) -> Result<Self, Error> {
        if is_unified() {
            return Ok(Self::V2(Path::new(ROOT).join(relative)));
        }
        let mut directories = BTreeMap::new();
        for own in proc::cgroups("self").or_cannot("list the cgroup hierarchies")? {
            let hierarchy =
                Path::new(ROOT).join(own.controllers.join(",").trim_start_matches("name="));
            if hierarchy.join("tasks").exists() {
                for controller in own.controllers {
                    directories.insert(controller, hierarchy.join(relative));
                }
            }
        }
        let hybrid = Path::new(ROOT).join(HYBRID);
        if hybrid.join("cgroup.controllers").exists() {
            directories.insert(HYBRID.into(), hybrid.join(relative));
        }
        Ok(Self::V1(directories))
    }

    /// The directory that holds the files of `controller`.
    pub fn directory(&self, controller: &str) -> Option<&PathBuf> {
        match self {
            Self::V1(directories) => directories.get(controller),
            Self::V2(directory) => Some(directory),
        }
    }

    /// Its directory of version 2, which one of version 1 can have besides its others.
    pub fn unified(&self) -> Option<&PathBuf> {
        self.directory(HYBRID)
    }

    /// Each directory once, though several controllers can share it.
    pub fn directories(&self) -> BTreeSet<&PathBuf> {
        match self {
            Self::V1(directories) => directories.values().collect(),
            Self::V2(directory) => [directory].into(),
        }
    }

    /// Makes the directories of a cgroup of version 1.
    pub fn make_v1(&self) -> Result<(), Error> {
        for directory in self.directories() {
            fs::create_dir_all(directory).at("create the cgroup", directory)?;
        }
        if let Some(cpuset) = self.directory("cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                inherit(cpuset, file).at("set up the cgroup", cpuset)?;
            }
        }
        Ok(())
    }

    /// Moves the calling process, which has one thread, into a cgroup of version 1. A thread that
    /// moves itself spares the kernel the machine-wide lock that `cgroup.procs` takes, and its grace
    /// period of ten milliseconds. So the process should be born in the [unified](Self::unified) directory.
    pub fn join_v1(&self) -> Result<(), Error> {
        let directories = self.directories().into_iter();
        for directory in directories.filter(|it| Some(*it) != self.unified()) {
            fs::write(directory.join("tasks"), "0").at("join the cgroup", directory)?;
        }
        Ok(())
    }

    /// The processes in it and in the cgroups beneath it. One that is gone has none.
    pub fn pids(&self) -> Vec<i32> {
        let mut pids = Vec::new();
        let mut pending = Vec::from_iter(self.directory("pids").cloned());
        while let Some(directory) = pending.pop() {
            let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
            // A process of a pid namespace that we cannot see is listed as 0.
            pids.extend(
                listed
                    .lines()
                    .filter_map(|pid| pid.parse::<i32>().ok())
                    .filter(|pid| *pid > 0),
            );
            pending.extend(children(&directory));
        }
        pids
    }

    /// The freezer's file, with what it says when frozen and when thawed.
    fn freezer(&self) -> io::Result<(PathBuf, &'static str, &'static str)> {
        let directory = self
            .directory("freezer")
            .ok_or_else(|| io::Error::other("the freezer controller is not mounted"))?;
        Ok(match self {
            Self::V1(_) => (directory.join("freezer.state"), "FROZEN", "THAWED"),
            Self::V2(_) => (directory.join("cgroup.freeze"), "1", "0"),
        })
    }

    /// Whether it is frozen, or on its way there.
    pub fn is_frozen(&self) -> bool {
        let Ok((file, _, thawed)) = self.freezer() else {
            return false;
        };
        fs::read_to_string(file).is_ok_and(|state| state.trim() != thawed)
    }

    /// Whether a process would stop on entering it, which it does if any cgroup on the way is frozen.
    pub fn would_freeze(&self) -> bool {
        let Ok((file, _, thawed)) = self.freezer() else {
            return false;
        };
        let name = file.file_name().unwrap_or_default();
        let mut on_the_way = file
            .ancestors()
            .skip(1)
            .take_while(|it| *it != Path::new(ROOT));
        on_the_way
            .any(|it| fs::read_to_string(it.join(name)).is_ok_and(|state| state.trim() != thawed))
    }

    /// Tells its processes to stop, and does not wait for them.
    pub fn begin_freezing(&self) -> io::Result<()> {
        let (file, frozen, _) = self.freezer()?;
        fs::write(file, frozen)
    }

    /// Returns once every process has stopped. If one will not, all go on again.
    pub fn freeze(&self) -> io::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        for attempt in 1_u32.. {
            // Version 1 misses a process that was forked meanwhile, unless it is told again.
            self.begin_freezing()?;
            if self.has_frozen()? {
                return Ok(());
            } else if Instant::now() > deadline {
                break;
            } else if attempt % 100 == 0 {
                // It can also wait for ever on a process that waits for a frozen one.
                self.thaw()?;
            }
            std::thread::sleep(POLLING);
        }
        self.thaw()?;
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "a process does not stop; try again",
        ))
    }

    fn has_frozen(&self) -> io::Result<bool> {
        let (file, frozen, _) = self.freezer()?;
        Ok(match self {
            Self::V1(_) => fs::read_to_string(file)?.trim() == frozen,
            Self::V2(_) => self.counter("freezer", "cgroup.events", "frozen") == 1,
        })
    }

    pub fn thaw(&self) -> io::Result<()> {
        let (file, _, thawed) = self.freezer()?;
        fs::write(file, thawed)
    }

    /// Kills every process in it, frozen or not. It does not wait.
    pub fn kill(&self) {
        // These writes fail only if the cgroup is gone, or has no freezer.
        let _ = match self {
            Self::V2(directory) => fs::write(directory.join("cgroup.kill"), "1"),
            Self::V1(_) => {
                signal_listed(|| self.pids(), libc::SIGKILL);
                // A frozen process of cgroup v1 does not even die.
                self.thaw()
            }
        };
    }

    /// Kills what is in it, and removes it with its children.
    pub fn remove(&self) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        for directory in self.directories() {
            while let Err(error) = remove_directory(directory) {
                if error.kind() != io::ErrorKind::ResourceBusy || Instant::now() > deadline {
                    return Err(error).at("remove the cgroup", directory);
                }
                self.kill();
                std::thread::sleep(POLLING);
            }
        }
        Ok(())
    }

    /// How many processes the kernel has killed in it for lack of memory.
    pub fn oom_kills(&self) -> u64 {
        let file = match self {
            Self::V1(_) => "memory.oom_control",
            Self::V2(_) => "memory.events",
        };
        self.counter("memory", file, "oom_kill")
    }

    /// How many new processes and threads its limit has refused.
    pub fn refused_forks(&self) -> u64 {
        self.counter("pids", "pids.events", "max")
    }

    /// The bytes that count against its limit on memory.
    pub fn memory_used(&self) -> Option<u64> {
        match self {
            Self::V1(_) => self.memory_figure("memory.usage_in_bytes"),
            Self::V2(_) => self.memory_figure("memory.current"),
        }
    }

    /// Its limits on memory, and on memory and swap together. Version 2 has `None` for no limit.
    pub fn memory_limits(&self) -> (Option<u64>, Option<u64>) {
        let swap = self.memory_figure(self.swap_file());
        match self {
            Self::V1(_) => (self.memory_figure("memory.limit_in_bytes"), swap),
            Self::V2(_) => {
                let memory = self.memory_figure("memory.max");
                let both = memory.zip(swap);
                (
                    memory,
                    both.map(|(memory, swap)| memory.saturating_add(swap)),
                )
            }
        }
    }

    /// Whether the kernel counts its swap.
    pub fn counts_swap(&self) -> bool {
        (self.directory("memory")).is_some_and(|it| it.join(self.swap_file()).exists())
    }

    /// Whether it may use no swap, or the kernel does not count any.
    pub fn lacks_swap(&self) -> bool {
        let none = match self {
            Self::V1(_) => self.memory_limits().0,
            Self::V2(_) => Some(0),
        };
        !self.counts_swap() || self.memory_figure(self.swap_file()) == none
    }

    fn swap_file(&self) -> &'static str {
        match self {
            Self::V1(_) => "memory.memsw.limit_in_bytes",
            Self::V2(_) => V2_SWAP_FILE,
        }
    }

    fn memory_figure(&self, file: &str) -> Option<u64> {
        let text = fs::read_to_string(self.directory("memory")?.join(file)).ok()?;
        text.trim().parse().ok()
    }

    /// The number after `key` in a file of lines `KEY NUMBER`, or 0 if there is none.
    fn counter(&self, controller: &str, file: &str, key: &str) -> u64 {
        let read = || {
            let text = fs::read_to_string(self.directory(controller)?.join(file)).ok()?;
            text.lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
        };
        read().unwrap_or(0)
    }
}

/// A new cpuset is empty, and takes no process until it has its parent's CPUs and memory nodes.
fn inherit(directory: &Path, file: &str) -> io::Result<String> {
    let own = fs::read_to_string(directory.join(file))?;
    let Some(parent) = directory.parent().filter(|_| own.trim().is_empty()) else {
        return Ok(own);
    };
    let inherited = inherit(parent, file)?;
    fs::write(directory.join(file), &inherited)?;
    Ok(inherited)
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// A cgroup goes by `rmdir` with its files still in it, once it has no child.
fn remove_directory(directory: &Path) -> io::Result<()> {
    if fs::remove_dir(directory).is_ok() {
        return Ok(());
    }
    for child in children(directory) {
        remove_directory(&child)?;
    }
    unless_gone(fs::remove_dir(directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_and_counters_are_read_from_the_files() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("child")).unwrap();
        for (file, content) in [
            ("cgroup.procs", "7\n0\n"),
            ("child/cgroup.procs", "8\n"),
            ("memory.events", "oom 5\noom_kill_disable 9\noom_kill 2\n"),
            ("cgroup.freeze", "0\n"),
        ] {
            fs::write(top.path().join(file), content).unwrap();
        }
        let cgroup = Cgroup::V2(top.path().into());
        assert_eq!(cgroup.pids(), [7, 8]);
        assert_eq!((cgroup.oom_kills(), cgroup.refused_forks()), (2, 0));
        assert!(!cgroup.is_frozen());
        cgroup.begin_freezing().unwrap();
        assert!(cgroup.is_frozen());
    }
}
