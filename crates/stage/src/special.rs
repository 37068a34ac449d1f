//! The mounts that have no source: a tmpfs, agentrt's programs, and the view of the container's cgroup.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;

use agentrt_harden::MountKind;
use agentrt_linux::cgroup::{self, Cgroup};
use agentrt_linux::fd::{open_path, proc_path};
use agentrt_linux::mount::{self, Attributes, INERT, READ_ONLY, attach, bind, restrict};
use agentrt_linux::{Root, selinux};
use rustix::fs::{Mode, OFlags, openat, symlinkat};

use crate::Site;

/// Deeper than any image's /tmp or /run.
const COPY_DEPTH: usize = 64;

pub(crate) fn tmpfs(
    options: &[&str],
    attributes: Attributes,
    label: Option<&str>,
) -> io::Result<OwnedFd> {
    let label = label.map(selinux::mount_option);
    let all = options.iter().copied().chain(label.as_deref());
    Ok(mount::create("tmpfs", all, attributes)?)
}

/// A tmpfs of the spec's. It is the sandbox user's unless `options` say otherwise, and starts with a copy
/// of the directory `content`.
pub(crate) fn scratch_tmpfs(
    site: &Site<'_>,
    options: &[String],
    content: Option<OwnedFd>,
    writable: bool,
) -> io::Result<OwnedFd> {
    let owner = site.owner;
    let ownership = [format!("uid={}", owner.0), format!("gid={}", owner.1)];
    let options = Vec::from_iter(ownership.iter().chain(options).map(String::as_str));
    let mount = tmpfs(&options, INERT, site.label)?;
    if let Some(content) = content {
        copy(&proc_path(&content), &proc_path(&mount), owner, COPY_DEPTH)?;
    }
    if !writable {
        restrict(mount.as_fd(), READ_ONLY, false)?;
    }
    Ok(mount)
}

/// The backend adds the devices. Where root may be pretended, a syslog daemon gets a place to listen.
pub(crate) fn dev(site: &Site<'_>) -> io::Result<OwnedFd> {
    let mount = tmpfs(
        &["mode=755", "size=64k"],
        Attributes::MOUNT_ATTR_NOSUID,
        site.label,
    )?;
    let mut planned = site.plan.mounts.iter();
    if planned
        .clone()
        .all(|it| it.destination != Path::new("/dev/log"))
        && planned.any(|it| it.kind == MountKind::Programs { may_pretend: true })
    {
        symlinkat(agentrt_inside::SYSLOG_SOCKET, &mount, "log")?;
    }
    Ok(mount)
}

/// They get a file system of their own, since the runtime's directory is often on one that is `noexec`.
pub(crate) fn programs(may_pretend: bool, label: Option<&str>) -> io::Result<OwnedFd> {
    let mount = tmpfs(&["mode=755"], INERT, label)?;
    for (name, file) in agentrt_inside::files(may_pretend) {
        match file {
            agentrt_inside::File::Link(target) => symlinkat(target, &mount, name)?,
            agentrt_inside::File::Content(content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
                let file = openat(&mount, name, flags, Mode::from_raw_mode(0o555))?;
                fs::File::from(file).write_all(&content)?;
            }
        }
    }
    restrict(mount.as_fd(), READ_ONLY, false)?;
    Ok(mount)
}

/// No workload runs yet, so nothing changes under it. Devices, sockets and FIFOs are left out.
fn copy(from: &Path, to: &Path, owner: (u32, u32), depth: usize) -> io::Result<()> {
    let depth = depth.checked_sub(1).ok_or(rustix::io::Errno::LOOP)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let status = entry.metadata()?;
        let from = entry.path();
        let to = to.join(entry.file_name());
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
pub(crate) fn show_cgroup_v1(mount: &OwnedFd, cgroup: &Cgroup) -> io::Result<()> {
    let shown = Root::from(mount.try_clone()?);
    for directory in cgroup.directories() {
        let relative = directory.strip_prefix(cgroup::ROOT).unwrap_or(directory);
        let hierarchy = relative.iter().next().unwrap_or_default().to_string_lossy();
        let point = shown.make(&Path::new("/").join(&*hierarchy), true, &mut |_, _| Ok(()))?;
        attach(
            bind(
                open_path(directory)?,
                READ_ONLY | Attributes::MOUNT_ATTR_NOEXEC,
            )?,
            point,
        )?;
        for controller in hierarchy.split(',').filter(|it| *it != hierarchy) {
            symlinkat(&*hierarchy, mount, controller)?;
        }
    }
    restrict(mount.as_fd(), READ_ONLY, false)
}
