//! What the kernel can make for a container before its spec is hardened, on a thread of its own.

use std::io;
use std::thread::{Builder, JoinHandle};

use agentrt_sys::fanotify::ExecGroup;
use oci_spec::runtime::{LinuxNamespace, LinuxNamespaceType, Spec};

use crate::error::{Context, Result};
use crate::host;
use crate::network::Namespaces;

/// A failure to make the namespaces counts only if they are used.
type Made = (io::Result<Namespaces>, Option<ExecGroup>);

pub(super) struct Groundwork(JoinHandle<Made>);

impl Groundwork {
    pub fn begin(spec: &Spec) -> Result<Self> {
        let mut listed = spec.linux().iter().flat_map(|it| it.namespaces()).flatten();
        let is_new = |it: &LinuxNamespace| {
            it.path()
                .as_ref()
                .is_none_or(|path| path.as_os_str().is_empty())
        };
        let with_outer = listed.any(|it| it.typ() == LinuxNamespaceType::Network && is_new(it));
        let make = move || {
            let rootless = host::rootless().is_some();
            let exec_group = (!rootless).then(agentrt_warden::exec_group).flatten();
            (Namespaces::make(with_outer, rootless), exec_group)
        };
        Builder::new()
            .spawn(make)
            .inspect(agentrt_sys::process::start_elsewhere)
            .map(Self)
            .or_cannot("start a thread")
    }

    pub fn finish(self) -> Result<Made> {
        let made = self
            .0
            .join()
            .map_err(|_| io::Error::other("its thread ended early"));
        made.or_cannot("make the network namespaces")
    }
}
