//! The container's root in the guest: the share, with the host's mounts told apart.
//!
//! The host enforces each staged mount anyway. With its own record of them, the guest also reports them truly.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use agentrt_linux::Context;
use agentrt_linux::fd::{open_path, proc_path};
use agentrt_linux::mount::{self, Attributes, INERT, READ_ONLY};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::SHARE;
use crate::Result;
use crate::vm::messages::{Mount, Setup};

pub(super) const ROOT: &str = "/container";

/// Returns the mounts that the workload may write to.
pub(super) fn stage(setup: &Setup) -> Result<Vec<OwnedFd>> {
    let share = || {
        fs::create_dir(ROOT)?;
        let share = mount::create_named("virtiofs", SHARE, [], INERT)?;
        mount::attach(share, open_path(ROOT)?)
    };
    share().or_cannot("mount the container's files")?;

    // The recorder covers the mounts that exist at the start, so none may be left to appear at its first use.
    let mut mounts = Vec::new();
    for mount in &setup.mounts {
        match make_a_mount(&within(&mount.point)) {
            Ok(()) => mounts.push(mount),
            // The sandbox user cannot reach it on the host, and so cannot here.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(error) => Err(error).at("mount", &mount.point)?,
        }
    }
    for point in &setup.in_memory {
        if mounts.iter().any(|mount| mount.point == *point) {
            move_into_memory(point).at("mount a tmpfs at", point)?;
        }
    }
    // A mount starts with its parent's flags, so these come only now.
    for mount in &mounts {
        restrict(mount).at("restrict", &mount.point)?;
    }
    if setup.has_sysfs {
        let sysfs = mount::create("sysfs", [], READ_ONLY | Attributes::MOUNT_ATTR_NOEXEC);
        let sysfs = sysfs.or_cannot("make a sysfs")?;
        let place = open_path(within("/sys")).at("open", "/sys")?;
        mount::attach(sysfs, place).at("mount", "/sys")?;
    }
    // One that another mount covers is no place to write to.
    let writable = setup.writable.iter().map(|it| open_path(within(it)));
    Ok(writable.flatten().collect())
}

fn within(point: impl AsRef<Path>) -> PathBuf {
    let point = point.as_ref();
    Path::new(ROOT).join(point.strip_prefix("/").unwrap_or(point))
}

/// virtiofsd announces a directory that is a mount, and the kernel makes one when it is first entered.
fn is_a_mount(path: &Path) -> io::Result<bool> {
    let status = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

fn make_a_mount(path: &Path) -> io::Result<()> {
    if is_a_mount(path)? {
        return Ok(());
    }
    let place = open_path(path)?;
    mount::attach(mount::bind(&place, INERT)?, place)
}

fn restrict(mount: &Mount) -> io::Result<()> {
    let mut attributes = Attributes::empty();
    attributes.set(Attributes::MOUNT_ATTR_RDONLY, mount.is_read_only);
    attributes.set(Attributes::MOUNT_ATTR_NOEXEC, mount.is_noexec);
    mount::restrict(open_path(within(&mount.point))?.as_fd(), attributes, false)
}

/// Puts a tmpfs of the guest's in the place of the host's at `point`, with the same size, content and mounts.
fn move_into_memory(point: &Path) -> io::Result<()> {
    let path = within(point);
    let hosts = open_path(&path)?;
    let status = fs::metadata(&path)?;
    let room = rustix::fs::statvfs(&path)?;
    let options = [
        format!("size={}", room.f_blocks * room.f_frsize),
        format!("mode={:o}", status.mode() & 0o7777),
        format!("uid={}", status.uid()),
        format!("gid={}", status.gid()),
    ];
    let attributes = match point == Path::new("/dev") {
        true => Attributes::MOUNT_ATTR_NOSUID,
        false => INERT,
    };
    let tmpfs = mount::create("tmpfs", options.iter().map(String::as_str), attributes)?;
    let mut mounts = Vec::new();
    copy(&proc_path(&hosts), &proc_path(&tmpfs), &mut mounts)?;
    rustix::mount::unmount(&path, rustix::mount::UnmountFlags::DETACH)?;
    mount::attach(&tmpfs, open_path(&path)?)?;
    for (place, detached) in mounts {
        mount::attach(detached, open_path(place)?)?;
    }
    Ok(())
}

/// Each mount beneath `from` gets a place to be attached at, and is added to `mounts`.
fn copy(from: &Path, to: &Path, mounts: &mut Vec<(PathBuf, OwnedFd)>) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let from = entry?.path();
        let to = to.join(from.file_name().unwrap_or_default());
        let status = fs::symlink_metadata(&from)?;
        if is_a_mount(&from)? {
            match status.is_dir() {
                true => fs::create_dir(&to)?,
                false => fs::write(&to, "")?,
            }
            mounts.push((to, mount::bind_tree(open_path(&from)?, INERT)?));
            continue;
        }
        if status.is_dir() {
            fs::create_dir(&to)?;
            copy(&from, &to, mounts)?;
            fs::set_permissions(&to, status.permissions())?;
        } else if status.is_symlink() {
            symlink(fs::read_link(&from)?, &to)?;
        } else {
            fs::copy(&from, &to)?;
        }
        lchown(to, Some(status.uid()), Some(status.gid()))?;
    }
    Ok(())
}
