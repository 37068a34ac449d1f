//! The mount calls, on descriptors, in the forms that Linux 5.19 has.

use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

pub use agentrt_sys::mount::restrict;
use agentrt_sys::namespace::{UnshareFlags, unshare};
use rustix::fs::CWD;
use rustix::io::Errno;
pub use rustix::mount::MountAttrFlags as Attributes;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
    fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, mount_change,
    move_mount, open_tree, unmount,
};

use crate::fd::proc_path;

/// Writable, but neither setuid programs nor devices work.
pub const INERT: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
pub const READ_ONLY: Attributes = INERT.union(Attributes::MOUNT_ATTR_RDONLY);

const CLONE: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// Moves the calling thread into a new mount namespace, from which no mount reaches another.
pub fn enter_private_namespace() -> io::Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    Ok(mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?)
}

/// Makes the mount at `directory` the root of the caller's mount namespace, and lets go of all that is not
/// beneath it.
pub fn change_root(directory: impl AsFd) -> io::Result<()> {
    rustix::process::fchdir(directory)?;
    // The old root ends up on top of the new one, where it can be taken off.
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

/// A detached bind of the open `source`, without the mounts beneath it.
pub fn bind(source: impl AsFd, attributes: Attributes) -> io::Result<OwnedFd> {
    let mount = open_tree(source, c"", CLONE)?;
    restrict(mount.as_fd(), attributes, false)?;
    Ok(mount)
}

/// As [`bind`], with the mounts beneath it.
pub fn bind_tree(source: impl AsFd, attributes: Attributes) -> io::Result<OwnedFd> {
    let mount = open_tree(source, c"", CLONE | OpenTreeFlags::AT_RECURSIVE)?;
    restrict(mount.as_fd(), attributes, true)?;
    Ok(mount)
}

/// A detached bind of what is at `source`, without the mounts beneath it. `None` if the kernel will
/// not part it from those, as it will not in a user namespace that inherited them.
pub fn bind_unless_locked(source: &Path) -> io::Result<Option<OwnedFd>> {
    let flags = CLONE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW | OpenTreeFlags::AT_NO_AUTOMOUNT;
    match open_tree(CWD, source, flags) {
        Ok(mount) => Ok(Some(mount)),
        Err(Errno::INVAL) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}

/// Shows the detached `mount` through the ids of a user `namespace`.
pub fn idmap(mount: impl AsFd, namespace: BorrowedFd<'_>) -> io::Result<()> {
    agentrt_sys::mount::idmap(mount.as_fd(), namespace).map_err(|error| {
        let cure = "an idmapped mount takes root, and a file system that offers them";
        io::Error::new(error.kind(), format!("{error}; {cure}"))
    })
}

/// Attaches `mount` on the open file or directory `target`.
pub fn attach(mount: impl AsFd, target: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, c"", target, c"", flags)?)
}

/// Why a file system could not be made.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    pub errno: Errno,
    /// The option that was refused, or what the kernel had to say. It may be empty.
    pub detail: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.errno),
            detail => write!(f, "{detail}: {}", self.errno),
        }
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.errno.kind(), refusal)
    }
}

/// A new, detached file system of this `kind`. Each option is `key=value` or a flag.
pub fn create<'a>(
    kind: &str,
    options: impl IntoIterator<Item = &'a str>,
    attributes: Attributes,
) -> Result<OwnedFd, Refusal> {
    create_named(kind, kind, options, attributes)
}

/// An overlay of the `lower` layers, topmost first. It is writable if it has an upper and a work
/// directory. `name` is what the mount table shows as its source. Under SELinux, a process's access is
/// judged by `label`, and that to the layers by ours.
pub fn overlay(
    name: &str,
    lower: &[BorrowedFd<'_>],
    upper_and_work: Option<[BorrowedFd<'_>; 2]>,
    options: &[&str],
    label: Option<&str>,
) -> Result<OwnedFd, Refusal> {
    // Layers are named by descriptor, as an option holds only 256 bytes, and its commas and colons are syntax.
    let path_of = |layer: &BorrowedFd<'_>| proc_path(layer).display().to_string();
    let lower: Vec<_> = lower.iter().map(path_of).collect();
    let mut layers = vec![format!("lowerdir={}", lower.join(":"))];
    let mut attributes = READ_ONLY;
    if let Some([upper, work]) = &upper_and_work {
        layers.push(format!("upperdir={}", path_of(upper)));
        layers.push(format!("workdir={}", path_of(work)));
        attributes = INERT;
    }
    layers.extend(label.map(crate::selinux::mount_option));
    let options = layers
        .iter()
        .map(String::as_str)
        .chain(options.iter().copied());
    create_named("overlay", name, options, attributes)
}

/// As [`create`], with `name` as its source.
pub fn create_named<'a>(
    kind: &str,
    name: &str,
    options: impl IntoIterator<Item = &'a str>,
    attributes: Attributes,
) -> Result<OwnedFd, Refusal> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).map_err(|errno| Refusal {
        errno,
        detail: String::new(),
    })?;
    let refusal = |errno| Refusal {
        errno,
        detail: kernel_message(&context),
    };
    fsconfig_set_string(&context, "source", name).map_err(refusal)?;
    for option in options {
        let set = match option.split_once('=') {
            Some((key, value)) => fsconfig_set_string(&context, key, value),
            None => fsconfig_set_flag(&context, option),
        };
        set.map_err(|errno| Refusal {
            errno,
            detail: format!("{kind} refuses {option}"),
        })?;
    }
    fsconfig_create(&context).map_err(refusal)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes).map_err(refusal)
}

fn kernel_message(context: &OwnedFd) -> String {
    let mut buffer = [0; 256];
    match rustix::io::read(context, &mut buffer) {
        // A message starts with a letter for its level, and a space.
        Ok(length) if length > 2 => buffer[2..length].trim_ascii().escape_ascii().to_string(),
        _ => String::new(),
    }
}
