//! Makes the planned mounts, one after another.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_harden::{MountKind, PlannedMount};
use agentrt_linux::fd::{file_type, open_path};
use agentrt_linux::mount::{self, Attributes, INERT, READ_ONLY};
use agentrt_linux::{Context, Root};
use rustix::fs::{AtFlags, FileType, Gid, Uid, chownat};
use tracing::debug;

use crate::ownership::{self, Extent, Owners};
use crate::{
    Error, Layer, Report, Result, Site, StagedRoot, host_mounts, rootfs, special, volumes,
};

struct Builder<'a> {
    site: &'a Site<'a>,
    report: Report,
    /// The rootfs with nothing mounted on it.
    image: Root,
    /// The tree so far.
    root: Root,
    owners: Owners,
    /// The destinations of the mounts so far, resolved.
    done: Vec<(PathBuf, &'a MountKind)>,
    writable: Vec<OwnedFd>,
    attached: Vec<PlannedMount>,
}

/// The calling thread is in `mount_namespace`, which is private.
pub(crate) fn build(
    site: &Site<'_>,
    mount_namespace: OwnedFd,
) -> Result<(StagedRoot, Layer, Report)> {
    // On this tmpfs lie the masks and the places to mount on, so that none is left on the host.
    let stage = special::tmpfs(&["mode=700"], INERT, site.label)
        .and_then(|tmpfs| mount::attach(tmpfs, open_path(site.stage)?));
    stage.at("mount on", site.stage)?;

    let mut report = Report::default();
    let image = rootfs::open(site, &mut report)?;
    // An earlier start's stop has given the files their owners back.
    site.engine_layer
        .map(ownership::hand_over_again)
        .transpose()?;
    let mut owners =
        Owners::new(site, &image).at("give the sandbox user the files in", site.rootfs)?;
    let top = Path::new("/");
    let root = match site.plan.is_image_writable() {
        true => owners.give_directory(image.as_fd(), top, extent(site, top), &mut report),
        false => owners.give_read_access(&image, site.plan.inheritance),
    };
    let root = Root::from(root.at("mount", site.rootfs)?);
    let path = site.stage.join("root");
    rootfs::attach_at_new_directory(&root, &path).at("mount", site.rootfs)?;
    if site.plan.is_image_writable() {
        let given = owners.give_foreign_files(&image, &root);
        given.at("give the sandbox user the files in", site.rootfs)?;
    }

    let mut builder = Builder {
        site,
        report,
        image,
        root,
        owners,
        done: Vec::new(),
        writable: Vec::new(),
        attached: Vec::new(),
    };
    for (index, planned) in site.plan.mounts.iter().enumerate() {
        builder.add(index, planned)?;
    }
    builder.make_cwd()?;
    Ok((
        StagedRoot {
            mount_namespace,
            path,
            writable: builder.writable,
            mounts: builder.attached,
        },
        Layer(builder.image),
        builder.report,
    ))
}

fn extent(site: &Site<'_>, destination: &Path) -> Extent {
    match site.plan.for_installing.iter().any(|it| it == destination) {
        true => Extent::EnoughToInstall,
        false => Extent::Everything,
    }
}

fn is_guarded(path: &Path) -> bool {
    path == Path::new("/")
        || ["/proc", "/sys", "/dev"]
            .iter()
            .any(|it| path.starts_with(it))
}

impl<'a> Builder<'a> {
    fn add(&mut self, index: usize, planned: &'a PlannedMount) -> Result<()> {
        debug!(destination = ?planned.destination, "staging a mount");
        let target = self.resolve(planned)?;
        if let Some(detached) = self.make(index, planned, &target)? {
            self.attach(&detached, planned, &target)
                .at("mount at", &planned.destination)?;
            if planned.kind.is_writable() {
                self.writable.push(detached);
            }
            self.attached.push(PlannedMount {
                destination: target.clone(),
                ..planned.clone()
            });
        }
        self.done.push((target, &planned.kind));
        Ok(())
    }

    fn attach(&self, detached: &OwnedFd, planned: &PlannedMount, target: &Path) -> io::Result<()> {
        if planned.noexec {
            mount::restrict(detached.as_fd(), Attributes::MOUNT_ATTR_NOEXEC, true)?;
        }
        if planned.nosymfollow {
            mount::restrict(detached.as_fd(), Attributes::MOUNT_ATTR_NOSYMFOLLOW, true)?;
        }
        let is_directory = file_type(detached)? == FileType::Directory;
        mount::attach(detached, self.mount_point(target, is_directory)?)?;
        match (&planned.kind, self.site.cgroup_v1) {
            (MountKind::Cgroup, Some(cgroup)) => special::show_cgroup_v1(detached, cgroup),
            _ => Ok(()),
        }
    }

    /// Where the mount lands once symlinks are followed. None may lead it onto the guards' files.
    fn resolve(&self, planned: &PlannedMount) -> Result<PathBuf> {
        let destination = &planned.destination;
        let target = match (&planned.kind, destination.parent(), destination.file_name()) {
            // The image's /etc/passwd can be a symlink too. It is covered, not followed.
            (MountKind::Generated { .. }, Some(parent), Some(name)) => {
                self.root.resolve(parent).map(|it| it.join(name))
            }
            _ => self.root.resolve(destination),
        };
        let target = target.at("mount at", destination)?;
        if target != *destination && (is_guarded(&target) || is_guarded(destination)) {
            return Err(Error::Diverted {
                destination: destination.clone(),
                target,
            });
        }
        Ok(target)
    }

    /// The detached mount, or `None` if there is nothing for us to attach.
    fn make(
        &mut self,
        index: usize,
        planned: &PlannedMount,
        target: &Path,
    ) -> Result<Option<OwnedFd>> {
        let site = self.site;
        let made = match &planned.kind {
            MountKind::Namespaced => self.mount_point(target, true).map(|_| None),
            MountKind::Dev => special::dev(site).map(Some),
            MountKind::Sysfs => site
                .sysfs
                .map(|sysfs| sysfs.try_clone_to_owned())
                .transpose(),
            MountKind::Cgroup if site.cgroup_v1.is_some() => {
                special::tmpfs(&["mode=755"], INERT, site.label).map(Some)
            }
            MountKind::Cgroup => Ok(None),
            MountKind::Tmpfs {
                options,
                copy_up,
                writable,
            } => {
                let content = self.root.handle(target).ok().filter(|_| *copy_up);
                special::scratch_tmpfs(site, options, content, *writable).map(Some)
            }
            MountKind::Writable => self.make_writable(target),
            MountKind::Programs { may_pretend } => {
                special::programs(*may_pretend, site.label).map(Some)
            }
            MountKind::Generated { source } => open_path(source)
                .map_err(Into::into)
                .and_then(|file| mount::bind(file, READ_ONLY))
                .map(Some),
            MountKind::Plain { source, writable } => {
                let attributes = if *writable { INERT } else { READ_ONLY };
                host_mounts::plain(planned, source, attributes).map(Some)
            }
            MountKind::Rebind { of, writable } => return self.rebind(of, *writable).map(Some),
            MountKind::KeptHome { source } => {
                self.report.uppers.push(source.clone());
                volumes::hand_over(source, site.owner)
                    .and_then(|home| mount::bind(home, INERT))
                    .map(Some)
            }
            _ => return Ok(Some(host_mounts::make(site, index, &mut self.report)?)),
        };
        Ok(made.at("mount at", &planned.destination)?)
    }

    /// What the tree has at `of`, with the mounts beneath it, since those cover what is withheld.
    fn rebind(&self, of: &Path, writable: bool) -> Result<OwnedFd> {
        let source = self.root.resolve(of).at("bind the container's", of)?;
        if is_guarded(&source) {
            return Err(Error::Diverted {
                destination: of.into(),
                target: source,
            });
        }
        // A symlink can lead from a writable mount into the image, which is made read-only only later.
        let writable = writable && self.enclosing(&source).is_some_and(MountKind::is_writable);
        let attributes = if writable { INERT } else { READ_ONLY };
        let source = self.root.handle(&source).at("bind the container's", of)?;
        Ok(mount::bind_tree(source, attributes).at("bind the container's", of)?)
    }

    /// For a directory of the image that the sandbox user may write to.
    fn make_writable(&mut self, target: &Path) -> io::Result<Option<OwnedFd>> {
        if target == Path::new("/") {
            self.writable.push(self.root.as_fd().try_clone_to_owned()?);
            return Ok(None);
        }
        // One mount is better than two where it serves: no rename crosses from one to another.
        let in_writable = matches!(self.enclosing(target), Some(MountKind::Writable));
        let is_new = self.root.handle(target).is_err();
        let seen = self.mount_point(target, true)?;
        let directory = self.image.handle(target)?;
        let extent = extent(self.site, target);
        if in_writable && rustix::fs::fstat(seen)?.st_uid == self.site.owner.0 {
            self.owners.give_the_rest(directory.as_fd(), extent)?;
            return Ok(None);
        }
        if is_new && target.ends_with("tmp") {
            ownership::set_mode(&directory, 0o1777)?;
        }
        self.owners
            .give_directory(directory.as_fd(), target, extent, &mut self.report)
            .map(Some)
    }

    fn enclosing(&self, path: &Path) -> Option<&MountKind> {
        self.done
            .iter()
            .rfind(|(mounted, _)| path.starts_with(mounted))
            .map(|(_, kind)| *kind)
    }

    /// Opens `target`, and makes it if it is missing. What is made in a writable place is the
    /// user's: `-v cache:/root/.cache/pip` must not cost it the rest of `~/.cache`.
    fn mount_point(&self, target: &Path, is_directory: bool) -> io::Result<OwnedFd> {
        let enclosing = self.enclosing(target);
        let owner = match enclosing {
            // Under an id map we are nobody to the container, and the engine could not commit a file of ours.
            None => Some(self.site.root),
            Some(kind) => kind.is_writable().then_some(self.site.owner),
        };
        let mut made = |parent: BorrowedFd<'_>, name: &OsStr| match owner {
            Some((uid, gid)) => chownat(
                parent,
                name,
                Some(Uid::from_raw(uid)),
                Some(Gid::from_raw(gid)),
                AtFlags::SYMLINK_NOFOLLOW,
            ),
            None => Ok(()),
        };
        // Through a mount that swaps owners, what root makes would be stored as the sandbox user's.
        if enclosing.is_none() {
            self.image.make(target, is_directory, &mut made)?;
        }
        Ok(self.root.make(target, is_directory, &mut made)?)
    }

    /// As runc does. What cannot be made here, the backend reports when it goes there.
    fn make_cwd(&self) -> Result<()> {
        let cwd = self
            .root
            .resolve(self.site.cwd)
            .at("use as the working directory", self.site.cwd)?;
        if !matches!(self.enclosing(&cwd), Some(MountKind::Namespaced)) {
            self.mount_point(&cwd, true)
                .at("create the working directory", self.site.cwd)?;
        }
        Ok(())
    }
}
