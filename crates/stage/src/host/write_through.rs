//! A host directory that the operator lets the workload really write.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use agentrt_linux::fd::file_type;
use agentrt_linux::idmap::Swaps;
use agentrt_linux::mount::{self, INERT, READ_ONLY};
use agentrt_workspace::Error as FileError;
use agentrt_workspace::fs::{Tree, path};
use agentrt_workspace::lower::{Detail, Staging};
use rustix::fs::{FileType, OFlags, fstat};

use super::{Source, Staged};
use crate::Result;

/// Stages the directory at `path` as a writable bind. Hidden files, and the sockets and FIFOs that it
/// holds now, are covered with empty or redacted read-only ones.
pub fn write_through(path: &Path, staging: &Staging) -> Result<Staged> {
    let mut source = Source::new(path, staging)?;
    let bind = source.bind()?;
    mount::restrict(bind.as_fd(), INERT, false).map_err(FileError::at("restrict", path))?;
    let is_mapped = source.map_as_asked(&bind, b"")?;
    let top = fstat(&bind).map_err(FileError::at("examine", path))?;
    // Through a map onto root or its group, the workload could leave a setuid or setgid root file.
    let group = if top.st_gid == 0 {
        staging.owner.1
    } else {
        top.st_gid
    };
    let is_owned = top.st_uid == staging.owner.0
        || top.st_uid != 0
            && !staging.rootless
            && !is_mapped
            && Swaps::default()
                .apply(&bind, (top.st_uid, group), staging.owner)
                .is_ok();
    if !is_owned && top.st_mode & 0o002 == 0 {
        source.survey.notes.push(format!(
            "{} belongs to uid {}, so the workload cannot write in it: chown it to {}",
            path::quoted(path::bytes(&source.survey.source)),
            top.st_uid,
            staging.owner.0,
        ));
    }

    let top = source.attach(bind, b"")?;
    let scan = source.survey.scan(&top.tree, b"", Detail::Names)?;
    for (at, _) in source.survey.mount_points(b"") {
        // There is no layer to make it in.
        let failed = top
            .tree
            .failed("mount, without writing to the host, on", &at);
        top.tree.stat(&at).map_err(failed)?;
    }
    let empty_dir = Tree::open(&source.survey.scratch()?)?;
    for (at, shown) in scan.to_cover() {
        let file = source.bind_of_new_file(shown)?;
        let cover = || -> io::Result<()> {
            let target = top.tree.open_at(at, OFlags::PATH)?;
            match file_type(&target)? {
                FileType::Directory => mount::attach(mount::bind(&empty_dir, READ_ONLY)?, target),
                _ => mount::attach(file, target),
            }
        };
        cover().map_err(top.tree.failed("cover", at))?;
    }
    let mount = source.with_submounts(top.detach()?, b"")?;
    source.note_submounts();
    Ok(source.finish(mount, None))
}
