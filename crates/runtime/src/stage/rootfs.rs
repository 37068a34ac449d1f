//! The rootfs. An engine's goes with the container, so the writable directories and mount points
//! can be its own, and `docker cp`, `diff` and `commit` see them. Any other is a directory of the
//! host, and gets an overlay.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use agentrt_harden::Engine;
use agentrt_protocol::launch::Staged;
use agentrt_sys::fd::proc_path;
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};

use super::Site;
use super::kernel::{self, INERT};
use crate::error::{Context, Error, Result};
use crate::host::image::Root;

/// Where the storage drivers that mount nothing keep a container's layer.
const PLAIN_STORES: &[&str] = &["vfs/dir", "btrfs/subvolumes"];

pub(crate) fn is_the_engines(rootfs: &Path, bundle: &Path, engine: Engine) -> bool {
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
pub(super) fn open(site: &Site<'_>, report: &mut Staged) -> Result<Root> {
    let rootfs = Root::open(site.rootfs).at("open", site.rootfs)?;
    if site.rootfs_is_the_engines {
        return Ok(rootfs);
    }
    let store = site.scratch.join("rootfs");
    let overlay = overlay(&rootfs, &store, site.rootless).map_err(|error| Error::Host {
        action: format!("keep the container's writes in {}", store.display()),
        cause: format!(
            "{error}; put --data-dir on a local file system with room, and not on an overlay"
        ),
    })?;
    let point = site.stage.join("image");
    fs::create_dir(&point)
        .and_then(|()| kernel::attach(&overlay, Root::open(&point)?.0))
        .at("mount", site.rootfs)?;
    report.uppers.push(store.join("upper"));
    Ok(Root(overlay))
}

pub(crate) fn overlay(lower: &Root, store: &Path, rootless: bool) -> io::Result<OwnedFd> {
    let [upper, work] = ["upper", "work"].map(|name| store.join(name));
    fs::create_dir_all(&upper)?;
    fs::create_dir(&work)?;
    // The overlay's root takes its owner and mode from the upper layer's.
    let top = fs::metadata(proc_path(&lower.0))?;
    fs::set_permissions(&upper, top.permissions())?;
    if !rootless {
        chown(&upper, Some(top.uid()), Some(top.gid()))?;
    }
    // By descriptor: an option holds only 256 bytes, and its commas and colons are syntax.
    let (upper, work) = (Root::open(&upper)?, Root::open(&work)?);
    let layers = [
        ("lowerdir", lower),
        ("upperdir", &upper),
        ("workdir", &work),
    ];
    let layers = layers.map(|(key, layer)| format!("{key}={}", proc_path(&layer.0).display()));
    // With `volatile`, the unmount does not wait for the disk.
    let options = [
        "volatile",
        "index=off",
        if rootless {
            "userxattr"
        } else {
            "redirect_dir=on"
        },
    ];
    kernel::new(
        "overlay",
        layers.iter().map(String::as_str).chain(options),
        INERT,
    )
}
