//! Where the machine runs. Its processes are sealed as a native workload is, in a root of the host's programs.
//!
//! So whoever breaks out of the guest is in an ordinary container. No file of the image runs there, as its
//! `/etc/ld.so.preload` would if the image were the root.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use agentrt_linux::fd::proc_path;
use agentrt_linux::mount::{self, Attributes};
use agentrt_linux::{Context, mountinfo, proc};
use agentrt_protocol::Fd;
use agentrt_seal::capabilities;
use agentrt_seal::filter::Program;
use agentrt_sys::namespace::user_namespace;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, CapabilitySets, LinkNameSpaceType as Namespace, move_into_link_name_space,
    set_capabilities, set_keep_capabilities, set_thread_res_gid, set_thread_res_uid,
};
use serde::{Deserialize, Serialize};

use super::messages::{First, Mount};
use super::parts::KVM;
use crate::Result;
use crate::stand_in::jail::{self, Furniture, Ids, ROOTFS, read_only};

pub(super) const KERNEL: &str = "/kernel";
pub(super) const INITRAMFS: &str = "/initramfs";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Jail {
    mounts: Fd,
    network: Fd,
    /// Where the sandbox user is not the same number outside as inside. The guest has the ids that virtiofsd sees.
    users: Option<Fd>,
    /// Landlock's.
    ruleset: Fd,
    filter: Vec<(u16, u8, u8, u32)>,
    ids: Ids,
}

impl Jail {
    /// See [`Site::become_jail`](jail::Site::become_jail).
    pub(super) fn build(first: &mut First) -> Result<Self> {
        let site = &first.site;
        site.become_jail(|_| Ok(()), furniture(first))?;
        let users = first
            .id_map
            .as_ref()
            .map(|map| user_namespace(&map.uids.to_string(), &map.gids.to_string()).map(Fd::new));
        let writable = first.writable.drain(..).map(Fd::take);
        let writable: io::Result<Vec<OwnedFd>> = writable.collect();
        let writable = writable.or_cannot("keep the writable mounts")?;
        Ok(Self {
            mounts: Fd::new(proc::namespace(1, "mnt").or_cannot("keep the jail")?),
            network: site.inner_network.clone(),
            users: users.transpose().or_cannot("make the user namespace")?,
            ruleset: Fd::new(agentrt_seal::landlock::ruleset(&writable, false)?),
            filter: first.filter.clone(),
            ids: site.ids.clone(),
        })
    }

    /// The caller has one thread, and is in the holder's pid namespace. It can never leave again.
    pub(super) fn enter(self) -> Result<()> {
        let enter = || {
            move_into_link_name_space(self.network.as_fd(), Some(Namespace::Network))?;
            move_into_link_name_space(self.mounts.as_fd(), Some(Namespace::Mount))?;
            self.become_the_user()?;
            // Entering a user namespace grants every capability in it, so this comes before the drop.
            if let Some(users) = &self.users {
                move_into_link_name_space(users.as_fd(), Some(Namespace::User))?;
            }
            capabilities::empty_bounding_set()?;
            capabilities::empty_held_sets()?;
            // QEMU must not reach our descriptors, among which are the channels to the warden.
            set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            agentrt_sys::landlock::restrict_self(self.ruleset.as_fd())?;
            Program::from(self.filter.as_slice()).install_without_listener()
        };
        Ok(enter().or_cannot("enter the machine's jail")?)
    }

    /// Keeps the capabilities that it takes to enter a user namespace, and to empty the bounding set.
    fn become_the_user(&self) -> io::Result<()> {
        self.ids.take_other_groups()?;
        let uid = Uid::from_raw(self.ids.uid);
        let gid = Gid::from_raw(self.ids.gid);
        set_keep_capabilities(true)?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        let kept = CapabilitySet::SYS_ADMIN | CapabilitySet::SETPCAP;
        let sets = CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        };
        Ok(set_capabilities(None, sets)?)
    }
}

fn furniture(first: &First) -> Vec<Furniture> {
    let parts = &first.parts;
    let mut furniture = vec![
        (KERNEL.into(), read_only(&first.boot_files.kernel)),
        (INITRAMFS.into(), read_only(&first.boot_files.initramfs)),
    ];
    // A QEMU that was built by hand finds its firmware from its own place, and its libraries through the cache.
    let prefix = parts.qemu.ancestors().nth(2).unwrap_or(&parts.qemu);
    let firmware = prefix.join("share/qemu");
    let cache = "/etc/ld.so.cache".into();
    for path in [&parts.qemu, &parts.virtiofsd, &firmware, &cache] {
        if !path.starts_with("/usr") && path.exists() {
            furniture.push((path.clone(), read_only(path)));
        }
    }
    if !parts.is_emulated {
        // Without root no node can be made, and the sandbox user is the caller, who may open the host's.
        let node = own_kvm_node(&first.site.ids).or_else(|_| jail::device(KVM));
        furniture.push((KVM.into(), node));
    }
    furniture
}

/// The host's is for root and one group. This one is the sandbox user's, on a file system that has nothing else.
fn own_kvm_node(ids: &Ids) -> io::Result<OwnedFd> {
    let tmpfs = mount::create("tmpfs", ["size=4k"], Attributes::MOUNT_ATTR_NOSUID)?;
    let node = proc_path(&tmpfs).join("kvm");
    let number = fs::metadata(KVM)?.rdev();
    let mode = Mode::RUSR | Mode::WUSR;
    mknodat(CWD, &node, FileType::CharacterDevice, mode, number)?;
    chown(&node, Some(ids.uid), Some(ids.gid))?;
    // Before Linux 6.15 only an attached mount can be bound. No other process is in this namespace.
    mount::attach(&tmpfs, agentrt_linux::fd::open_path("/sys")?)?;
    jail::device(&node)
}

/// In the jail, before it is entered: a listener for virtiofsd, and QEMU's connection to it. Neither has a name by
/// which another process could reach it.
pub(super) fn vhost_sockets() -> io::Result<(UnixListener, UnixStream)> {
    let path = "/vhost.sock";
    let listener = UnixListener::bind(path)?;
    let connection = UnixStream::connect(path)?;
    fs::remove_file(path)?;
    Ok((listener, connection))
}

/// In the jail: what is mounted in the staged root.
pub(super) fn staged_mounts() -> io::Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let mut mounts = Vec::new();
    for mount in mountinfo::parse(&table) {
        let point = mount.point();
        let Ok(relative) = point.strip_prefix(ROOTFS) else {
            continue;
        };
        // The table lists a mount before those that lie in it, or over it.
        let point = Path::new("/").join(relative);
        mounts.retain(|it: &Mount| !Path::new(&it.point).starts_with(&point));
        if point != Path::new("/") {
            mounts.push(Mount {
                point: point.into(),
                is_read_only: mount.has("ro"),
                is_noexec: mount.has("noexec"),
            });
        }
    }
    Ok(mounts)
}
