//! cgroup v1: a directory in each hierarchy.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use agentrt_protocol::warden::Cgroup;

use super::{ROOT, all};
use crate::error::{Context, Error, Result};

pub(super) fn directories(relative: &Path) -> Result<Cgroup> {
    let listed =
        fs::read_to_string("/proc/self/cgroup").or_cannot("list the cgroup hierarchies")?;
    let mut directories = BTreeMap::new();
    for controllers in listed
        .lines()
        .filter_map(|line| line.split(':').nth(1))
        .filter(|it| !it.is_empty())
    {
        let hierarchy = Path::new(ROOT).join(controllers.trim_start_matches("name="));
        if hierarchy.join("tasks").exists() {
            directories.extend(
                controllers
                    .split(',')
                    .map(|name| (name.to_owned(), hierarchy.join(relative))),
            );
        }
    }
    match ["memory", "pids"]
        .into_iter()
        .find(|needed| !directories.contains_key(*needed))
    {
        Some(missing) => Err(Error::Host {
            action: "limit the container".into(),
            cause: format!(
                "the {missing} controller is not mounted under {ROOT}; mount it, or boot with cgroup v2"
            ),
        }),
        None => Ok(Cgroup::V1(directories)),
    }
}

pub(super) fn make(cgroup: &Cgroup) -> Result<()> {
    for directory in all(cgroup) {
        fs::create_dir_all(directory).at("create the cgroup", directory)?;
    }
    for (directory, file) in cgroup
        .directory("cpuset")
        .iter()
        .flat_map(|it| [(it, "cpuset.cpus"), (it, "cpuset.mems")])
    {
        inherit(directory, file).at("set up the cgroup", directory)?;
    }
    Ok(())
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

/// Moves the calling process, which has one thread. A thread that moves itself spares the kernel
/// the machine-wide lock that `cgroup.procs` takes, and its grace period of ten milliseconds.
pub(crate) fn join(cgroup: &Cgroup) -> Result<()> {
    all(cgroup).try_for_each(|directory| {
        fs::write(directory.join("tasks"), "0").at("join the cgroup", directory)
    })
}
