//! A host directory that can only be read.
//!
//! It is an overlay and not a bind, because a read-only bind still lets `connect` reach a socket
//! beneath it, and `write` a FIFO. An overlay has inodes of its own, on which nobody listens.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::Path;

use agentrt_linux::fd::file_type;
use agentrt_linux::idmap::Swaps;
use agentrt_linux::mount::{self, READ_ONLY};
use agentrt_workspace::Error as FileError;
use agentrt_workspace::fs::path;
use agentrt_workspace::lower::{Contents, Staging};
use rustix::fs::{FileType, OFlags, fstat};

use super::{Source, Staged, overlay};
use crate::{Error, Result};

/// Stages the directory `source`, read-only with every mount beneath it. Hidden files are gone, and
/// sockets and FIFOs are dead.
pub fn read_only(source: &Path, staging: &Staging) -> Result<Staged> {
    let mut source = Source::new(source, staging)?;
    let mount = source.read_only_dir(b"")?;
    Ok(source.finish(mount, None))
}

/// Stages `file`, which is open at the canonical `source`, read-only and without its credentials.
pub fn read_only_file(source: &Path, file: OwnedFd, staging: &Staging) -> Result<Staged> {
    let mut directory = Source::new(source.parent().unwrap_or(source), staging)?;
    let mount = directory.screened_file(path::name(path::bytes(source)), file)?;
    let mut staged = directory.finish(mount, None);
    for (relative_to_the_mount, _) in &mut staged.findings.withheld {
        relative_to_the_mount.clear();
    }
    Ok(staged)
}

impl Source<'_> {
    fn read_only_dir(&mut self, base: &[u8]) -> Result<OwnedFd> {
        let source = self.survey.host_path(base);
        let Some(bind) =
            mount::bind_unless_locked(&source).map_err(FileError::at("bind", &source))?
        else {
            return self.piece_together(base);
        };
        let top = fstat(&bind).map_err(FileError::at("examine", &source))?;
        // A user's directory is mounted to be read, whatever its modes. What root keeps private in
        // a public directory, such as /etc/shadow, stays private.
        let is_private = top.st_mode & 0o005 != 0o005;
        let is_mapped = self.map_as_asked(&bind, base)?
            || !self.survey.staging.rootless
                && (top.st_uid != 0 || is_private)
                && Swaps::default()
                    .apply(&bind, (top.st_uid, top.st_gid), self.survey.staging.owner)
                    .is_ok();
        if is_private && !is_mapped && !self.survey.staging.rootless {
            self.survey.notes.push(format!(
                "{} is private, on a file system without idmapped mounts, so the workload cannot \
                 read it: use `chmod o+rX`, or mount it as the workspace",
                path::quoted(path::bytes(&source))
            ));
        }
        let lower = self.attach(bind, base)?;
        let mask = self.survey.read_only_mask(&lower.tree, base)?;
        let options: &[_] = match self.survey.staging.rootless {
            true => &["userxattr", "xino=auto"],
            false => &["metacopy=off", "xino=auto"],
        };
        let mount = overlay(&mask, &lower.tree, None, options, self.survey.staging)?;
        self.with_submounts(mount, base)
    }

    /// Adds to `mount`, which shows `base` alone, a read-only view of each mount beneath that.
    pub(super) fn with_submounts(&mut self, mount: OwnedFd, base: &[u8]) -> Result<OwnedFd> {
        let mut nearest: Vec<Vec<u8>> = Vec::new();
        for point in &self.submounts {
            let within = |outer: &Vec<u8>| path::below(point, outer).is_some();
            if path::below(point, base).is_some_and(|rest| !rest.is_empty())
                && !nearest.iter().any(within)
                && !self.survey.is_withheld(point)
            {
                nearest.push(point.clone());
            }
        }
        if nearest.is_empty() {
            return Ok(mount);
        }
        let top = self.attach(mount, base)?;
        for point in nearest {
            let rest = path::below(&point, base).unwrap_or_default();
            // The table also lists mounts that a later one has covered.
            if let Ok(target) = top.tree.open_at(rest, OFlags::PATH)
                && let Some(mount) = self.read_only_entry(&point)?
            {
                mount::attach(mount, target).map_err(top.tree.failed("mount", rest))?;
            }
        }
        top.detach()
    }

    /// A view of a directory or a regular file. Nothing else is shown.
    fn read_only_entry(&mut self, at: &[u8]) -> Result<Option<OwnedFd>> {
        let source = self.survey.host_path(at);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(entry) = rustix::fs::open(&source, flags, rustix::fs::Mode::empty()) else {
            return Ok(None);
        };
        match file_type(&entry) {
            Ok(FileType::RegularFile) => self.screened_file(at, entry).map(Some),
            Ok(FileType::Directory) => match self.read_only_dir(at) {
                // No command misses what its user could not have entered.
                Err(Error::Workspace(FileError::Io { cause, .. }))
                    if cause.kind() == ErrorKind::PermissionDenied
                        && matches!(self.survey.staging.contents, Contents::System) =>
                {
                    Ok(None)
                }
                // Leaving it out shows less, never more.
                Err(error @ (Error::Overlay { .. } | Error::Workspace(FileError::Io { .. }))) => {
                    self.survey.notes.push(format!("left empty: {error}"));
                    Ok(None)
                }
                mount => mount.map(Some),
            },
            _ => Ok(None),
        }
    }

    /// A read-only bind of `file`, which is open at `at`, or of what may be shown of it.
    fn screened_file(&mut self, at: &[u8], file: OwnedFd) -> Result<OwnedFd> {
        match self.survey.substitute_for(at)? {
            Some(content) => self.bind_of_new_file(&content),
            None => {
                let bind = mount::bind(file, READ_ONLY)
                    .map_err(FileError::at("bind", &self.survey.host_path(at)))?;
                self.map_as_asked(&bind, at)?;
                Ok(bind)
            }
        }
    }

    /// A directory with locked mounts beneath it cannot be a layer, as that would uncover what they
    /// cover. So it is rebuilt on the tmpfs, with a mount for each entry.
    fn piece_together(&mut self, base: &[u8]) -> Result<OwnedFd> {
        let (skeleton, names) = self.survey.skeleton_of(base)?;
        let bind = mount::bind(&skeleton, READ_ONLY).map_err(skeleton.failed("stage", b""))?;
        let top = self.attach(bind, base)?;
        for name in names {
            if let Some(entry) = self.read_only_entry(&path::join(base, &name))? {
                let attach = || mount::attach(entry, top.tree.open_at(&name, OFlags::PATH)?);
                attach().map_err(top.tree.failed("mount", &name))?;
            }
        }
        top.detach()
    }
}
