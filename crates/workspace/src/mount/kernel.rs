//! The mount system calls, in the forms that Linux 5.19 has.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::fs::{CWD, major, minor};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount,
    fsopen, mount_change, move_mount, open_tree, unmount,
};

use crate::error::{Error, Result};
use crate::fs::{Tree, path, proc_path};

pub const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);

/// How long a restart waits for the last start's overlay to let go of the upper layer.
const RELEASE: Duration = Duration::from_secs(10);

const CLONE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// A detached bind of `source` without the mounts beneath it. `None` if those are locked to it, as
/// the ones that a user namespace inherited are.
pub fn bind(source: &Path) -> Result<Option<OwnedFd>> {
    let flags = CLONE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW | OpenTreeFlags::AT_NO_AUTOMOUNT;
    match open_tree(CWD, source, flags) {
        Ok(mount) => Ok(Some(mount)),
        Err(Errno::INVAL) => Ok(None),
        Err(errno) => Err(Error::at("bind", source)(errno)),
    }
}

/// A detached, read-only bind of the open `file`.
pub fn bind_read_only(file: impl AsFd) -> io::Result<OwnedFd> {
    let mount = open_tree(file, c"", CLONE)?;
    agentrt_sys::mount::restrict(mount.as_fd(), READ_ONLY, false)?;
    Ok(mount)
}

/// Attaches `mount` on the open file or directory `target`.
pub fn attach(mount: impl AsFd, target: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", target, c"", flags)
}

/// A mount attached in the scratch directory for as long as this lives. Older kernels take only an
/// attached mount as a layer, or as a place to mount on.
pub struct Attached {
    pub tree: Tree,
    at: PathBuf,
}

impl Attached {
    /// `source` names the mount in messages.
    pub fn new(mount: OwnedFd, at: PathBuf, source: &Path) -> Result<Self> {
        attach(&mount, Tree::open(&at)?)
            // Or what is mounted on it would show at the source too.
            .and_then(|()| mount_change(&at, MountPropagationFlags::PRIVATE))
            .map_err(Error::at("stage", source))?;
        let tree = Tree::new(mount, source);
        Ok(Self { tree, at })
    }

    /// A detached copy, with all that has been mounted on it.
    pub fn detach(self) -> Result<OwnedFd> {
        open_tree(&self.tree, c"", CLONE | OpenTreeFlags::AT_RECURSIVE)
            .map_err(self.tree.failed("stage", b""))
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // Failing that, it goes with the private namespace.
        let _ = unmount(&self.at, UnmountFlags::DETACH);
    }
}

/// An overlay of `mask` on `source`, writable if it has an upper and a work directory. Layers are
/// named by descriptor, as an option holds only 256 bytes and its commas and colons are syntax.
pub fn overlay(
    [mask, source]: [&Tree; 2],
    upper_and_work: Option<&[Tree; 2]>,
    options: &[&str],
) -> Result<OwnedFd> {
    let lower = format!("lowerdir={}:{}", proc_path(mask), proc_path(source));
    let mut layers = vec!["source=agentrt".into(), lower];
    let mut attributes = READ_ONLY;
    if let Some([upper, work]) = upper_and_work {
        layers.push(format!("upperdir={}", proc_path(upper)));
        layers.push(format!("workdir={}", proc_path(work)));
        attributes = WRITABLE;
    }
    let failed = |errno: Errno, detail| Error::Overlay {
        path: source.root().into(),
        cause: errno.into(),
        detail,
    };
    let started = Instant::now();
    loop {
        let context = fsopen(c"overlay", FsOpenFlags::FSOPEN_CLOEXEC)
            .map_err(|errno| failed(errno, String::new()))?;
        let mut all = layers
            .iter()
            .map(String::as_str)
            .chain(options.iter().copied());
        let created = all
            .try_for_each(|option| match option.split_once('=') {
                Some((key, value)) => fsconfig_set_string(&context, key, value),
                None => fsconfig_set_flag(&context, option),
            })
            .and_then(|()| fsconfig_create(&context))
            .and_then(|()| fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes));
        match created {
            Err(Errno::BUSY) if started.elapsed() < RELEASE => thread::sleep(RELEASE / 200),
            created => return created.map_err(|errno| failed(errno, kernel_message(&context))),
        }
    }
}

fn kernel_message(context: &OwnedFd) -> String {
    let mut buffer = [0; 256];
    match rustix::io::read(context, &mut buffer) {
        // A message starts with a letter for its level, and a space.
        Ok(length) if length > 2 => format!(" ({})", buffer[2..length].trim_ascii().escape_ascii()),
        _ => String::new(),
    }
}

/// The mount points strictly beneath `source`, relative and sorted, but for those of `scratch`.
pub fn mounts_beneath(source: &Path, scratch: &Path) -> Result<Vec<Vec<u8>>> {
    let table = Path::new("/proc/thread-self/mountinfo");
    let table = fs::read(table).map_err(Error::at("read", table))?;
    let scratch = fs::metadata(scratch).map_err(Error::at("examine", scratch))?;
    let own_device = format!("{}:{}", major(scratch.dev()), minor(scratch.dev()));
    let mut points = Vec::new();
    let mut own = Vec::new();
    for mount in agentrt_sys::mountinfo::parse(&table) {
        if let Ok(rest) = mount.point().strip_prefix(source)
            && !rest.as_os_str().is_empty()
        {
            let is_own = mount.device() == own_device.as_bytes();
            (if is_own { &mut own } else { &mut points }).push(path::bytes(rest).to_vec());
        }
    }
    points.retain(|point| own.iter().all(|own| path::below(point, own).is_none()));
    points.sort();
    points.dedup();
    Ok(points)
}
