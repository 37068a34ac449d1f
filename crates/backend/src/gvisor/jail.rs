//! Where runsc runs: a root that holds little but the staged one, and a user namespace whose one user is the
//! sandbox user.
//!
//! runsc is root in that namespace, which gives it no right to a file or a process of anyone else. So whoever
//! takes gVisor over has the host's rights of a native workload, and gVisor's own seccomp filter besides.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::chown;
use std::path::Path;

use agentrt_linux::fd::{file_type, open_path, proc_path};
use agentrt_linux::mount::{self, Attributes, INERT, READ_ONLY};
use agentrt_linux::{Context, Root, proc};
use agentrt_protocol::Fd;
use agentrt_sys::namespace::user_namespace;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Gid, Uid};
use rustix::thread::{
    LinkNameSpaceType as Namespace, move_into_link_name_space, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};
use serde::{Deserialize, Serialize};

use super::messages::First;
use crate::Result;

pub(super) const RUNSC: &str = "/runsc/runsc";
/// The staged root.
pub(super) const ROOTFS: &str = "/rootfs";
pub(super) const BUNDLE: &str = "/";
pub(super) const CONFIG: &str = "/config.json";
/// runsc's own `--root`.
pub(super) const STATE: &str = "/state";
pub(super) const TRACE_SETTINGS: &str = "/trace.json";
pub(super) const TRACE_SOCKET: &str = "/trace.sock";
/// Covers /proc/meminfo, from which gVisor learns how much memory it has.
pub(super) const MEMINFO: &str = "/meminfo";
/// Newer releases keep parts of runsc in this directory beside it.
const PARTS: &str = "gvisor-bin";
/// For a runsc that is linked dynamically, or is a script.
const SYSTEM: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];

/// The sandbox user, as the runtime numbers it. In the jail and in gVisor it is 0, and its other groups count from 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ids {
    pub uid: u32,
    pub gid: u32,
    /// Without `gid`. `None` if the runtime may not change its groups.
    pub other_groups: Option<Vec<u32>>,
}

impl Ids {
    /// Those of `groups`, as the runtime numbers them, that are among the others, as gVisor numbers them.
    pub fn inner_groups(&self, groups: &[u32]) -> Vec<u32> {
        let others = (1..).zip(self.other_groups.iter().flatten());
        let kept = others.filter(|(_, outer)| groups.contains(outer));
        kept.map(|(inner, _)| inner).collect()
    }

    fn user_namespace(&self) -> io::Result<OwnedFd> {
        let groups = [self.gid]
            .into_iter()
            .chain(self.other_groups.iter().flatten().copied());
        let gid_map: String = groups
            .enumerate()
            .map(|(inner, outer)| format!("{inner} {outer} 1\n"))
            .collect();
        user_namespace(&format!("0 {} 1", self.uid), &gid_map)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Jail {
    mounts: Fd,
    network: Fd,
    users: Fd,
    pub ids: Ids,
}

impl Jail {
    /// Turns the caller's mount namespace, which has the staged root, into the jail's. The caller is the first
    /// process of a new pid namespace.
    pub fn build(first: &First) -> Result<Self> {
        let staged = protect_staged_root(first).or_cannot("protect the staged root")?;
        let inside = |source: &Path| mount::bind_tree(open_path(source)?, READ_ONLY);
        let new_proc = || {
            Ok(mount::create(
                "proc",
                [],
                INERT | Attributes::MOUNT_ATTR_NOEXEC,
            )?)
        };
        let null = open_path("/dev/null").map_err(Into::into);
        let mut mounts: Vec<(std::path::PathBuf, io::Result<OwnedFd>)> = vec![
            (ROOTFS.into(), Ok(staged)),
            (RUNSC.into(), inside(&first.runsc)),
            (
                "/dev/null".into(),
                null.and_then(|it| mount::bind(it, Attributes::MOUNT_ATTR_RDONLY)),
            ),
            ("/proc".into(), new_proc()),
            // runsc mounts another /proc, which the kernel allows only while it sees one with no file covered.
            ("/whole-proc".into(), new_proc()),
        ];
        let parts = first.runsc.with_file_name(PARTS);
        if parts.is_dir() {
            mounts.push((Path::new(RUNSC).with_file_name(PARTS), inside(&parts)));
        }
        for directory in SYSTEM.map(Path::new).into_iter().filter(|it| it.is_dir()) {
            mounts.push((directory.into(), inside(directory)));
        }

        let root = Root::from(new_root(first).or_cannot("write runsc's bundle")?);
        let place = open_path(&first.staged_root).at("open", &first.staged_root)?;
        mount::attach(&root, place).or_cannot("mount the jail")?;
        for (path, detached) in mounts {
            detached
                .and_then(|it| attach(&root, it, &path))
                .at("give runsc", &path)?;
        }
        mount::change_root(&root).or_cannot("enter the jail")?;
        let meminfo = inside(MEMINFO.as_ref());
        meminfo
            .and_then(|it| mount::attach(it, open_path("/proc/meminfo")?))
            .or_cannot("tell gVisor its memory")?;

        Ok(Self {
            mounts: Fd::new(proc::namespace(1, "mnt").or_cannot("keep the jail")?),
            network: first.inner_network.clone(),
            users: Fd::new(
                first
                    .ids
                    .user_namespace()
                    .or_cannot("make runsc's user namespace")?,
            ),
            ids: first.ids.clone(),
        })
    }

    /// The caller has one thread, and is in the holder's pid namespace. It can never leave again.
    pub fn enter(self) -> Result<()> {
        let enter = || {
            move_into_link_name_space(self.network.as_fd(), Some(Namespace::Network))?;
            move_into_link_name_space(self.mounts.as_fd(), Some(Namespace::Mount))?;
            if let Some(groups) = &self.ids.other_groups {
                set_thread_groups(&Vec::from_iter(groups.iter().copied().map(Gid::from_raw)))?;
            }
            move_into_link_name_space(self.users.as_fd(), Some(Namespace::User))?;
            set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
            set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
            rustix::thread::set_no_new_privs(true)
        };
        Ok(enter().or_cannot("enter runsc's jail")?)
    }
}

/// A detached tmpfs. The sandbox user can write only to runsc's state there.
fn new_root(first: &First) -> io::Result<OwnedFd> {
    let root = mount::create("tmpfs", ["mode=755", "size=16m"], INERT)?;
    let within = |path: &str| proc_path(&root).join(path.trim_start_matches('/'));
    for (path, content) in &first.files {
        fs::write(within(path), content)?;
    }
    // runsc builds the sandbox's own root on /tmp.
    fs::create_dir(within("/tmp"))?;
    fs::create_dir(within(STATE))?;
    chown(within(STATE), Some(first.ids.uid), Some(first.ids.gid))?;
    Ok(root)
}

/// Returns a detached copy. In runsc's user namespace, the kernel will let no mount of it become writable again.
fn protect_staged_root(first: &First) -> io::Result<OwnedFd> {
    // gVisor has a /sys of its own, and needs none of the host's.
    match unmount(
        first.staged_root.join("sys"),
        UnmountFlags::DETACH | UnmountFlags::NOFOLLOW,
    ) {
        Ok(()) | Err(Errno::INVAL | Errno::NOENT) => {}
        Err(errno) => return Err(errno.into()),
    }
    let tree = mount::bind_tree(open_path(&first.staged_root)?, INERT)?;
    if !first.is_root_writable {
        mount::restrict(tree.as_fd(), READ_ONLY, false)?;
    }
    Ok(tree)
}

fn attach(root: &Root, detached: OwnedFd, path: &Path) -> io::Result<()> {
    let is_directory = file_type(&detached)? == FileType::Directory;
    mount::attach(detached, root.make(path, is_directory, &mut |_, _| Ok(()))?)
}
