//! `exec --cgroup`: a cgroup that someone has made beneath the container's, whose limits therefore still hold.

use std::fs::File;
use std::path::{Component, Path};

use agentrt_linux::Context;
use agentrt_linux::cgroup::Cgroup;

use crate::error::{Error, Result};

/// Opens `cgroup.procs` in each hierarchy that `asked` means. It is `PATH`, or under version 1 `CONTROLLER,...:PATH`.
pub(crate) fn open_beneath(own: &Cgroup, asked: &str) -> Result<Vec<File>> {
    let refused = |why: &str| Error::Usage(format!("refused --cgroup {asked}: {why}"));
    let (directories, path) = match (asked.split_once(':'), own) {
        (None, _) => (own.directories(), asked),
        (Some(_), Cgroup::V2(_)) => {
            return Err(refused("cgroup v2 has one hierarchy; give only the path"));
        }
        (Some((controllers, path)), Cgroup::V1(_)) => {
            let named: Option<_> = controllers.split(',').map(|it| own.directory(it)).collect();
            (
                named.ok_or_else(|| {
                    refused("this host has no such controller; see /proc/cgroups")
                })?,
                path,
            )
        }
    };
    let path = Path::new(path.trim_start_matches('/'));
    if path.components().any(|it| it == Component::ParentDir) {
        return Err(refused(
            "it is not beneath the container's; give a path without `..`",
        ));
    }
    let mut files = Vec::new();
    for directory in directories {
        let beneath = directory.join(path);
        // The hierarchy of version 2 on such a host has no controller, and few make their cgroups there too.
        if matches!(own, Cgroup::V1(_)) && own.unified() == Some(directory) && !beneath.exists() {
            continue;
        }
        let opened = File::options()
            .write(true)
            .open(beneath.join("cgroup.procs"));
        files.push(opened.at("enter the cgroup", &beneath)?);
    }
    Ok(files)
}
