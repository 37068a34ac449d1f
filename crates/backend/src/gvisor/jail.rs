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

use agentrt_linux::fd::open_path;
use agentrt_linux::{Context, mount, proc};
use agentrt_protocol::Fd;
use agentrt_sys::namespace::user_namespace;
use rustix::process::{Gid, Uid};
use rustix::thread::{
    LinkNameSpaceType as Namespace, move_into_link_name_space, set_thread_res_gid,
    set_thread_res_uid,
};
use serde::{Deserialize, Serialize};

use super::messages::First;
use crate::Result;
use crate::stand_in::jail::{Ids, new_proc, read_only};

pub(super) const RUNSC: &str = "/runsc/runsc";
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

/// In the jail and in gVisor the sandbox user is 0, and its other groups count from 1.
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
pub(crate) struct Jail {
    mounts: Fd,
    network: Fd,
    users: Fd,
    pub ids: Ids,
}

impl Jail {
    /// See [`Site::become_jail`](crate::stand_in::jail::Site::become_jail).
    pub fn build(first: &First) -> Result<Self> {
        let site = &first.site;
        let mut furniture = vec![
            (RUNSC.into(), read_only(&first.runsc)),
            // runsc mounts another /proc, which the kernel allows only while it sees one with no file covered.
            ("/whole-proc".into(), new_proc()),
        ];
        let parts = first.runsc.with_file_name(PARTS);
        if parts.is_dir() {
            furniture.push((Path::new(RUNSC).with_file_name(PARTS), read_only(&parts)));
        }
        site.become_jail(|root| write_files(first, root), furniture)?;
        let meminfo = read_only(MEMINFO);
        meminfo
            .and_then(|it| mount::attach(it, open_path("/proc/meminfo")?))
            .or_cannot("tell gVisor its memory")?;

        Ok(Self {
            mounts: Fd::new(proc::namespace(1, "mnt").or_cannot("keep the jail")?),
            network: site.inner_network.clone(),
            users: Fd::new(
                site.ids
                    .user_namespace()
                    .or_cannot("make runsc's user namespace")?,
            ),
            ids: site.ids.clone(),
        })
    }

    /// The caller has one thread, and is in the holder's pid namespace. It can never leave again.
    pub fn enter(self) -> Result<()> {
        let enter = || {
            move_into_link_name_space(self.network.as_fd(), Some(Namespace::Network))?;
            move_into_link_name_space(self.mounts.as_fd(), Some(Namespace::Mount))?;
            self.ids.take_other_groups()?;
            move_into_link_name_space(self.users.as_fd(), Some(Namespace::User))?;
            set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
            set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
            io::Result::Ok(rustix::thread::set_no_new_privs(true)?)
        };
        Ok(enter().or_cannot("enter runsc's jail")?)
    }
}

/// The sandbox user can write only to runsc's state.
fn write_files(first: &First, root: &Path) -> io::Result<()> {
    let within = |path: &str| root.join(path.trim_start_matches('/'));
    for (path, content) in &first.files {
        fs::write(within(path), content)?;
    }
    // runsc builds the sandbox's own root on /tmp.
    fs::create_dir(within("/tmp"))?;
    fs::create_dir(within(STATE))?;
    let ids = &first.site.ids;
    chown(within(STATE), Some(ids.uid), Some(ids.gid))
}
