//! The rootfs. An engine's goes with the container, so the writable directories and mount points
//! can be its own, and `docker cp`, `diff` and `commit` see them. Any other is a directory of the
//! host, and gets an overlay.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use agentrt_harden::Engine;
use agentrt_linux::fd::{open_path, proc_path};
use agentrt_linux::idmap::Swaps;
use agentrt_linux::{Context, Error, Root, mount, mountinfo};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};

use crate::{Report, Site};

/// Where the storage drivers that mount nothing keep a container's layer.
const PLAIN_STORES: &[&str] = &["vfs/dir", "btrfs/subvolumes"];

/// Podman 5 binds a layer on a directory with this name, if its own user is not mapped in the container. Only
/// `create` sees that mount.
const PODMANS_DETOUR: &str = "intermediate-mountpoint-";

/// Where the engine has `rootfs`, if that was made for this container, and goes with it.
pub fn engines_layer(rootfs: &Path, bundle: &Path, engine: Engine) -> Option<PathBuf> {
    let name = rootfs.file_name().unwrap_or_default().to_string_lossy();
    let paths = match engine == Engine::Podman && name.starts_with(PODMANS_DETOUR) {
        true => mountinfo::other_paths_to(rootfs),
        false => vec![rootfs.into()],
    };
    (paths.into_iter()).find(|path| is_disposable(path, bundle, engine))
}

fn is_disposable(rootfs: &Path, bundle: &Path, engine: Engine) -> bool {
    let is_mount = statx(CWD, rootfs, AtFlags::empty(), StatxFlags::empty())
        .is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
    let in_store = |stores: &[&str]| {
        rootfs
            .parent()
            .is_some_and(|parent| stores.iter().any(|it| parent.ends_with(it)))
    };
    let mounted_for_it = rootfs.starts_with(bundle)
        || rootfs.ends_with("merged")
        || rootfs.ends_with("merge")
        || in_store(&["rootfs/overlayfs", "zfs/graph"]);
    let is_writable =
        statvfs(rootfs).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::RDONLY));
    !matches!(engine, Engine::None | Engine::Sandbox)
        && is_writable
        && (is_mount && mounted_for_it || in_store(PLAIN_STORES))
}

/// The rootfs, attached somewhere in our namespace, and safe to write to.
pub(crate) fn open(site: &Site<'_>, report: &mut Report) -> Result<Root, Error> {
    let rootfs = Root::open(site.rootfs).at("open", site.rootfs)?;
    if site.engine_layer.is_some() {
        return Ok(rootfs);
    }
    let store = site.scratch.join("rootfs");
    let overlay = overlay(&rootfs, &store, site.rootless, site.label).map_err(|error| {
        Error::new(
            format_args!("keep the container's writes in {}", store.display()),
            format_args!(
                "{error}; put --data-dir on a local file system with room, and not on an overlay"
            ),
        )
    })?;
    attach_at_new_directory(&overlay, &site.stage.join("image")).at("mount", site.rootfs)?;
    report.uppers.push(store.join("upper"));
    Ok(overlay.into())
}

pub(crate) fn attach_at_new_directory(detached: impl AsFd, path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    mount::attach(detached, open_path(path)?)
}

/// For `doctor`, in a process that may be thrown away: mounts an overlay with its layers in
/// `directory`. Returns whether it could be idmapped too.
pub fn try_overlay(directory: &Path, rootless: bool) -> Result<bool, Error> {
    mount::enter_private_namespace().or_cannot("make a mount namespace")?;
    let lower = directory.join("lower");
    let lower = fs::create_dir(&lower)
        .and_then(|()| Root::open(&lower))
        .at("create", &lower)?;
    let overlay = overlay(&lower, directory, rootless, None).or_cannot("mount an overlay")?;
    Ok(Swaps::default().apply(overlay, (0, 0), (1, 1)).is_ok())
}

fn overlay(lower: &Root, store: &Path, rootless: bool, label: Option<&str>) -> io::Result<OwnedFd> {
    let [upper, work] = ["upper", "work"].map(|name| store.join(name));
    fs::create_dir_all(&upper)?;
    fs::create_dir(&work)?;
    // The overlay's root takes its owner and mode from the upper layer's.
    let top = fs::metadata(proc_path(lower))?;
    fs::set_permissions(&upper, top.permissions())?;
    if !rootless {
        chown(&upper, Some(top.uid()), Some(top.gid()))?;
    }
    let upper = open_path(upper)?;
    let work = open_path(work)?;
    let renames = if rootless {
        "userxattr"
    } else {
        "redirect_dir=on"
    };
    // With `volatile`, the unmount does not wait for the disk.
    let options = ["volatile", "index=off", renames];
    Ok(mount::overlay(
        "overlay",
        &[lower.as_fd()],
        Some([upper.as_fd(), work.as_fd()]),
        &options,
        label,
    )?)
}
