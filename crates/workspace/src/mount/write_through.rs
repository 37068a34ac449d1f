//! A host directory that the operator lets the workload really write.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{OFlags, fstat};

use super::kernel::{self, Attached};
use super::scan::{Detail, scan};
use super::{Job, Staged, Staging, owners};
use crate::error::{Error, Result};
use crate::fs::{Stamp, Tree, path};

/// Stages `source` as a writable bind. Hidden files, and the sockets and FIFOs that it holds now,
/// are covered with empty read-only ones.
pub fn write_through(source: &Path, staging: &Staging) -> Result<Staged> {
    let mut job = Job::new(source, staging)?;
    let bind = kernel::bind(&job.source)?.ok_or_else(|| job.locked())?;
    agentrt_sys::mount::restrict(bind.as_fd(), kernel::WRITABLE, false)
        .map_err(Error::at("restrict", source))?;
    let top = fstat(&bind).map_err(Error::at("examine", source))?;
    // Through a map onto root or its group, the workload could leave a setuid or setgid root file.
    let group = if top.st_gid == 0 {
        staging.owner.1
    } else {
        top.st_gid
    };
    let is_owned = top.st_uid == staging.owner.0
        || top.st_uid != 0
            && !staging.rootless
            && owners::trade(&bind, (top.st_uid, group), staging.owner);
    if !is_owned && top.st_mode & 0o002 == 0 {
        job.notes.push(format!(
            "{} belongs to uid {}, so the workload cannot write in it: chown it to {}",
            path::quoted(path::bytes(&job.source)),
            top.st_uid,
            staging.owner.0,
        ));
    }

    let top = Attached::new(bind, job.scratch()?, &job.source)?;
    let scan = scan(&top.tree, b"", &mut job.patterns, Detail::Names)?;
    for (at, _) in job.mount_points(b"") {
        // There is no layer to make it in.
        (top.tree.stat(&at)).map_err(
            top.tree
                .failed("mount, without writing to the host, on", &at),
        )?;
    }
    let empty_dir = Tree::open(&job.scratch()?)?;
    let empty_file = job.scratch()?.join("empty");
    let empty_file = File::create(&empty_file)
        .and_then(|_| File::open(&empty_file))
        .map_err(Error::at("create", &empty_file))?;
    let specials = scan.entries.iter().map(|entry| &entry.path);
    for at in scan.hidden.iter().chain(specials) {
        let cover = || -> std::io::Result<()> {
            let target = top.tree.open_at(at, OFlags::PATH)?;
            let empty = match Stamp::from(&fstat(&target)?).is_dir() {
                true => empty_dir.as_fd(),
                false => empty_file.as_fd(),
            };
            Ok(kernel::attach(kernel::bind_read_only(empty)?, target)?)
        };
        cover().map_err(top.tree.failed("cover", at))?;
    }
    job.hidden = scan.hidden;
    let mount = job.with_submounts(top.detach()?, b"")?;
    job.note_submounts();
    Ok(job.finish(mount, None))
}
