//! Builds the container's tree from the mount plan, in a private mount namespace, so that a crash
//! leaves no mount on the host. libcontainer then adds proc and the devices, and pivots into it.

mod host_files;
pub(crate) mod kernel;
mod ownership;
pub(crate) mod rootfs;

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_harden::{MountKind, PlannedMount};
use agentrt_policy::credential::Detector;
use agentrt_protocol::launch::Staged;
use agentrt_protocol::warden::Cgroup;
use agentrt_session::Session;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::fs::{AtFlags, FileType, Gid, Uid, chownat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};

pub(crate) use rootfs::is_the_engines;

use crate::error::{Context, Error, Result};
use crate::host::image::{Root, kind};
use crate::launch::Posted;
use kernel::{INERT, READ_ONLY};

pub(crate) struct Site<'a> {
    pub mounts: &'a [PlannedMount],
    pub rootfs: &'a Path,
    /// Whether the rootfs may be written: it goes with the container.
    pub rootfs_is_the_engines: bool,
    /// An existing directory, to mount on.
    pub stage: &'a Path,
    /// For the layers that are thrown away. It need not exist.
    pub scratch: &'a Path,
    pub session: &'a Session,
    pub detector: &'a Detector,
    /// Whether the host's system directories stand in for an image.
    pub is_sandbox: bool,
    pub rootless: bool,
    /// The sandbox user, as we number it.
    pub owner: (u32, u32),
    /// The sandbox user, as the workload numbers it.
    pub user: (u32, u32),
    pub cwd: &'a Path,
    pub sysfs: Option<BorrowedFd<'a>>,
    pub cgroup_v1: Option<&'a Cgroup>,
}

pub(crate) struct Tree {
    pub root: PathBuf,
    /// The places that Landlock lets the workload write to.
    pub writable: Vec<OwnedFd>,
    pub report: Staged,
    /// Those of its notes that a person at the terminal should see.
    pub advice: Vec<String>,
    pub lookouts: Vec<Posted>,
}

struct Builder<'a> {
    site: &'a Site<'a>,
    /// The rootfs with nothing mounted on it.
    image: Root,
    root: Root,
    owners: ownership::Owners,
    /// The destinations of the mounts so far, resolved.
    done: Vec<(PathBuf, &'a MountKind)>,
    tree: Tree,
}

/// Leaves the calling process in the new namespace.
pub(crate) fn build(site: &Site<'_>) -> Result<Tree> {
    unshare(UnshareFlags::NEWNS).or_cannot("make a mount namespace")?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .or_cannot("make the mounts private")?;
    let stage = kernel::tmpfs(["mode=700"], INERT)
        .and_then(|it| kernel::attach(&it, Root::open(site.stage)?.0));
    stage.at("mount on", site.stage)?;

    let mut tree = Tree {
        root: site.stage.join("root"),
        writable: Vec::new(),
        report: Staged::default(),
        advice: Vec::new(),
        lookouts: Vec::new(),
    };
    let image = rootfs::open(site, &mut tree.report)?;
    let mut owners = ownership::Owners::new(site.owner, site.rootless);
    let all_writable = site
        .mounts
        .iter()
        .any(|it| it.destination == Path::new("/"));
    let root = if all_writable {
        owners.hand_over(image.0.as_fd(), "/".as_ref(), &mut tree.report)
    } else {
        kernel::bind(&image.0, INERT)
    };
    let root = Root(root.at("mount", site.rootfs)?);
    fs::create_dir(&tree.root)
        .and_then(|()| kernel::attach(&root.0, Root::open(&tree.root)?.0))
        .at("mount", site.rootfs)?;

    let mut builder = Builder {
        site,
        image,
        root,
        owners,
        done: Vec::new(),
        tree,
    };
    site.mounts
        .iter()
        .enumerate()
        .try_for_each(|(index, mount)| builder.add(index, mount))?;
    builder.make_cwd()?;
    Ok(builder.tree)
}

impl<'a> Builder<'a> {
    fn add(&mut self, index: usize, planned: &'a PlannedMount) -> Result<()> {
        let PlannedMount {
            destination,
            kind: how,
            noexec,
        } = planned;
        let target = self.resolve(planned)?;
        let Some(mount) = self.make(index, planned, &target)? else {
            self.done.push((target, how));
            return Ok(());
        };
        let attach = || {
            if *noexec {
                agentrt_sys::mount::restrict(
                    mount.as_fd(),
                    MountAttrFlags::MOUNT_ATTR_NOEXEC,
                    true,
                )?;
            }
            kernel::attach(
                &mount,
                self.mount_point(&target, kind(&mount)? == FileType::Directory)?,
            )
        };
        attach().at("mount at", destination)?;
        if let (MountKind::Cgroup, Some(cgroup)) = (how, self.site.cgroup_v1) {
            kernel::show_cgroup_v1(&mount, cgroup).at("mount at", destination)?;
        }
        if how.is_writable() {
            self.tree.writable.push(mount);
        }
        self.done.push((target, how));
        Ok(())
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
        let guarded = |path: &Path| {
            path == Path::new("/")
                || ["/proc", "/sys", "/dev"]
                    .iter()
                    .any(|it| path.starts_with(it))
        };
        if target != *destination && (guarded(&target) || guarded(destination)) {
            let (destination, target) = (destination.display(), target.display());
            return Err(Error::Usage(format!(
                "refused to mount at {destination}: a symlink leads from there to {target}; make it a directory"
            )));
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
        let (site, destination) = (self.site, &planned.destination);
        let made = match &planned.kind {
            MountKind::Namespaced => self.mount_point(target, true).map(|_| None),
            MountKind::Dev => {
                kernel::tmpfs(["mode=755", "size=64k"], MountAttrFlags::MOUNT_ATTR_NOSUID).map(Some)
            }
            MountKind::Sysfs => site
                .sysfs
                .map(|sysfs| sysfs.try_clone_to_owned())
                .transpose(),
            MountKind::Cgroup => site
                .cgroup_v1
                .map(|_| kernel::tmpfs(["mode=755"], INERT))
                .transpose(),
            MountKind::Tmpfs {
                options,
                copy_up,
                writable,
            } => {
                let content = self.root.handle(target).ok().filter(|_| *copy_up);
                kernel::scratch_tmpfs(options, site.owner, content, *writable).map(Some)
            }
            MountKind::Writable => self.writable(target),
            MountKind::Generated { source } => Root::open(source.parent().unwrap_or(source))
                .and_then(|dir| {
                    kernel::bind(
                        dir.handle(source.file_name().unwrap_or_default().as_ref())?,
                        READ_ONLY,
                    )
                })
                .map(Some),
            MountKind::Plain { source, writable } => {
                // The path is canonical, so a symlink in it has been put there since it was judged.
                let source = Root::open("/".as_ref()).and_then(|host| Ok(host.handle(source)?));
                source
                    .and_then(|it| kernel::bind(it, if *writable { INERT } else { READ_ONLY }))
                    .map(Some)
            }
            _ => return self.of_the_host(index, planned).map(Some),
        };
        made.at("mount at", destination)
    }

    fn writable(&mut self, target: &Path) -> std::io::Result<Option<OwnedFd>> {
        if target == Path::new("/") {
            self.tree.writable.push(self.root.0.try_clone()?);
            return Ok(None);
        }
        // One mount is better than two where it serves: no rename crosses from one to another.
        let in_writable = matches!(self.enclosing(target), Some(MountKind::Writable));
        let is_new = self.root.handle(target).is_err();
        let seen = self.mount_point(target, true)?;
        if in_writable && rustix::fs::fstat(seen)?.st_uid == self.site.owner.0 {
            return Ok(None);
        }
        let directory = self.image.handle(target)?;
        if is_new && target.ends_with("tmp") {
            ownership::set_mode(&directory, 0o1777)?;
        }
        self.owners
            .hand_over(directory.as_fd(), target, &mut self.tree.report)
            .map(Some)
    }

    fn enclosing(&self, path: &Path) -> Option<&MountKind> {
        self.done
            .iter()
            .rfind(|(mounted, _)| path.starts_with(mounted))
            .map(|(_, kind)| *kind)
    }

    /// Opens `target`, and makes it if it is missing. Directories made in a writable place are the
    /// user's: `-v cache:/root/.cache/pip` must not cost it the rest of `~/.cache`.
    fn mount_point(&self, target: &Path, is_directory: bool) -> std::io::Result<OwnedFd> {
        let (uid, gid) = self.site.owner;
        let is_users = self.enclosing(target).is_some_and(MountKind::is_writable);
        let mut made = |parent: BorrowedFd<'_>, name: &OsStr| match is_users {
            true => chownat(
                parent,
                name,
                Some(Uid::from_raw(uid)),
                Some(Gid::from_raw(gid)),
                AtFlags::SYMLINK_NOFOLLOW,
            ),
            false => Ok(()),
        };
        Ok(self.root.make(target, is_directory, &mut made)?)
    }

    /// As runc does. What cannot be made here, libcontainer reports when it goes there.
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

fn is_directory(kind: &MountKind) -> bool {
    match kind {
        MountKind::Generated { source } | MountKind::Plain { source, .. } => source.is_dir(),
        MountKind::ReadOnlyFile { .. } => false,
        _ => true,
    }
}
