//! The mount calls, on descriptors.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;

use agentrt_protocol::warden::Cgroup;
use agentrt_sys::fd::proc_path;
use agentrt_sys::mount::restrict;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::cgroup;
use crate::host::image::Root;

pub(super) const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub(crate) const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// Deeper than any image's /tmp or /run.
const COPY_DEPTH: usize = 64;

/// A detached bind of the open `source`, without the mounts beneath it.
pub(super) fn bind(source: impl AsFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    clone(source, attributes, OpenTreeFlags::empty())
}

/// As [`bind`], with the mounts beneath it.
pub(crate) fn bind_tree(source: impl AsFd, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    clone(source, attributes, OpenTreeFlags::AT_RECURSIVE)
}

fn clone(
    source: impl AsFd,
    attributes: MountAttrFlags,
    depth: OpenTreeFlags,
) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    let mount = open_tree(source, c"", flags | depth)?;
    restrict(mount.as_fd(), attributes, true)?;
    Ok(mount)
}

pub(crate) fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, c"", target, c"", flags)?)
}

/// A new, detached file system. Each option is `key=value` or a flag.
pub(crate) fn new<'a>(
    kind: &str,
    options: impl IntoIterator<Item = &'a str>,
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", kind)?;
    for option in options {
        let set = match option.split_once('=') {
            Some((key, value)) => fsconfig_set_string(&context, key, value),
            None => fsconfig_set_flag(&context, option),
        };
        set.map_err(|errno| io::Error::other(format!("{kind} refuses {option}: {errno}")))?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        attributes,
    )?)
}

pub(super) fn tmpfs<'a>(
    options: impl IntoIterator<Item = &'a str>,
    attributes: MountAttrFlags,
) -> io::Result<OwnedFd> {
    new("tmpfs", options, attributes)
}

/// A tmpfs of the spec's. It is `owner`'s unless `options` say otherwise, and starts with a copy
/// of the directory `content`.
pub(super) fn scratch_tmpfs(
    options: &[String],
    owner: (u32, u32),
    content: Option<OwnedFd>,
    writable: bool,
) -> io::Result<OwnedFd> {
    let ownership = [format!("uid={}", owner.0), format!("gid={}", owner.1)];
    let mount = tmpfs(ownership.iter().chain(options).map(String::as_str), INERT)?;
    if let Some(content) = content {
        copy(&proc_path(&content), &proc_path(&mount), owner, COPY_DEPTH)?;
    }
    if !writable {
        restrict(mount.as_fd(), READ_ONLY, false)?;
    }
    Ok(mount)
}

/// No workload runs yet, so nothing changes under it. Devices, sockets and FIFOs are left out.
fn copy(from: &Path, to: &Path, owner: (u32, u32), depth: usize) -> io::Result<()> {
    let depth = depth.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (status, from, to) = (entry.metadata()?, entry.path(), to.join(entry.file_name()));
        if status.is_dir() {
            fs::create_dir(&to)?;
            copy(&from, &to, owner, depth)?;
            fs::set_permissions(&to, status.permissions())?;
        } else if status.is_file() {
            fs::copy(from, &to)?;
        } else if status.is_symlink() {
            symlink(fs::read_link(from)?, &to)?;
        } else {
            continue;
        }
        lchown(to, Some(owner.0), Some(owner.1))?;
    }
    Ok(())
}

/// Fills the attached tmpfs `mount` with the container's own directories, from which runtimes read
/// their limits. libcontainer would mount the hierarchies writable.
pub(super) fn show_cgroup_v1(mount: &OwnedFd, cgroup: &Cgroup) -> io::Result<()> {
    let shown = Root(mount.try_clone()?);
    for directory in cgroup::all(cgroup) {
        let relative = directory.strip_prefix(cgroup::ROOT).unwrap_or(directory);
        let hierarchy = relative.iter().next().unwrap_or_default().to_string_lossy();
        let point = shown.make(&Path::new("/").join(&*hierarchy), true, &mut |_, _| Ok(()))?;
        attach(
            bind(
                Root::open(directory)?.0,
                READ_ONLY | MountAttrFlags::MOUNT_ATTR_NOEXEC,
            )?,
            point,
        )?;
        for controller in hierarchy.split(',').filter(|it| *it != hierarchy) {
            rustix::fs::symlinkat(&*hierarchy, mount, controller)?;
        }
    }
    restrict(mount.as_fd(), READ_ONLY, false)
}
