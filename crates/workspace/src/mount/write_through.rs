//! A host directory that the operator lets the workload really write.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{OFlags, fstat};

use super::kernel::{self, Attached};
use super::scan::Detail;
use super::{Job, Staged, Staging, owners};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, path};

/// Stages `source` as a writable bind. Hidden files, and the sockets and FIFOs that it holds now,
/// are covered with empty or redacted read-only ones.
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
    let scan = job.scan(&top.tree, b"", Detail::Names)?;
    for (at, _) in job.mount_points(b"") {
        // There is no layer to make it in.
        (top.tree.stat(&at)).map_err(
            top.tree
                .failed("mount, without writing to the host, on", &at),
        )?;
    }
    let empty_dir = Tree::open(&job.scratch()?)?;
    let specials = scan.entries.iter();
    let specials = specials.filter(|it| matches!(it.stamp.kind, Kind::Fifo | Kind::Other));
    let withheld = scan
        .withheld
        .iter()
        .map(|it| (&it.path, it.shown.as_deref()));
    for (at, shown) in withheld.chain(specials.map(|it| (&it.path, None))) {
        let file = job.file_of(shown.unwrap_or_default())?;
        let cover = || -> std::io::Result<()> {
            let target = top.tree.open_at(at, OFlags::PATH)?;
            let cover = match Stamp::from(&fstat(&target)?).is_dir() {
                true => kernel::bind_read_only(&empty_dir)?,
                false => file,
            };
            Ok(kernel::attach(cover, target)?)
        };
        cover().map_err(top.tree.failed("cover", at))?;
    }
    let mount = job.with_submounts(top.detach()?, b"")?;
    job.note_submounts();
    Ok(job.finish(mount, None))
}
