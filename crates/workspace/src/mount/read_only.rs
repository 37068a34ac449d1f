//! A host directory that can only be read.
//!
//! It is an overlay and not a bind, because a read-only bind still lets `connect` reach a socket
//! beneath it, and `write` a FIFO. An overlay has inodes of its own, on which nobody listens.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{OFlags, fstat};

use super::kernel::{self, Attached};
use super::mask::Mask;
use super::scan::{Detail, Entry, Scan};
use super::{Job, Reason, Staged, Staging, owners};
use crate::error::{Error, Result};
use crate::fs::{Kind, Stamp, Tree, list, path};
use crate::hide::Verdict;

/// Stages the directory `source`, read-only with every mount beneath it. Hidden files are gone, and
/// sockets and FIFOs are dead.
pub fn read_only(source: &Path, staging: &Staging) -> Result<Staged> {
    let mut job = Job::new(source, staging)?;
    let mount = job.read_only_dir(b"")?;
    Ok(job.finish(mount, None))
}

/// Stages `file`, which is open at the canonical `source`, read-only and without its credentials.
pub fn read_only_file(source: &Path, file: OwnedFd, staging: &Staging) -> Result<Staged> {
    let mut job = Job::new(source.parent().unwrap_or(source), staging)?;
    let mount = job.screened_file(path::name(path::bytes(source)), file)?;
    let mut staged = job.finish(mount, None);
    staged.withheld.iter_mut().for_each(|(at, _)| at.clear());
    Ok(staged)
}

impl Job<'_> {
    fn read_only_dir(&mut self, base: &[u8]) -> Result<OwnedFd> {
        let source = self.host_path(base);
        let Some(bind) = kernel::bind(&source)? else {
            return self.piece_together(base);
        };
        let top = fstat(&bind).map_err(Error::at("examine", &source))?;
        // A user's directory is mounted to be read, whatever its modes. What root keeps private in
        // a public directory, such as /etc/shadow, stays private.
        let is_private = top.st_mode & 0o005 != 0o005;
        let is_mapped = !self.staging.rootless
            && (top.st_uid != 0 || is_private)
            && owners::trade(&bind, (top.st_uid, top.st_gid), self.staging.owner);
        if is_private && !is_mapped && !self.staging.rootless {
            self.notes.push(format!(
                "{} is private, on a file system without idmapped mounts, so the workload cannot \
                 read it: use `chmod o+rX`, or mount it as the workspace",
                path::quoted(path::bytes(&source))
            ));
        }
        let lower = Attached::new(bind, self.scratch()?, &source)?;
        let scan = self.scan(&lower.tree, base, Detail::Names)?;
        let mut mask = Mask::new(&self.scratch()?, &lower.tree, None, self.staging.rootless)?;
        mask.cover(&scan.withheld, &self.mount_points(base))?;
        self.forestall(&mut mask, &lower.tree, base, &scan)?;
        let options: &[_] = match self.staging.rootless {
            true => &["userxattr", "xino=auto"],
            false => &["metacopy=off", "xino=auto"],
        };
        let mount = kernel::overlay([&mask.finish()?, &lower.tree], None, options)?;
        self.with_submounts(mount, base)
    }

    /// Adds to `mount`, which shows `base` alone, a read-only view of each mount beneath that.
    pub(super) fn with_submounts(&mut self, mount: OwnedFd, base: &[u8]) -> Result<OwnedFd> {
        let mut nearest: Vec<Vec<u8>> = Vec::new();
        for point in &self.submounts {
            let within = |outer: &Vec<u8>| path::below(point, outer).is_some();
            if path::below(point, base).is_some_and(|rest| !rest.is_empty())
                && !nearest.iter().any(within)
                && !self.is_withheld(point)
            {
                nearest.push(point.clone());
            }
        }
        if nearest.is_empty() {
            return Ok(mount);
        }
        let top = Attached::new(mount, self.scratch()?, &self.host_path(base))?;
        for point in nearest {
            let rest = path::below(&point, base).unwrap_or_default();
            // The table also lists mounts that a later one has covered.
            if let Ok(target) = top.tree.open_at(rest, OFlags::PATH)
                && let Some(mount) = self.read_only_entry(&point)?
            {
                kernel::attach(mount, target).map_err(top.tree.failed("mount", rest))?;
            }
        }
        top.detach()
    }

    /// A view of a directory or a regular file. Nothing else is shown.
    fn read_only_entry(&mut self, at: &[u8]) -> Result<Option<OwnedFd>> {
        let source = self.host_path(at);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(entry) = rustix::fs::open(&source, flags, rustix::fs::Mode::empty()) else {
            return Ok(None);
        };
        match fstat(&entry).map(|stat| Stamp::from(&stat).kind) {
            Ok(Kind::File) => self.screened_file(at, entry).map(Some),
            Ok(Kind::Directory) => match self.read_only_dir(at) {
                // Leaving it out shows less, never more.
                Err(error @ (Error::Overlay { .. } | Error::Io { .. })) => {
                    self.notes.push(format!("left empty: {error}"));
                    Ok(None)
                }
                mount => mount.map(Some),
            },
            _ => Ok(None),
        }
    }

    /// A read-only bind of `file`, which is open at `at`, or of what may be shown of it.
    fn screened_file(&mut self, at: &[u8], file: OwnedFd) -> Result<OwnedFd> {
        let (dir, name) = path::split(at);
        let entry = Entry {
            path: name.into(),
            stamp: Stamp::bare(Kind::File),
            owner: (0, 0),
            device: 0,
            verdict: self.patterns.judge_from_the_top(at, false),
        };
        let mut scan = Scan {
            entries: vec![entry],
            withheld: Vec::new(),
        };
        self.screen(&Tree::open(&self.host_path(dir))?, dir, &mut scan);
        let Some(withheld) = scan.withheld.pop() else {
            return kernel::bind_read_only(file).map_err(Error::at("bind", &self.host_path(at)));
        };
        self.withheld.push((at.into(), withheld.reason));
        self.file_of(&withheld.shown.unwrap_or_default())
    }

    /// A read-only bind of a new file that holds `bytes`.
    pub(super) fn file_of(&self, bytes: &[u8]) -> Result<OwnedFd> {
        let file = self.scratch()?.join("file");
        fs::write(&file, bytes)
            .and_then(|()| kernel::bind_read_only(File::open(&file)?))
            .map_err(Error::at("create", &file))
    }

    /// A directory with locked mounts beneath it cannot be a layer, as that would uncover what they
    /// cover. So it is rebuilt on the tmpfs, with a mount for each entry.
    fn piece_together(&mut self, base: &[u8]) -> Result<OwnedFd> {
        let source = self.host_path(base);
        let host = Tree::open(&source)?;
        let names = host.dir(b"").and_then(list);
        let frame = self.scratch()?;
        let mut shown = Vec::new();
        for (name, kind) in names.map_err(host.failed("list", b""))? {
            let at = path::join(base, name.as_bytes());
            let is_dir = kind == Kind::Directory;
            if let Verdict::Hide | Verdict::Partly = self.patterns.judge_from_the_top(&at, is_dir) {
                self.withheld.push((at, Reason::Name));
                continue;
            }
            let place = frame.join(path::native(name.as_bytes()));
            match kind {
                Kind::Directory => fs::create_dir(&place),
                Kind::File => File::create(&place).map(drop),
                Kind::Symlink => symlink(path::native(&host.link_target(name.as_bytes())?), &place),
                Kind::Fifo | Kind::Other => continue,
            }
            .map_err(Error::at("create", &place))?;
            shown.push((name, at));
        }
        let framed = Tree::open(&frame)?;
        let mut points = self.mount_points(base);
        points.retain(|(at, _)| {
            let first = path::components(at).next().unwrap_or_default();
            !shown.iter().any(|(name, _)| name.as_bytes() == first)
        });
        let mut mask = Mask::new(&frame, &framed, None, self.staging.rootless)?;
        mask.cover(&[], &points)?;
        let bind = kernel::bind_read_only(mask.finish()?.as_fd());
        let bind = bind.map_err(Error::at("stage", &source))?;
        let top = Attached::new(bind, self.scratch()?, &source)?;
        for (name, at) in shown {
            if let Some(mount) = self.read_only_entry(&at)? {
                (top.tree.open_at(name.as_bytes(), OFlags::PATH))
                    .and_then(|target| kernel::attach(mount, target))
                    .map_err(host.failed("mount", name.as_bytes()))?;
            }
        }
        top.detach()
    }
}
