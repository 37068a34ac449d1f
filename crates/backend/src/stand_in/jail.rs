//! The root in which another kernel runs. It holds little but the staged root and the host's programs.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use agentrt_harden::HardenedSpec;
use agentrt_linux::fd::{file_type, open_path, proc_path};
use agentrt_linux::mount::{self, Attributes, INERT, READ_ONLY};
use agentrt_linux::{Context, Root};
use agentrt_protocol::Fd;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::Gid;
use rustix::thread::set_thread_groups;
use serde::{Deserialize, Serialize};

use crate::{Blueprint, Result};

/// The staged root.
pub(crate) const ROOTFS: &str = "/rootfs";
/// For programs that are linked dynamically, or are scripts.
const SYSTEM: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];

/// The sandbox user, as the runtime numbers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub uid: u32,
    pub gid: u32,
    /// Without `gid`. `None` if the runtime may not change its groups.
    pub other_groups: Option<Vec<u32>>,
}

impl Ids {
    fn of(hardened: &HardenedSpec) -> Self {
        let user = hardened
            .context()
            .outside_user(hardened.process().process().user());
        let mut groups = user.additional_gids().clone().unwrap_or_default();
        groups.sort_unstable();
        groups.dedup();
        groups.retain(|group| *group != user.gid());
        let may_set_groups = fs::read("/proc/self/setgroups").is_ok_and(|it| it != b"deny\n");
        Self {
            uid: user.uid(),
            gid: user.gid(),
            other_groups: may_set_groups.then_some(groups),
        }
    }

    pub fn take_other_groups(&self) -> io::Result<()> {
        if let Some(groups) = &self.other_groups {
            set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
        }
        Ok(())
    }
}

/// What a holder must know of its container.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Site {
    /// Where the staged root is, in the mount namespace that the holder starts in.
    staged_root: PathBuf,
    is_root_writable: bool,
    pub ids: Ids,
    pub inner_network: Fd,
    pub(super) outer_network: Option<Fd>,
    pub(super) hostname: String,
}

/// A detached mount, and where in the jail it belongs.
pub(crate) type Furniture = (PathBuf, io::Result<OwnedFd>);

impl Site {
    pub fn of(blueprint: &Blueprint<'_>) -> Result<Self> {
        let network = &blueprint.network;
        let outer = network.outer.map(Fd::duplicate).transpose();
        Ok(Self {
            staged_root: blueprint.root.path.clone(),
            is_root_writable: blueprint.hardened.mounts().is_image_writable(),
            ids: Ids::of(blueprint.hardened),
            inner_network: Fd::duplicate(network.inner).or_cannot("keep the inner network")?,
            outer_network: outer.or_cannot("keep the outer network")?,
            hostname: blueprint.hardened.context().hostname.clone(),
        })
    }

    /// Turns the caller's mount namespace, which has the staged root, into the jail's. The caller is the first
    /// process of a new pid namespace. `write` gets the path of the new root, which is a tmpfs of root's.
    pub fn become_jail(
        &self,
        write: impl FnOnce(&Path) -> io::Result<()>,
        furniture: Vec<Furniture>,
    ) -> Result<()> {
        let staged = self
            .protect_staged_root()
            .or_cannot("protect the staged root")?;
        let mut mounts = vec![
            (ROOTFS.into(), Ok(staged)),
            ("/dev/null".into(), device("/dev/null")),
            ("/proc".into(), new_proc()),
        ];
        for directory in SYSTEM.map(Path::new).into_iter().filter(|it| it.is_dir()) {
            mounts.push((directory.into(), read_only(directory)));
        }
        mounts.extend(furniture);

        let root = mount::create("tmpfs", ["mode=755", "size=16m"], INERT);
        let root = Root::from(root.or_cannot("make the jail")?);
        write(&proc_path(&root)).or_cannot("write the jail's files")?;
        let place = open_path(&self.staged_root).at("open", &self.staged_root)?;
        mount::attach(&root, place).or_cannot("mount the jail")?;
        for (path, detached) in mounts {
            detached
                .and_then(|it| attach(&root, it, &path))
                .at("give the jail", &path)?;
        }
        Ok(mount::change_root(&root).or_cannot("enter the jail")?)
    }

    /// Returns a detached copy. In a further user namespace, the kernel will let no mount of it become writable again.
    fn protect_staged_root(&self) -> io::Result<OwnedFd> {
        // The other kernel has a /sys of its own, and needs none of the host's.
        match unmount(
            self.staged_root.join("sys"),
            UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
        ) {
            Ok(()) | Err(Errno::INVAL | Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
        let tree = mount::bind_tree(open_path(&self.staged_root)?, INERT)?;
        if !self.is_root_writable {
            mount::restrict(tree.as_fd(), READ_ONLY, false)?;
        }
        Ok(tree)
    }
}

pub(crate) fn read_only(source: impl AsRef<Path>) -> io::Result<OwnedFd> {
    mount::bind_tree(open_path(source)?, READ_ONLY)
}

/// A device works on a read-only mount.
pub(crate) fn device(source: impl AsRef<Path>) -> io::Result<OwnedFd> {
    mount::bind(open_path(source)?, Attributes::MOUNT_ATTR_RDONLY)
}

pub(crate) fn new_proc() -> io::Result<OwnedFd> {
    let attributes = INERT | Attributes::MOUNT_ATTR_NOEXEC;
    Ok(mount::create("proc", [], attributes)?)
}

fn attach(root: &Root, detached: OwnedFd, path: &Path) -> io::Result<()> {
    let is_directory = file_type(&detached)? == FileType::Directory;
    mount::attach(detached, root.make(path, is_directory, &mut |_, _| Ok(()))?)
}
